"""Prints, for each config file, the parameters of its language model as Transformers builds it.

The count is null where Transformers does not know the model.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel


def count(path: Path) -> int:
    keys = json.loads(path.read_text())
    keys.pop("quantization_config", None)
    whole = AutoConfig.for_model(keys.pop("model_type"), **keys)
    config = whole.get_text_config()
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    # A model with a vision tower ties its output layer by the outer config.
    is_tied = keys.get("tie_word_embeddings", getattr(config, "tie_word_embeddings", False))
    head = 0 if is_tied else config.vocab_size * config.hidden_size
    return int(sum(each.numel() for each in model.parameters()) + head)


for name in sys.argv[1:]:
    try:
        print(json.dumps({"file": name, "parameters": count(Path(name))}))
    except Exception as error:
        print(json.dumps({"file": name, "parameters": None, "why": repr(error)[:100]}))
