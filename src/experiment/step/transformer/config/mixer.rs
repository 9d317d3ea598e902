//! The sizes of attention, and of what stands in for it.

use super::keys::{Keys, MOST_PARTS, WIDEST};
use crate::experiment::step::transformer::shape::{Attention, Latent, Recurrent};

/// In some models, the layers that see only a window have other sizes than those that see everything.
pub fn attention(keys: Keys, kind: &str, hidden: usize, is_sliding: bool) -> Result<Attention, String> {
    let own = |sliding, full| if is_sliding { sliding } else { full };
    let heads = keys.needed(&["num_attention_heads", "n_head"], MOST_PARTS)?;
    let kv_keys = [own("swa_num_key_value_heads", "num_global_key_value_heads"), "num_key_value_heads"];
    let kv_heads = keys.number(&kv_keys, 1, heads)?;
    let kv_heads = kv_heads.unwrap_or(if keys.flag("multi_query", false)? { 1 } else { heads });
    if !heads.is_multiple_of(kv_heads) {
        return Err(format!(
            "`num_key_value_heads` is {kv_heads}, which must divide the {heads} attention heads"
        ));
    }
    let part = |key| keys.needed(&[key], MOST_PARTS);
    let query = keys.number(&["q_lora_rank"], 0, WIDEST)?.filter(|&rank| rank > 0);
    let narrow_output =
        keys.number(&["o_groups"], 1, MOST_PARTS)?.zip(keys.number(&["o_lora_rank"], 1, WIDEST)?);
    let width_keys =
        [own("swa_head_dim", "global_head_dim"), "head_dim", "attention_head_dim", "kv_channels"];
    let mut latent = None;
    let [key_width, value_width] = match keys.number(&width_keys, 1, MOST_PARTS) {
        _ if keys.has("kv_lora_rank") => {
            let rotary = part("qk_rope_head_dim")?;
            latent = Some(Latent { query, kv: keys.needed(&["kv_lora_rank"], WIDEST)?, rotary });
            [part("qk_nope_head_dim")? + rotary, part("v_head_dim")?]
        }
        // All the heads read one narrow projection as it is.
        Ok(Some(width)) if narrow_output.is_some() => {
            latent = Some(Latent { query, kv: width, rotary: 0 });
            [width; 2]
        }
        Ok(None) if kind.starts_with("gemma") => [256; 2],
        Ok(None) if kind == "qwen3" => [128; 2],
        Ok(None) if kind == "gpt_oss" => [64; 2],
        Ok(None) if !hidden.is_multiple_of(heads) => {
            return Err(format!(
                "{heads} attention heads do not divide a hidden size of {hidden}; give `head_dim`"
            ));
        }
        width => {
            let width = width?.unwrap_or(hidden / heads);
            [width, keys.number(&["v_head_dim"], 1, MOST_PARTS)?.unwrap_or(width)]
        }
    };
    let is_qwen2 = kind.starts_with("qwen2");
    let has_bias = keys.flag("attention_bias", matches!(kind, "gpt2" | "gpt_neox" | "gpt_oss"))?;
    let has_window = keys.flag("use_sliding_window", !kind.starts_with("qwen"))?;
    let is_gated = keys.has("linear_num_value_heads") && kind.starts_with("qwen");
    Ok(Attention {
        heads,
        kv_heads: if narrow_output.is_some() { heads } else { kv_heads },
        key_width,
        value_width,
        latent,
        narrow_output: narrow_output.map(Into::into),
        is_fused: matches!(kind, "phi3" | "gpt2" | "gpt_neox"),
        has_gate: keys.flag("attn_output_gate", keys.flag("attention_output_gate", is_gated)?)?,
        keys_are_values: narrow_output.is_some() || !is_sliding && keys.flag("attention_k_eq_v", false)?,
        has_input_bias: if is_qwen2 { keys.flag("qkv_bias", true)? } else { has_bias },
        has_output_bias: has_bias && !is_qwen2 && kind != "glm4_moe",
        has_head_norms: keys.flag("use_qk_norm", kind.starts_with("qwen3") || kind == "gemma3_text")?,
        has_sinks: kind == "gpt_oss",
        window: keys.number(&["sliding_window"], 0, usize::MAX)?.filter(|&window| has_window && window > 0),
    })
}

/// Gated DeltaNet, or else Mamba 2.
pub fn recurrent(keys: Keys) -> Result<Recurrent, String> {
    let part = |names: &[&'static str]| keys.needed(names, MOST_PARTS);
    let (heads, inner, keys_and_queries, kernel, scalars) = if keys.has("linear_num_value_heads") {
        let heads = part(&["linear_num_value_heads"])?;
        let key = part(&["linear_num_key_heads"])? * part(&["linear_key_head_dim"])?;
        (heads, heads * part(&["linear_value_head_dim"])?, 2 * key, part(&["linear_conv_kernel_dim"])?, 2)
    } else if keys.find(&["mamba_n_heads", "mamba_num_heads"]).is_none() {
        return Err(super::cannot("has recurrent layers that its sizes do not describe"));
    } else {
        let heads = part(&["mamba_n_heads", "mamba_num_heads"])?;
        let state = part(&["mamba_n_groups", "n_groups"])? * part(&["mamba_d_state", "ssm_state_size"])?;
        let inner = heads * part(&["mamba_d_head", "mamba_head_dim"])?;
        (heads, inner, 2 * state, part(&["mamba_d_conv", "conv_kernel"])?, 1)
    };
    let convolved = keys_and_queries + inner;
    Ok(Recurrent {
        heads,
        projected: convolved + inner + scalars * heads,
        convolution: [convolved, kernel],
        inner,
    })
}
