//! `collbench diagnose`.

use clap::builder::RangedU64ValueParser;

use super::measuring;
use crate::experiment::diagnose::{self, Options};
use crate::experiment::spec::{JobSettings, Spec, count};
use crate::job;
use crate::job::launcher::LaunchFlags;
use crate::model::{DType, DeviceKind, Error, Result, exit, parse_bytes};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The message that bandwidths are measured with [default: 4M on a CPU, 128M on a GPU]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    size: Option<u64>,
    /// Side of the square matrices [default: 256 on a CPU, 4096 on a GPU]
    #[arg(long, value_name = "N", value_parser = count(1 << 20))]
    mm_dim: Option<usize>,
    /// Most rounds of pairs; with more ranks than this plus one, the pairs are sampled
    #[arg(long, value_name = "N", default_value_t = 63, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
    /// Name a pair with this many times less bandwidth than its peers, or twice this more latency
    #[arg(long, value_name = "FACTOR", default_value_t = 2.0, value_parser = parse_factor)]
    link_factor: f64,
    /// Name a rank that multiplies this many times more slowly than its peers
    #[arg(long, value_name = "FACTOR", default_value_t = 1.5, value_parser = parse_factor)]
    matmul_factor: f64,
    #[command(flatten)]
    job: JobSettings,
    #[command(flatten)]
    launch: LaunchFlags,
}

fn parse_factor(text: &str) -> Result<f64, String> {
    let factor = text.trim().parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 1.0);
    factor.ok_or_else(|| "give a number above 1".to_owned())
}

pub fn execute(flags: Flags) -> Result<u8> {
    if flags.job.format().is_for_dashboards() {
        return Err(Error::usage("a diagnosis has no form for dashboards; use --format json or csv"));
    }
    let mut notes = Vec::new();
    let setup = flags.job.setup(&mut notes)?;
    let [device] = setup.device[..] else {
        return Err(Error::usage("diagnose takes one --backend at a time"));
    };
    let element = DType::Float32.size() as u64;
    // A smaller message would cross NVLink in about the time that it takes to start a kernel.
    let size = flags.size.unwrap_or(if device == DeviceKind::Cpu { 4 << 20 } else { 128 << 20 });
    let experiment = Options {
        size: (size / element).max(1) * element,
        mm_dim: flags.mm_dim.unwrap_or(if device == DeviceKind::Cpu { 256 } else { 4096 }),
        inject_delay: flags.job.inject_delay,
        rounds: flags.rounds,
        link_factor: flags.link_factor,
        matmul_factor: flags.matmul_factor,
    };
    let spec = Spec { setup, experiment, notes };
    job::execute(measuring::job("diagnose", &spec, &flags.job, &flags.launch), |session| {
        if session.place.world_size < 2 {
            return Err(Error::usage("diagnose compares ranks, so it needs at least 2; see --ranks"));
        }
        measuring::begin(session, &spec, &flags.job)?;
        let found =
            spec.setup.with_backends(session, |open| diagnose::run(session, &experiment, &mut open[0]))?;
        Ok(if found { exit::CHECK_FAILED } else { exit::DONE })
    })
}
