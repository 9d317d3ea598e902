//! `replay --dry-run`, which lists a step and starts no rank.

use super::costs::Cluster;
use super::{Flags, gaps, listing};
use crate::experiment::step::{StepSource, axis, list};
use crate::io::files;
use crate::job::launcher::MOST_RANKS;
use crate::model::{Error, Listing, RankMemory, Result, exit};
use crate::results::analysis::estimate::Measurements;
use crate::results::import::{self, Hints};
use crate::results::render::Format;
use crate::series::{Variant, command as series};

pub fn execute(flags: &Flags) -> Result<u8> {
    let format = flags.job.format();
    if format == Format::Html || format.is_for_dashboards() {
        return Err(Error::usage("--dry-run prints table, json, csv or markdown; choose one with --format"));
    }
    if flags.job.json.is_some() {
        return Err(Error::usage("--dry-run has no report for --json; use --format json --output FILE"));
    }
    let paths = flags.costs.estimate_from.as_deref().unwrap_or_default();
    let loaded = import::load_trees(paths, &Hints::default())?;
    let reports = Vec::from_iter(loaded.iter().flat_map(|each| &each.reports));
    let step = |flags: &Flags| {
        let ranks_per_host = flags.costs.ranks_per_host.or(flags.launch.nodes.and(flags.launch.ranks));
        let measured = || Measurements::new(&reports, &flags.job.backend_names(), ranks_per_host);
        let measurements = (!paths.is_empty()).then(measured).transpose();
        let measurements = measurements.map_err(|why| Error::usage(why).context("--estimate-from"))?;
        step(
            flags,
            &Cluster {
                ranks_per_host,
                link_gb_per_s: flags.costs.link_rate,
                measurements: measurements.as_ref(),
            },
        )
    };
    let output = flags.job.output.as_deref();
    if flags.method.vary.is_none() {
        let mut listing = step(flags)?;
        gaps::fill([&mut listing]);
        files::write_or_print(output, &listing::of_one(&listing, flags.job.style()))?;
        return Ok(exit::DONE);
    }
    if flags.model.save_workload.is_some() {
        return Err(Error::usage("--save-workload saves one step; leave out --vary"));
    }
    let listed = |(variant, mut own): (Variant, Flags)| {
        own.launch.ranks = variant.varied_ranks().or(own.launch.ranks);
        if own.costs.estimate_from != flags.costs.estimate_from {
            return Err(Error::usage("--estimate-from cannot vary; list the step once for each cluster"));
        }
        let listing = own.check_files().and_then(|()| step(&own)).map_err(|error| error.context(&variant))?;
        Ok((variant, listing))
    };
    let variants = series::variants(flags, &flags.method, flags.launch.ranks)?;
    let mut listings = variants.into_iter().map(listed).collect::<Result<Vec<_>>>()?;
    gaps::fill(listings.iter_mut().map(|(_, listing)| listing));
    files::write_or_print(output, &listing::of_variants(&listings, flags.job.style()))?;
    Ok(exit::DONE)
}

/// Lists the step, and saves it if that was asked for.
fn step(flags: &Flags, cluster: &Cluster) -> Result<Listing> {
    let source = flags.source()?;
    let (world_size, rank) =
        (flags.world_size().or(source.world_size()).unwrap_or(2), flags.rank.unwrap_or(0));
    if !(1..=MOST_RANKS).contains(&world_size) {
        return Err(Error::usage(format!("a job has 1 to {MOST_RANKS} ranks, not {world_size}")));
    }
    if rank >= world_size {
        return Err(Error::usage(format!("--rank {rank}: the {world_size} ranks are numbered from 0")));
    }
    let saved = match (&source, &flags.model.save_workload) {
        (StepSource::Model(model), Some(path)) => {
            Some((path, model.workload_file(world_size, flags.mm_dtype)?))
        }
        _ => None,
    };
    let memory = match &source {
        StepSource::Model(model) => Some(model.memory(world_size)?),
        _ if flags.costs.gpu_memory.is_some() => return Err(Error::usage("--gpu-memory is for --model")),
        _ => None,
    };
    let script = flags.script(source, world_size)?;
    let mut listing = list(&script, rank, world_size);
    if let Some(memory) = memory {
        listing.memory =
            Some(RankMemory { fits: flags.costs.gpu_memory.map(|most| memory.bytes() <= most), ..memory });
        listing.operations.iter_mut().for_each(|row| row.axis = row.name.as_deref().map(axis));
    }
    cluster.fill(&mut listing, &script)?;
    saved.map_or(Ok(()), |(path, text)| files::write(path, text.as_bytes()))?;
    Ok(listing)
}
