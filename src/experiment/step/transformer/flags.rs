//! The flags that describe a model's job.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use crate::model::{DType, named_enum, parse_bytes, parse_expert_skew};

named_enum! {
    Phase as "phase" {
        Train = "train",
        Prefill = "prefill",
        Decode = "decode",
    }
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1 << 20)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "A model's step")]
#[group(requires = "model", conflicts_with = "workload")]
pub struct ModelFlags {
    /// Build the step of a transformer from its Hugging Face config
    #[arg(long, value_name = "CONFIG.json")]
    pub model: Option<PathBuf>,
    /// train, prefill, or decode one token [default: train]
    #[arg(long)]
    pub phase: Option<Phase>,
    /// Ranks that split each layer's tensors [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub tp: Option<usize>,
    /// Pipeline stages [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub pp: Option<usize>,
    /// Data-parallel copies of the model [default: as many as the ranks allow]
    #[arg(long, value_name = "N", value_parser = count())]
    pub dp: Option<usize>,
    /// Data-parallel ranks that shard each copy; with no number, all of them shard one [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    #[serde(serialize_with = "number_or_all", deserialize_with = "from_number_or_all")]
    pub fsdp: Option<Option<usize>>,
    /// Ranks that share out the experts, taken from a stage's other ranks [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub ep: Option<usize>,
    /// Sequences in a microbatch of one data-parallel rank [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub batch: Option<usize>,
    /// Tokens in a sequence; for decode, those already in its cache [default: 2048]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 24))]
    pub seq_len: Option<usize>,
    /// Microbatches in a step [default: --pp for train, else 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub microbatches: Option<usize>,
    /// Split the tokens among the --tp ranks between blocks, in training
    #[arg(long)]
    pub sequence_parallel: bool,
    /// Of weights and activations: float32, float16 or bfloat16 [default: the config's]
    #[arg(long, value_name = "TYPE")]
    pub dtype: Option<DType>,
    /// The type in which gradients are reduced [default: --dtype]
    #[arg(long, value_name = "TYPE")]
    pub grad_dtype: Option<DType>,
    /// The type in which tokens travel to the experts, such as float8_e4m3 [default: --dtype]
    #[arg(long, value_name = "TYPE")]
    pub dispatch_dtype: Option<DType>,
    /// The busiest expert gets this many times the mean number of tokens [default: even load]
    #[arg(long, value_name = "FACTOR", value_parser = parse_expert_skew)]
    pub expert_skew: Option<f64>,
    /// Seed that decides which experts are the busy ones [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Gradients that --dp reduces in one call [default: 25M, after a first bucket of 1M]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub bucket_size: Option<u64>,
    /// Play only the model's last N layers
    #[arg(long, value_name = "N", value_parser = count())]
    pub layers: Option<usize>,
    /// Play only the communication
    #[arg(long)]
    pub no_matmuls: bool,
    /// Write the step as a workload file and list it, as --dry-run does
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub save_workload: Option<PathBuf>,
}

fn number_or_all<S: serde::Serializer>(
    fsdp: &Option<Option<usize>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match fsdp {
        Some(None) => serializer.serialize_str("all"),
        _ => fsdp.flatten().serialize(serializer),
    }
}

fn from_number_or_all<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Option<usize>>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(deserializer)?;
    Ok(value.map(|value| value.as_u64().map(|number| number as usize)))
}
