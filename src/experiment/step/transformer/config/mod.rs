//! The shape of a decoder, derived from the sizes in a Hugging Face `config.json`.

mod feed;
mod keys;
mod mixer;

use keys::{Keys, MOST_PARTS, WIDEST, missing};
use serde_json::{Map, Value};

use super::shape::{Architecture, FeedForward, Layer, Mixer};

/// The types whose biases and norms are known too, so that their weights are exact.
const DENSE: &[&str] = &[
    "llama",
    "mistral",
    "granite",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma3_text",
    "phi3",
    "gpt2",
    "gpt_neox",
];
const SPARSE: &[&str] =
    &["mixtral", "qwen2_moe", "qwen3_moe", "glm4_moe", "gpt_oss", "deepseek_v2", "deepseek_v3", "kimi_k2"];
const TIED: &str = "tie_word_embeddings";

/// For these types, Transformers fills an absent key with the size of some one model, which no other key shows.
const STATED: &[(&str, &[&str])] = &[
    ("num_key_value_heads", &["mistral", "mixtral", "qwen", "gemma", "glm4_moe", "gpt_oss"]),
    ("moe_intermediate_size", &["qwen2_moe", "qwen3_moe", "glm4_moe", "deepseek", "kimi"]),
    ("shared_expert_intermediate_size", &["qwen2_moe"]),
    ("n_shared_experts", &["glm4_moe", "deepseek", "kimi"]),
    ("first_k_dense_replace", &["glm4_moe", "deepseek", "kimi"]),
    ("q_lora_rank", &["deepseek", "kimi"]),
    ("kv_lora_rank", &["deepseek", "kimi"]),
];
/// Gemma 3's published configs rely on these.
const GEMMA3_DEFAULTS: [(&str, u64); 3] =
    [("num_attention_heads", 8), ("num_key_value_heads", 4), ("vocab_size", 262_208)];

/// Keys that give a model a shape for which the step would be wrong.
const REFUSED: &[(&str, &[&str])] = &[
    ("attends to an encoder", &["add_cross_attention", "is_encoder_decoder", "cross_attention_layers"]),
    ("is an encoder", &["type_vocab_size"]),
    ("has sizes of its own in each layer", &["block_configs", "num_attention_heads_per_layer"]),
    ("has embeddings in each layer", &["hidden_size_per_layer_input"]),
    ("shares keys and values between layers", &["num_kv_shared_layers"]),
    (
        "has layers that its sizes do not describe",
        &["linear_attn_config", "block_types", "conv_L_cache", "H_cycles", "num_codebooks"],
    ),
];
/// Keys of parts that the step leaves out.
const LEFT_OUT: &[(&str, &[&str])] = &[
    (
        "the layers that predict further tokens",
        &["num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"],
    ),
    ("the indexers of sparse attention", &["index_topk", "sparse_attention_config"]),
    ("the compressors of keys and values", &["compress_ratios"]),
];

fn is_known(kind: &str) -> bool {
    DENSE.contains(&kind) || SPARSE.contains(&kind)
}

fn cannot(why: &str) -> String {
    format!("this model {why}, so it cannot be modelled; replay a trace of it")
}

