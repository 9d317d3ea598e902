//! The shape of a decoder, read from a Hugging Face `config.json`.

use serde_json::{Map, Value};

/// These keep every product of sizes within 64 bits.
const WIDEST: usize = 1 << 21;
const MOST_PARTS: usize = 4096;

/// Each `model_type` that is modelled, with the name of its class in `architectures`. Those from
/// `mixtral` on have experts.
const KNOWN: &[(&str, &str)] = &[
    ("llama", "Llama"),
    ("mistral", "Mistral"),
    ("granite", "Granite"),
    ("qwen2", "Qwen2"),
    ("qwen3", "Qwen3"),
    ("gemma", "Gemma"),
    ("gemma2", "Gemma2"),
    ("gemma3_text", "Gemma3"),
    ("phi3", "Phi3"),
    ("gpt2", "GPT2"),
    ("gpt_neox", "GPTNeoX"),
    ("mixtral", "Mixtral"),
    ("qwen2_moe", "Qwen2Moe"),
    ("qwen3_moe", "Qwen3Moe"),
    ("glm4_moe", "Glm4Moe"),
    ("gpt_oss", "GptOss"),
    ("deepseek_v2", "DeepseekV2"),
    ("deepseek_v3", "DeepseekV3"),
    ("kimi_k2", "KimiK2"),
];
const TIED: &str = "tie_word_embeddings";
const EXPERT_KEYS: &[&str] = &["num_local_experts", "num_experts", "n_routed_experts"];

/// For these architectures, Transformers fills an absent key with the size of some one model, which no
/// other key shows.
const STATED: &[(&str, &[&str])] = &[
    ("num_key_value_heads", &["mistral", "mixtral", "qwen", "gemma", "glm4_moe", "gpt_oss"]),
    ("moe_intermediate_size", &["qwen2_moe", "qwen3_moe", "glm4_moe", "deepseek", "kimi"]),
    ("shared_expert_intermediate_size", &["qwen2_moe"]),
    ("n_shared_experts", &["glm4_moe", "deepseek", "kimi"]),
    ("first_k_dense_replace", &["glm4_moe", "deepseek", "kimi"]),
    ("q_lora_rank", &["deepseek", "kimi"]),
];

#[derive(Debug)]
pub struct Architecture {
    pub kind: &'static str,
    pub dtype: Option<String>,
    pub hidden: usize,
    pub vocabulary: usize,
    /// The rows of a learnt position embedding, or 0.
    pub positions: usize,
    pub is_tied: bool,
    /// For each layer, whether it has experts in place of its MLP.
    pub layers: Vec<bool>,
    /// The vectors that the norms hold, for each attention block and each MLP.
    pub norm_vectors: usize,
    pub has_norm_bias: bool,
    pub attention: Attention,
    pub mlp: Mlp,
    pub experts: Option<Experts>,
    /// What the config has that the step leaves out, or lacks and was assumed.
    pub assumptions: Vec<String>,
}

#[derive(Debug)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub latent: Option<Latent>,
    pub is_fused: bool,
    pub has_input_bias: bool,
    pub has_output_bias: bool,
    pub has_head_norms: bool,
    pub has_sinks: bool,
    pub window: Option<usize>,
}

/// DeepSeek's attention, whose queries, keys and values pass through narrow projections.
#[derive(Clone, Copy, Debug)]
pub struct Latent {
    pub query: Option<usize>,
    pub kv: usize,
    pub rotary: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Mlp {
    pub inner: usize,
    pub is_gated: bool,
    pub is_fused: bool,
    pub has_bias: bool,
}

#[derive(Debug)]
pub struct Experts {
    pub count: usize,
    pub chosen: usize,
    pub inner: usize,
    /// The inner size of the MLP that every token also passes through, or 0.
    pub shared_inner: usize,
    pub has_shared_gate: bool,
}

/// Where several keys are given, they are names for one thing. A null counts as absent.
#[derive(Clone, Copy)]
struct Keys<'a>(&'a Map<String, Value>);

