use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::experiment::step::list;
use crate::experiment::step::script::Event;

#[derive(clap::Parser)]
struct Command {
    workload: Option<String>,
    #[command(flatten)]
    flags: ModelFlags,
}

fn build(config: &Value, flags: &str) -> Result<Transformer> {
    let words = ["replay", "--model", "config.json"].into_iter().chain(flags.split_whitespace());
    Transformer::parse("config", &config.to_string(), &<Command as clap::Parser>::parse_from(words).flags)
}

fn script(config: &Value, flags: &str) -> Result<Script> {
    build(config, flags).and_then(|model| model.script(model.least.world_size()))
}

fn with(mut config: Value, changes: Value) -> Value {
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn dense(kind: &str, [hidden, inner, layers, heads, kv_heads, words]: [usize; 6]) -> Value {
    json!({
        "model_type": kind, "hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": words, "dtype": "bfloat16",
    })
}

fn small() -> Value {
    dense("llama", [64, 96, 4, 8, 4, 101])
}

fn small_mixture() -> Value {
    with(small(), json!({"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}))
}

fn llama_405b() -> Value {
    serde_json::from_str(include_str!("../../../../bench-configs/models/llama-405b.json")).unwrap()
}

fn deepseek_v3() -> Value {
    let own = json!({
        "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
        "first_k_dense_replace": 3, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64, "v_head_dim": 128,
    });
    with(dense("deepseek_v3", [7168, 18432, 61, 128, 128, 129280]), own)
}

/// One rank's calls, as their name, bytes, group and number.
fn calls(config: &Value, flags: &str, rank: usize) -> Vec<String> {
    let model = build(config, flags).unwrap();
    let world_size = model.least.world_size();
    let rows = list(&model.script(world_size).unwrap(), rank, world_size).operations.into_iter();
    rows.map(|row| format!("{} {} {} x{}", row.name.unwrap(), row.bytes, row.group, row.calls)).collect()
}

#[test]
fn well_known_models_have_as_many_parameters_as_in_transformers() {
    let mixtral = json!({"num_local_experts": 8, "num_experts_per_tok": 2});
    let gpt2 = json!({
        "model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257,
    });
    for (config, parameters) in [
        (llama_405b(), 405_853_388_800),
        (with(dense("mixtral", [4096, 14336, 32, 32, 8, 32000]), mixtral), 46_702_792_704),
        (dense("qwen2", [3584, 18944, 28, 28, 4, 152064]), 7_615_616_512),
        (dense("gemma2", [3584, 14336, 42, 16, 8, 256000]), 9_241_705_984),
        (deepseek_v3(), 671_026_404_352),
        (gpt2, 124_439_808),
    ] {
        assert_eq!(build(&config, "--layers 1").unwrap().parameters(), parameters, "{config}");
    }
}

#[test]
fn other_models_are_derived_from_their_sizes_to_within_a_thousandth() {
    let qwen = json!({
        "full_attention_interval": 4, "attn_output_gate": true, "head_dim": 256, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "num_experts": 256, "num_experts_per_tok": 8, "shared_expert_intermediate_size": 512,
    });
    let nemotron = json!({
        "hybrid_override_pattern": "M".repeat(40) + &"E".repeat(40) + &"*".repeat(8), "mlp_hidden_act": "relu2",
        "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4,
        "n_routed_experts": 512, "num_experts_per_tok": 22, "moe_latent_size": 1024, "moe_shared_expert_intermediate_size": 5376,
    });
    let llama4 = json!({
        "intermediate_size_mlp": 16384, "interleave_moe_layer_step": 2, "num_local_experts": 128, "num_experts_per_tok": 1,
    });
    let gemma3 = json!({"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34});
    let nemotron = with(dense("nemotron_h", [4096, 2688, 88, 32, 2, 131072]), nemotron);
    for (config, parameters) in [
        (with(dense("qwen3_5_moe_text", [2048, 512, 40, 16, 2, 248320]), qwen), 34_660_610_688u64),
        (nemotron.clone(), 120_668_687_360),
        (with(dense("llama4_text", [5120, 8192, 48, 40, 8, 202048]), llama4), 400_711_848_960),
        (json!({"text_config": gemma3}), 3_880_263_168),
    ] {
        let model = build(&config, "--layers 1").unwrap();
        assert!(
            (model.parameters() as f64 / parameters as f64 - 1.0).abs() < 1e-3,
            "{}: {config}",
            model.parameters()
        );
        assert!(!model.model.assumptions.is_empty(), "{config}");
    }
    // Its tokens travel in the narrow width.
    let routed = format!("ep {} 0,1 x2", 22 * 1024 * 2);
    assert!(calls(&nemotron, "--phase decode --ep 2 --layers 9", 0).contains(&routed));
    let infinite = small().to_string().replacen('{', r#"{"limit": [-Infinity, Infinity, NaN],"#, 1);
    assert!(Transformer::parse("config", &infinite, &ModelFlags::default()).is_ok());
}

#[test]
fn tokens_come_back_the_way_they_went_and_in_their_own_type() {
    let flags = "--phase prefill --layers 1 --ep 8 --expert-skew 3 --dispatch-dtype float8_e4m3";
    let script = script(&small_mixture(), flags).unwrap();
    let [_, (_, out), (_, back)] = &script.cases.items[..] else { panic!("{:?}", script.cases.items) };
    assert_eq!([out.dtype, back.dtype], [DType::Float8E4M3, DType::BFloat16]);
    assert!((0..64).all(|cell| out.split(cell / 8, cell % 8) == back.split(cell % 8, cell / 8)));
    assert_eq!([out.stated_bytes(), back.stated_bytes()], [2048 * 2 * 64, 2048 * 2 * 64 * 2]);
    assert_eq!((out.load().unwrap().busiest_over_mean, script.tokens), (3.0, Some(8 * 2048)));
}

#[test]
fn a_rank_holds_sixteen_bytes_for_each_of_its_parameters() {
    let memory = |flags, ranks| build(&llama_405b(), flags).unwrap().memory(ranks).unwrap().bytes();
    assert_eq!(memory("--fsdp 64 --layers 1", 64), 405_853_388_800 * 16 / 64);
    // In a pipeline, FSDP keeps a stage's weights and gradients whole.
    assert!(memory("--fsdp 64 --pp 2", 128) > 405_853_388_800 / 2 * 4);
    assert_eq!(memory("--phase decode", 4), 405_853_388_800 * 2);
}

#[test]
fn a_middle_stage_of_the_largest_llama_makes_the_calls_that_arithmetic_gives() {
    let flags = "--tp 8 --fsdp 64 --pp 16 --seq-len 8192 --grad-dtype float32 --no-matmuls";
    let activations = 8192 * 16384 * 2;
    let weights = 16384usize * (2 * 16384 + 2 * 1024 + 3 * 53248) / 8 + 2 * 16384;
    let expected = [
        format!("pp {activations} 1>513 x16"),
        format!("fsdp weights {} 513-1017:8 x8", 2 * weights),
        format!("tp {activations} 512-519 x{}", 4 * 8 * 16),
        format!("pp {activations} 513>1025 x16"),
        format!("pp {activations} 1025>513 x16"),
        format!("pp {activations} 513>1 x16"),
        format!("fsdp gradients {} 513-1017:8 x8", 4 * weights),
    ];
    assert_eq!(calls(&llama_405b(), flags, 513), expected);
}

#[test]
fn decoding_moves_one_token_of_each_sequence() {
    let flags = "--phase decode --tp 8 --batch 16";
    assert_eq!(calls(&small(), flags, 0), ["tp 2048 0-7 x9", "logits 3328 0-7 x1"]);
    let routed = format!("ep {} 0-31 x2", 128 * 8 * 7168 * 2);
    let flags = "--phase decode --ep 32 --batch 128 --layers 1";
    assert_eq!(calls(&deepseek_v3(), flags, 0), ["ep counts 2048 0-31 x1", &routed]);
}

#[test]
fn a_tied_embedding_is_summed_between_the_outer_stages() {
    let tied = with(small(), json!({"tie_word_embeddings": true}));
    let sum = |rank| calls(&tied, "--pp 3 --tp 2", rank).into_iter().find(|call| call.starts_with("tied"));
    assert_eq!([sum(1), sum(2)], [Some(format!("tied embedding {} 1,5 x1", 51 * 64 * 2)), None]);
}

#[test]
fn a_pipeline_idles_only_while_it_fills_and_drains() {
    for (pp, microbatches) in [(2, 2), (4, 2), (4, 4), (4, 9)] {
        let script = script(&small(), &format!("--pp {pp} --microbatches {microbatches}")).unwrap();
        // Each of an MLP's matmuls takes one unit of time. A message takes none, but both ends must be there.
        let mut clocks = vec![0; pp];
        for &event in &script.events {
            match event {
                Event::Multiply { rank, matmul, count }
                    if script.matmuls.items[matmul].0 == Some("mlp".into()) =>
                {
                    (0..pp).filter(|&each| rank.contains(each)).for_each(|each| clocks[each] += count)
                }
                Event::Call { case } => {
                    let (from, to) = script.cases.items[case].1.pairs()[0];
                    [clocks[from], clocks[to]] = [clocks[from].max(clocks[to]); 2];
                }
                _ => {}
            }
        }
        assert_eq!(
            clocks[0],
            (microbatches + pp - 1) * 9 * 4 / pp,
            "{pp} stages, {microbatches} microbatches"
        );
    }
}

#[test]
fn spare_ranks_become_data_parallel() {
    let about =
        |flags, ranks| build(&small(), flags).unwrap().script(ranks).map(|script| script.about.unwrap());
    assert!(about("--tp 2", 6).unwrap().contains("tp 2, pp 1, dp 3, fsdp 1"));
    assert!(about("--tp 2 --fsdp", 6).unwrap().contains("dp 1, fsdp 3"));
    assert!(about("--fsdp 2", 6).unwrap().contains("dp 3, fsdp 2"));
    assert!(about("--tp 4", 6).unwrap_err().to_string().contains("needs 4 ranks or a multiple"));
    assert!(about("--tp 2 --dp 2", 6).unwrap_err().to_string().contains("needs 4 ranks, and this job has 6"));
}

#[test]
fn what_cannot_be_modelled_is_refused() {
    let changed = |changes| with(small(), changes);
    for (config, flags, message) in [
        (changed(json!({"model_type": "mamba", "state_size": 16})), "", "does not list its recurrent layers"),
        (
            changed(json!({"model_type": "lfm2", "layer_types": ["conv", "conv", "conv", "conv"]})),
            "",
            "of the kind \"conv\"",
        ),
        (changed(json!({"model_type": "new", "block_configs": [{}]})), "", "sizes of its own in each layer"),
        (
            changed(json!({"model_type": null, "architectures": ["BertModel"]})),
            "",
            "\"BertModel\", which is no decoder",
        ),
        (changed(json!({"num_experts": 8})), "", "llama has no experts"),
        (changed(json!({"hidden_size": null})), "", "`hidden_size` is missing"),
        (json!({"text_config": {"model_type": "gemma2"}}), "", "`num_key_value_heads` is missing"),
        (with(small_mixture(), json!({"model_type": "qwen3_moe"})), "", "`moe_intermediate_size` is missing"),
        (changed(json!({"vocab_size": -1})), "", "`vocab_size` must be a whole number"),
        (changed(json!({"num_key_value_heads": 3})), "", "must divide the 8 attention heads"),
        (changed(json!({"dtype": "int8"})), "", "cannot be played in int8"),
        (json!([]), "", "not a Hugging Face config"),
        (small(), "--tp 3", "does not divide the model's 8 attention heads"),
        (small(), "--tp 8", "4 key-value heads"),
        (small(), "--pp 5", "more stages than the 4 layers"),
        (small(), "--layers 5", "only 4 layers"),
        (small(), "--ep 2", "needs experts"),
        (small(), "--expert-skew 2", "--expert-skew needs experts"),
        (small_mixture(), "--ep 2 --expert-skew 5", "has 4 times the mean"),
        (small(), "--phase decode --sequence-parallel", "for --phase train"),
        (small(), "--tp 2 --sequence-parallel --seq-len 7", "a --seq-len that --tp 2 divides"),
        (small(), "--phase decode --dp 2 --no-matmuls", "exchange nothing"),
        (small(), "--microbatches 99999", "over the limit"),
        (small(), "--dp 1048576 --tp 2", "over 1048576 ranks"),
        (small_mixture(), "--ep 3", "the model's 8 experts"),
        (small_mixture(), "--ep 4 --fsdp 2", "--fsdp × --tp, which is 2"),
        (llama_405b(), "--tp 2 --batch 8192 --seq-len 8192", "step is too large"),
    ] {
        let error = script(&config, flags).unwrap_err().to_string();
        assert!(error.contains(message), "{flags}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn a_split_loses_no_expert_and_its_saved_form_is_the_same_step(
        powers in prop::array::uniform4(0..2u32),
        pp in 1..=4usize,
        microbatches in 1..4usize,
    ) {
        let [tp, dp, fsdp, ep] = powers.map(|power| 2usize.pow(power));
        let ep = ep.min(tp * dp * fsdp);
        let flags = format!("--tp {tp} --dp {dp} --fsdp {fsdp} --ep {ep} --pp {pp} --microbatches {microbatches}");
        let (model, ranks) = (build(&small_mixture(), &flags).unwrap(), tp * dp * fsdp * pp);
        let script = model.script(ranks).unwrap();
        let saved = Workload::parse("saved", &model.workload_file(ranks, None).unwrap()).unwrap();
        prop_assert_eq!(saved.script(ranks).unwrap().digest(), script.digest());
        prop_assert_eq!(saved.threads(), model.threads(ranks));
        let mut flops = 0;
        for rank in 0..ranks {
            for event in script.events_of(rank) {
                if let Event::Multiply { matmul, count, .. } = event
                    && let (Some("experts"), shape) = (script.matmuls.items[matmul].0.as_deref(), script.matmuls.items[matmul].1)
                {
                    flops += 2 * shape.m * shape.n * shape.k * count;
                }
            }
        }
        // Each token takes 6 operations for each weight of its 2 experts, in each of 4 layers.
        prop_assert_eq!(flops, 2048 * microbatches * dp * fsdp * 6 * (3 * 64 * 96) * 2 * 4);
    }
}