/// The first of the keys whose value switches something on.
fn switched_on(keys: Keys, names: &[&'static str]) -> Option<&'static str> {
    let is_on =
        |name: &&'static str| keys.find(&[name]).is_some_and(|(_, value)| *value != false && *value != 0);
    names.iter().copied().find(is_on)
}

fn kind_of(keys: Keys, outer: Keys, assumptions: &mut Vec<String>) -> Result<String, String> {
    let class = [keys, outer].iter().find_map(|keys| keys.list("architectures")?.first()?.as_str());
    let stem = class.and_then(|class| {
        ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"]
            .iter()
            .find_map(|end| class.strip_suffix(end))
    });
    let kind = match (keys.text(&["model_type"]), class) {
        // The language models of Qwen3-VL differ from these only in how they encode positions.
        (Some("qwen3_vl_text"), _) => "qwen3",
        (Some("qwen3_vl_moe_text"), _) => "qwen3_moe",
        (Some(kind), _) => kind,
        (None, Some(class)) => {
            let stem = stem.unwrap_or(class);
            let is_its_class =
                |kind: &&&str| kind.replace("_text", "").replace('_', "").eq_ignore_ascii_case(stem);
            DENSE.iter().chain(SPARSE).find(is_its_class).map_or(stem, |kind| kind)
        }
        (None, None) => {
            let kind = if keys.find(feed::EXPERT_KEYS).is_some() { "mixtral" } else { "llama" };
            assumptions.push(format!("the config has no `model_type`, so it was read as {kind}"));
            kind
        }
    };
    match class.filter(|_| stem.is_none() && !is_known(kind)) {
        Some(class) => Err(cannot(&format!("is a {class:?}, which is no decoder of text"))),
        // The name goes into a comment of the workload file.
        None => Ok(kind.chars().filter(|letter| !letter.is_control()).take(100).collect()),
    }
}

pub fn parse(text: &str) -> Result<Architecture, String> {
    // Python writes these, although JSON lacks them. No size is infinite.
    let text = text.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null");
    let whole: Map<String, Value> = serde_json::from_str(&text)
        .map_err(|error| format!("not a Hugging Face config, which is a JSON object: {error}"))?;
    let (mut assumptions, outer) = (Vec::new(), Keys(&whole));
    let inner = outer.find(&["text_config", "llm_config"]).and_then(|(_, inner)| inner.as_object());
    let inner = inner.filter(|inner| inner.contains_key("model_type") || inner.contains_key("hidden_size"));
    assumptions.extend(inner.map(|_| "only the language model, in `text_config`, is in the step".to_owned()));
    let mut own = inner.unwrap_or(&whole).clone();
    let kind = &*kind_of(Keys(&own), outer, &mut assumptions)?;
    for (key, value) in GEMMA3_DEFAULTS.into_iter().filter(|_| kind == "gemma3_text") {
        own.entry(key).or_insert_with(|| {
            assumptions.push(format!("the config has no `{key}`, so it is {value}, as in Transformers"));
            value.into()
        });
    }
    let keys = Keys(&own);
    if let Some((why, key)) = REFUSED.iter().find_map(|(why, names)| Some((why, switched_on(keys, names)?))) {
        return Err(cannot(&format!("{why} (`{key}`)")));
    }
    for (key, kinds) in STATED.iter().filter(|_| is_known(kind)) {
        if !own.contains_key(*key) && kinds.iter().any(|start| kind.starts_with(start)) {
            return Err(missing(key));
        }
    }
    if outer.has("quantization_config") {
        assumptions.push("`quantization_config` is ignored, so weights have the activations' type".into());
    }
    let left_out = LEFT_OUT.iter().filter(|(_, names)| switched_on(keys, names).is_some());
    assumptions.extend(left_out.map(|(what, _)| format!("{what} are not in the step")));
    let (is_gpt, is_gemma) = (matches!(kind, "gpt2" | "gpt_neox"), kind.starts_with("gemma"));
    let hidden = keys.needed(&["hidden_size", "n_embd"], WIDEST)?;
    let layers = layers(keys, kind, hidden)?;
    if layers.iter().any(|layer| matches!(layer.mixer, Some(Mixer::Recurrent(_)))) {
        assumptions
            .push("layers of Mamba or linear attention have their projections, but no recurrence".into());
    }
    if !is_known(kind) {
        assumptions.push(format!(
            "{kind} is approximated from its sizes, so weights that no size shows are missing; check the number of \
             parameters"
        ));
    }
    Ok(Architecture {
        kind: kind.to_owned(),
        dtype: [keys, outer].iter().find_map(|keys| keys.text(&["dtype", "torch_dtype"])).map(str::to_owned),
        hidden,
        residuals: keys.number(&["hc_mult"], 1, 64)?.unwrap_or(1),
        vocabulary: keys.needed(&["vocab_size"], WIDEST)?,
        positions: if kind == "gpt2" { keys.needed(&["n_positions"], WIDEST)? } else { 0 },
        is_tied: keys.flag(TIED, outer.flag(TIED, is_gemma || kind == "gpt2")?)?,
        layers,
        norm_vectors: if is_gpt || is_gemma && kind != "gemma" { 2 } else { 1 },
        has_norm_bias: is_gpt,
        assumptions,
    })
}

/// What each layer is called, where the config says.
fn layer_names<'a>(keys: Keys<'a>) -> Option<Vec<&'a str>> {
    let of_letter = |letter| match letter {
        'M' => "mamba",
        '*' => "attention",
        '-' => "mlp",
        'E' => "moe",
        _ => "?",
    };
    let lettered =
        keys.text(&["hybrid_override_pattern"]).map(|letters| letters.chars().map(of_letter).collect());
    let of_entry = |entry: &'a Value| match entry.as_u64() {
        Some(0) => "full_attention",
        Some(1) => "sliding_attention",
        _ => entry.as_str().unwrap_or("?"),
    };
    let list =
        ["layers_block_type", "layer_types", "hybrid_layer_pattern"].iter().find_map(|key| keys.list(key));
    lettered.or(list.map(|list| list.iter().map(of_entry).collect()))
}

