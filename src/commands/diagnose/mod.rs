//! `collbench diagnose`.

mod examine;
mod search;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use examine::{Desk, Options};

use crate::experiment::measuring;
use crate::experiment::spec::{JobSettings, Spec, count};
use crate::io::{console, files, previous, text};
use crate::job;
use crate::job::launcher::LaunchFlags;
use crate::measure::Time;
use crate::model::{
    DType, DeviceKind, Error, RateUnit, Report, Result, Status, exit, parse_bytes, parse_duration,
    parse_link_rate,
};
use crate::results::analysis::verdict;
use crate::results::render;
use crate::sys::environment;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Also watch this long for faults that come and go
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Fail if a host's link does not reach this rate, as in 400Gbit/s or 50GB/s
    #[arg(long, value_name = "RATE", value_parser = parse_rate_and_unit)]
    link_rate: Option<(f64, RateUnit)>,
    /// Which host is in which rack: a host and a rack on each line, or Slurm's topology.conf
    #[arg(long, value_name = "FILE")]
    racks: Option<PathBuf>,
    /// The share of the link rate that each host must reach
    #[arg(long, value_name = "FRACTION", default_value_t = 0.75, value_parser = parse_share)]
    min_link_share: f64,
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
    /// [default: from the cluster's own spread, and at least 1.2]
    #[arg(long, value_name = "FACTOR", value_parser = parse_factor)]
    link_factor: Option<f64>,
    /// Name a rank that multiplies this many times more slowly than its peers
    #[arg(long, value_name = "FACTOR", default_value_t = 1.5, value_parser = parse_factor)]
    matmul_factor: f64,
    /// Also write the verdicts as JUnit XML, with one test for each host
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    junit: Option<PathBuf>,
    /// Write the suspect hosts to this file, as Slurm's --exclude takes them
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    exclude_file: Option<PathBuf>,
    /// Write the healthy hosts to this file, one on each line, in an order that keeps racks together
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    write_hostfile: Option<PathBuf>,
    #[command(flatten)]
    job: JobSettings,
    #[command(flatten)]
    launch: LaunchFlags,
}

fn parse_rate_and_unit(text: &str) -> Result<(f64, RateUnit), String> {
    let one = parse_link_rate(&format!("1{}", text.trim_start_matches(|c: char| !c.is_alphabetic())))
        .unwrap_or(1.0);
    let unit = RateUnit::ALL.iter().find(|unit| (unit.gb_per_s() / one - 1.0).abs() < 1e-9);
    Ok((parse_link_rate(text)?, unit.copied().unwrap_or_default()))
}

fn parse_factor(text: &str) -> Result<f64, String> {
    let factor = text.trim().parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 1.0);
    factor.ok_or_else(|| "give a number above 1".to_owned())
}

fn parse_share(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let share = text
        .strip_suffix('%')
        .map_or(text.parse(), |percent| percent.trim().parse().map(|each: f64| each / 100.0));
    share
        .ok()
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or_else(|| "give a share above 0 and up to 1, as in 0.9 or 90%".to_owned())
}

/// The files for a pre-flight check. They are written however the run ends, so that an old one is
/// never taken for the new.
#[derive(Clone)]
struct Verdicts {
    junit: Option<PathBuf>,
    exclude_file: Option<PathBuf>,
    hostfile: Option<PathBuf>,
    /// Whether standard output lacks the table, which has the verdict.
    tells: bool,
}

impl Verdicts {
    fn write(&self, report: &Report) -> Result<()> {
        if let Some(line) =
            report.diagnosis.as_ref().and_then(|each| each.verdict.as_ref()).filter(|_| self.tells)
        {
            console::tell(text::plain(line));
        }
        let write = |path: &Option<PathBuf>, text: String| {
            let Some(path) = path else { return Ok(()) };
            if report.status != Status::Complete {
                previous::keep(path)?;
            }
            files::write(path, text.as_bytes())
        };
        let hosts = verdict::exclude(report);
        let excluded = write(&self.exclude_file, if hosts.is_empty() { hosts } else { hosts + "\n" });
        let healthy = verdict::hostfile(report).into_iter().map(|host| text::plain(host) + "\n");
        let listed = write(&self.hostfile, healthy.collect());
        write(&self.junit, render::diagnosis::junit::verdicts(report)).and(excluded).and(listed)
    }
}

/// Sets what the user has not, and returns it. In a large job NCCL gives a pair of ranks one channel,
/// which carries about 14 GB/s, and where NVLink joins hosts it uses no adapter at all.
fn test_the_adapters(link_gb_per_s: Option<f64>) -> Vec<String> {
    let channels = if link_gb_per_s > Some(4.0 * 14.0) { "8" } else { "4" };
    let mut settings = vec![("NCCL_NCHANNELS_PER_NET_PEER", channels), ("NCCL_MNNVL_ENABLE", "0")];
    settings.retain(|(name, _)| environment::variable(name).is_none());
    settings.iter().for_each(|(name, value)| environment::set(name, value));
    settings.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

pub fn execute(flags: Flags) -> Result<u8> {
    if flags.job.format() == render::Format::BenchmarkAction {
        return Err(Error::usage(
            "a diagnosis has no latencies to track; use --format prometheus, json or csv",
        ));
    }
    let mut notes = Vec::new();
    let setup = flags.job.setup(&flags.launch, &mut notes)?;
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
        duration: flags.duration.map(Time),
        link_rate_gb_per_s: flags.link_rate.map(|(gb_per_s, _)| gb_per_s),
        min_link_share: flags.min_link_share,
    };
    let spec = Spec { setup, experiment, notes };
    let outputs = Vec::from_iter(
        [&flags.job.output, &flags.junit, &flags.exclude_file, &flags.write_hostfile].into_iter().flatten(),
    );
    flags
        .job
        .files()
        .writes("--junit", &flags.junit)
        .writes("--exclude-file", &flags.exclude_file)
        .writes("--write-hostfile", &flags.write_hostfile)
        .reads("--racks", &flags.racks)
        .check()?;
    let tells = flags.job.format() != render::Format::Table || flags.job.output.is_some();
    let verdicts = Verdicts {
        junit: flags.junit.clone(),
        exclude_file: flags.exclude_file.clone(),
        hostfile: flags.write_hostfile.clone(),
        tells,
    };
    let desk = Desk {
        racks: flags.racks.as_deref(),
        rate_unit: flags.link_rate.map(|(_, unit)| unit).unwrap_or_default(),
        style: flags.job.style(),
        output: flags.job.output.as_deref(),
    };
    let mut job = measuring::job("diagnose", &spec, &flags.job, &flags.launch);
    let present = job.present;
    job.present = Box::new(move |report| present(report).and(verdicts.write(report)));
    job::execute(job, |session| {
        if session.place.world_size < 2 {
            return Err(Error::usage("diagnose compares ranks, so it needs at least 2; see --ranks"));
        }
        measuring::begin(session, &spec, &flags.job)?;
        if session.place.rank == 0 {
            outputs.iter().try_for_each(|path| files::probe(path))?;
        }
        if spec.setup.backend[0].name.ends_with("nccl") && session.place.local_size < session.place.world_size
        {
            let settings = test_the_adapters(experiment.link_rate_gb_per_s);
            if session.place.rank == 0 && !settings.is_empty() {
                console::tell(format!(
                    "so that one pair fills an adapter, diagnose sets {}",
                    settings.join(" ")
                ));
            }
        }
        let passes = spec
            .setup
            .with_backends(session, |open| examine::run(session, &experiment, &desk, &mut open[0]))?;
        Ok(if passes { exit::DONE } else { exit::CHECK_FAILED })
    })
}
