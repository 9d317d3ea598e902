//! The sizes of MLPs and experts, and which layers have which.

use serde_json::Value;

use super::keys::{Keys, MOST_PARTS, WIDEST};
use crate::experiment::step::transformer::shape::{Experts, Mlp};

pub const EXPERT_KEYS: &[&str] = &["num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"];

/// No key says whether an MLP has a gate. Those with SiLU do, and those with ReLU or GELU do not, except Gemma's.
fn with_inner(keys: Keys, kind: &str, inner: usize) -> Result<Mlp, String> {
    let is_gpt = matches!(kind, "gpt2" | "gpt_neox");
    let names = ["mlp_hidden_act", "hidden_act", "hidden_activation", "activation_function", "activation"];
    let is_plain = keys.text(&names).is_some_and(|name| name.contains("elu")) && !super::is_known(kind);
    Ok(Mlp {
        inner,
        is_gated: !is_gpt && (!is_plain || kind.contains("gemma")),
        is_fused: matches!(kind, "phi3" | "gpt_oss"),
        has_bias: is_gpt || kind == "gpt_oss" || keys.flag("mlp_bias", false)?,
    })
}

pub fn mlp(keys: Keys, kind: &str, hidden: usize) -> Result<Mlp, String> {
    let names = ["intermediate_size_mlp", "dense_intermediate_size", "ffn_dim", "intermediate_size"];
    let inner = match kind == "gpt2" || keys.has("n_embd") && keys.find(&names).is_none() {
        true => keys.number(&["n_inner"], 1, WIDEST)?.unwrap_or(4 * hidden),
        false => keys.needed(&names, WIDEST)?,
    };
    with_inner(keys, kind, inner)
}

pub fn experts(keys: Keys, kind: &str) -> Result<Option<Experts>, String> {
    let chosen_keys =
        ["num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts", "moe_k"];
    let count = keys.number(EXPERT_KEYS, 0, MOST_PARTS)?.unwrap_or(0);
    if super::DENSE.contains(&kind) && count > 1 {
        return Err(format!("{kind} has no experts, and yet the config counts some; check `model_type`"));
    }
    let is_off = count < 2 && !super::SPARSE.contains(&kind) || !keys.flag("enable_moe_block", true)?;
    if is_off {
        return Ok(None);
    }
    let count = keys.needed(EXPERT_KEYS, MOST_PARTS)?;
    let inner =
        keys.needed(&["moe_intermediate_size", "expert_intermediate_size", "intermediate_size"], WIDEST)?;
    let gated = keys.number(&["shared_expert_intermediate_size"], 0, WIDEST)?.filter(|_| kind != "qwen3_moe");
    let shared_keys = ["moe_shared_expert_intermediate_size", "shared_intermediate_size", "share_expert_dim"];
    let shared =
        keys.number(&["n_shared_experts", "num_shared_experts", "moe_num_shared_experts"], 0, count)?;
    let shared_inner = match gated.or(keys.number(&shared_keys, 0, WIDEST)?) {
        Some(stated) => stated,
        // Gemma keeps its MLP beside the experts.
        None if keys.has("enable_moe_block") => keys.needed(&["intermediate_size"], WIDEST)?,
        None => inner * shared.unwrap_or(usize::from(kind.starts_with("llama4"))),
    };
    Ok(Some(Experts {
        count,
        chosen: keys.needed(&chosen_keys, count)?,
        each: with_inner(keys, kind, inner)?,
        latent: keys.number(&["moe_latent_size", "routed_expert_hidden_size"], 1, WIDEST)?,
        shared_inner,
        has_shared_gate: gated.is_some(),
    }))
}

/// Whether a layer of a model with experts has them.
pub fn is_sparse(keys: Keys, layer: usize) -> Result<bool, String> {
    if let Some(entry) = keys.of_layer("mlp_layer_types", layer)?.or(keys.of_layer("moe_layer_freq", layer)?)
    {
        return Ok(*entry != "dense" && *entry != 0);
    }
    let lists = |key| keys.list(key).map(|layers| layers.contains(&Value::from(layer)));
    let every = |names: &[&'static str]| keys.number(names, 1, MOST_PARTS).map(|step| step.unwrap_or(1));
    let first =
        keys.number(&["first_k_dense_replace", "num_dense_layers", "moe_layer_start_index"], 0, MOST_PARTS)?;
    Ok(layer >= first.unwrap_or(0)
        && layer.is_multiple_of(every(&["moe_layer_freq"])?)
        && (layer + 1).is_multiple_of(every(&["decoder_sparse_step", "interleave_moe_layer_step"])?)
        && lists("moe_layers") != Some(false)
        && lists("mlp_only_layers") != Some(true))
}