fn layers(keys: Keys, kind: &str, hidden: usize) -> Result<Vec<Layer>, String> {
    let names = layer_names(keys).filter(|_| !is_known(kind));
    let count = match (keys.number(&["num_hidden_layers", "n_layer"], 1, MOST_PARTS)?, &names) {
        (Some(count), _) => count,
        (None, Some(names)) if (1..=MOST_PARTS).contains(&names.len()) => names.len(),
        _ => return Err(missing("num_hidden_layers")),
    };
    let names = names.unwrap_or_else(|| {
        let interval = keys.number(&["full_attention_interval"], 1, MOST_PARTS).ok().flatten().unwrap_or(1);
        (1..=count).map(|layer| if layer.is_multiple_of(interval) { "attention" } else { "mamba" }).collect()
    });
    let names = names.get(..count).ok_or("the list of layers is shorter than `num_hidden_layers`")?;
    let is_recurrent = |name: &&str| matches!(*name, "mamba" | "linear_attention");
    let has_state =
        |key: &&String| ["mamba", "ssm_", "state_size"].iter().any(|start| key.starts_with(start));
    if let Some(key) = keys.0.keys().find(has_state).filter(|_| !names.iter().any(is_recurrent)) {
        return Err(cannot(&format!("has `{key}`, but does not list its recurrent layers")));
    }
    // Where an MLP counts as a layer, so does every other half.
    let is_halved = names.iter().any(|name| matches!(*name, "mlp" | "moe"));
    let experts = feed::experts(keys, kind)?;
    let layer = |(index, name): (usize, &&str)| {
        let mixer = match *name {
            "mlp" | "moe" => None,
            _ if is_recurrent(name) => Some(Mixer::Recurrent(mixer::recurrent(keys)?)),
            _ if name.ends_with("attention") => {
                Some(Mixer::Attention(mixer::attention(keys, kind, hidden, name.starts_with("sliding"))?))
            }
            _ => return Err(cannot(&format!("has a layer of the kind {name:?}"))),
        };
        let feed = match (*name, experts) {
            _ if is_halved && mixer.is_some() => None,
            ("moe", None) => return Err(missing("n_routed_experts")),
            (name, Some(experts)) if name == "moe" || name != "mlp" && feed::is_sparse(keys, index)? => {
                Some(FeedForward::Experts(experts))
            }
            _ => Some(FeedForward::Mlp(feed::mlp(keys, kind, hidden)?)),
        };
        Ok(Layer { mixer, feed })
    };
    names.iter().enumerate().map(layer).collect()
}