impl<'a> Keys<'a> {
    fn find(self, keys: &[&'static str]) -> Option<(&'static str, &'a Value)> {
        keys.iter().find_map(|&key| Some((key, self.0.get(key).filter(|value| !value.is_null())?)))
    }

    fn number(self, keys: &[&'static str], least: usize, most: usize) -> Result<Option<usize>, String> {
        let read = |(key, value): (&str, &Value)| {
            let number = value.as_u64().map(|number| number as usize);
            let number = number.filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| format!("`{key}` must be a whole number from {least} to {most}"))
        };
        self.find(keys).map(read).transpose()
    }

    fn needed(self, keys: &[&'static str], most: usize) -> Result<usize, String> {
        self.number(keys, 1, most)?.ok_or_else(|| missing(keys[0]))
    }

    fn flag(self, key: &'static str, default: bool) -> Result<bool, String> {
        let flag = self.find(&[key]).map_or(Some(default), |(_, value)| value.as_bool());
        flag.ok_or_else(|| format!("`{key}` must be true or false"))
    }

    fn text(self, keys: &[&'static str]) -> Option<&'a str> {
        self.find(keys)?.1.as_str()
    }

    fn kind(self, assumptions: &mut Vec<String>) -> Result<&'static str, String> {
        let class = self.0.get("architectures").and_then(|classes| classes[0].as_str());
        let (named, known) = match (self.text(&["model_type"]), class) {
            // The language models of Qwen3-VL differ from these only in how they encode positions.
            (Some("qwen3_vl_text"), _) => return Ok("qwen3"),
            (Some("qwen3_vl_moe_text"), _) => return Ok("qwen3_moe"),
            (Some(kind), _) => (kind, KNOWN.iter().find(|known| known.0 == kind)),
            (None, Some(class)) => {
                let stem = class.trim_end_matches("ForCausalLM").trim_end_matches("LMHeadModel");
                (class, KNOWN.iter().find(|known| known.1 == stem))
            }
            (None, None) => {
                let kind = if self.find(EXPERT_KEYS).is_some() { "mixtral" } else { "llama" };
                assumptions.push(format!("the config has no `model_type`, so it was read as {kind}"));
                return Ok(kind);
            }
        };
        known.map(|known| known.0).ok_or_else(|| {
            let kinds = Vec::from_iter(KNOWN.iter().map(|known| known.0)).join(", ");
            format!(
                "the architecture {named:?} cannot be modelled; replay a trace of it, or use one of {kinds}"
            )
        })
    }
}

impl Architecture {
    pub fn parse(text: &str) -> Result<Self, String> {
        let whole: Map<String, Value> = serde_json::from_str(text)
            .map_err(|error| format!("not a Hugging Face config, which is a JSON object: {error}"))?;
        let (mut assumptions, outer) = (Vec::new(), Keys(&whole));
        let inner = whole.get("text_config").and_then(Value::as_object).map(Keys);
        let inner = inner.filter(|inner| inner.text(&["model_type"]).is_some());
        if inner.is_some() {
            assumptions.push("only the language model, in `text_config`, is in the step".to_owned());
        }
        let keys = inner.unwrap_or(outer);
        let kind = keys.kind(&mut assumptions)?;
        if keys.flag("add_cross_attention", false)? || keys.flag("is_encoder_decoder", false)? {
            return Err(
                "a decoder that attends to an encoder cannot be modelled; replay a trace of it".into()
            );
        }
        for (key, kinds) in STATED {
            if !keys.0.contains_key(*key) && kinds.iter().any(|start| kind.starts_with(start)) {
                return Err(missing(key));
            }
        }
        if outer.find(&["quantization_config"]).is_some() {
            assumptions
                .push("`quantization_config` is ignored, so weights have the activations' type".into());
        }
        if keys.number(&["num_nextn_predict_layers"], 0, MOST_PARTS)?.unwrap_or(0) > 0 {
            assumptions.push("the layers that predict further tokens are not in the step".to_owned());
        }
        let (is_gpt, is_gemma) = (matches!(kind, "gpt2" | "gpt_neox"), kind.starts_with("gemma"));
        let hidden = keys.needed(&["hidden_size", "n_embd"], WIDEST)?;
        let inner = match kind {
            "gpt2" => keys.number(&["n_inner"], 1, WIDEST)?.unwrap_or(4 * hidden),
            _ => keys.needed(&["intermediate_size"], WIDEST)?,
        };
        let experts = experts(keys, kind, inner)?;
        let layers = keys.needed(&["num_hidden_layers", "n_layer"], MOST_PARTS)?;
        let dense_first = keys.number(&["first_k_dense_replace"], 0, MOST_PARTS)?.unwrap_or(0);
        let [frequency, step] =
            [["moe_layer_freq"], ["decoder_sparse_step"]].map(|key| keys.number(&key, 1, layers));
        let (frequency, step) = (frequency?.unwrap_or(1), step?.unwrap_or(1));
        let dense = keys.0.get("mlp_only_layers").and_then(Value::as_array).into_iter().flatten();
        let dense = std::collections::HashSet::<u64>::from_iter(dense.filter_map(Value::as_u64));
        let is_sparse = |layer: usize| {
            let is_due = layer.is_multiple_of(frequency) && (layer + 1).is_multiple_of(step);
            experts.is_some() && layer >= dense_first && is_due && !dense.contains(&(layer as u64))
        };
        Ok(Self {
            kind,
            dtype: [keys, outer]
                .iter()
                .find_map(|keys| keys.text(&["dtype", "torch_dtype"]))
                .map(str::to_owned),
            hidden,
            vocabulary: keys.needed(&["vocab_size"], WIDEST)?,
            positions: if kind == "gpt2" { keys.needed(&["n_positions"], WIDEST)? } else { 0 },
            is_tied: keys.flag(TIED, outer.flag(TIED, is_gemma || kind == "gpt2")?)?,
            layers: (0..layers).map(is_sparse).collect(),
            norm_vectors: if is_gpt || is_gemma && kind != "gemma" { 2 } else { 1 },
            has_norm_bias: is_gpt,
            attention: attention(keys, kind, hidden)?,
            mlp: Mlp {
                inner,
                is_gated: !is_gpt,
                is_fused: matches!(kind, "phi3" | "gpt_oss"),
                has_bias: is_gpt || kind == "gpt_oss" || keys.flag("mlp_bias", false)?,
            },
            experts,
            assumptions,
        })
    }
}

fn missing(key: &str) -> String {
    format!("`{key}` is missing; add it to the config")
}

fn attention(keys: Keys, kind: &str, hidden: usize) -> Result<Attention, String> {
    let heads = keys.needed(&["num_attention_heads", "n_head"], MOST_PARTS)?;
    let kv_heads = keys.number(&["num_key_value_heads"], 1, heads)?.unwrap_or(heads);
    if !heads.is_multiple_of(kv_heads) {
        return Err(format!(
            "`num_key_value_heads` is {kv_heads}, which must divide the {heads} attention heads"
        ));
    }
    let mut latent = None;
    let [key_width, value_width] = match keys.number(&["head_dim"], 1, MOST_PARTS) {
        _ if kind.starts_with("deepseek") || kind == "kimi_k2" => {
            let width = |key| keys.needed(&[key], MOST_PARTS);
            let (query, kv) =
                (keys.number(&["q_lora_rank"], 1, WIDEST)?, keys.needed(&["kv_lora_rank"], WIDEST)?);
            let rotary = width("qk_rope_head_dim")?;
            latent = Some(Latent { query, kv, rotary });
            [width("qk_nope_head_dim")? + rotary, width("v_head_dim")?]
        }
        Ok(None) if kind.starts_with("gemma") => [256; 2],
        Ok(None) if kind == "qwen3" => [128; 2],
        Ok(None) if kind == "gpt_oss" => [64; 2],
        Ok(None) if !hidden.is_multiple_of(heads) => {
            return Err(format!(
                "{heads} attention heads do not divide a hidden size of {hidden}; give `head_dim`"
            ));
        }
        width => [width?.unwrap_or(hidden / heads); 2],
    };
    let is_qwen2 = kind.starts_with("qwen2");
    let has_bias = keys.flag("attention_bias", matches!(kind, "gpt2" | "gpt_neox" | "gpt_oss"))?;
    let has_window = keys.flag("use_sliding_window", !kind.starts_with("qwen"))?;
    Ok(Attention {
        heads,
        kv_heads,
        key_width,
        value_width,
        latent,
        is_fused: matches!(kind, "phi3" | "gpt2" | "gpt_neox"),
        has_input_bias: if is_qwen2 { keys.flag("qkv_bias", true)? } else { has_bias },
        has_output_bias: has_bias && !is_qwen2 && kind != "glm4_moe",
        has_head_norms: keys.flag("use_qk_norm", kind.starts_with("qwen3") || kind == "gemma3_text")?,
        has_sinks: kind == "gpt_oss",
        window: keys.number(&["sliding_window"], 0, usize::MAX)?.filter(|&window| has_window && window > 0),
    })
}

fn experts(keys: Keys, kind: &str, dense_inner: usize) -> Result<Option<Experts>, String> {
    let is_sparse = KNOWN.iter().skip_while(|known| known.0 != "mixtral").any(|known| known.0 == kind);
    if !is_sparse {
        return match keys.number(EXPERT_KEYS, 0, MOST_PARTS)? {
            Some(2..) => {
                Err(format!("{kind} has no experts, and yet the config counts some; check `model_type`"))
            }
            _ => Ok(None),
        };
    }
    let count = keys.needed(EXPERT_KEYS, MOST_PARTS)?;
    let inner = keys.number(&["moe_intermediate_size"], 1, WIDEST)?.unwrap_or(dense_inner);
    let gated = keys.number(&["shared_expert_intermediate_size"], 0, WIDEST)?.filter(|_| kind == "qwen2_moe");
    let shared = keys.number(&["n_shared_experts"], 0, count)?.unwrap_or(0);
    Ok(Some(Experts {
        count,
        chosen: keys.needed(&["num_experts_per_tok", "experts_per_token"], count)?,
        inner,
        shared_inner: gated.unwrap_or(shared * inner),
        has_shared_gate: gated.is_some(),
    }))
}
