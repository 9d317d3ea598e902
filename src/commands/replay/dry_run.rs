//! `replay --dry-run`, which lists a step and starts no rank.

use std::collections::HashSet;
use std::path::PathBuf;

use itertools::Itertools;

use super::costs::Cluster;
use super::{Flags, gaps, listing};
use crate::experiment::step::{StepSource, axis, busiest_rank, list};
use crate::io::{console, files, text};
use crate::job::launcher::MOST_RANKS;
use crate::model::{Error, Listing, RankMemory, Report, Result, exit};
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
    let reports = read(flags.costs.estimate_from.as_deref().unwrap_or_default())?;
    let (reports, names) = (Vec::from_iter(&reports), flags.job.backend_names());
    let stated = |flags: &Flags| flags.costs.ranks_per_host.or(flags.launch.nodes.and(flags.launch.ranks));
    let measured = |flags: &Flags| {
        let measured = |_| Measurements::new(&reports, &flags.job.backend_names(), stated(flags));
        let measurements = flags.costs.estimate_from.as_ref().map(measured).transpose();
        measurements.map_err(|why| Error::usage(why).context("--estimate-from"))
    };
    let step = |flags: &Flags| {
        let measurements = measured(flags)?;
        let ranks_per_host = stated(flags).or(measurements.as_ref().map(|each| each.ranks_per_host));
        step(
            flags,
            &Cluster {
                ranks_per_host,
                link_gb_per_s: flags.costs.link_rate,
                measurements: measurements.as_ref(),
            },
        )
    };
    let backend = measured(flags).ok().flatten().map(|each| each.backend).or(names.first().cloned());
    let output = flags.job.output.as_deref();
    if flags.method.vary.is_none() {
        let mut listing = step(flags)?;
        gaps::fill([&mut listing], backend.as_deref());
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
    let (mut listings, refusals): (Vec<_>, Vec<Error>) = variants.into_iter().map(listed).partition_result();
    // A layout that the model cannot take is no reason to leave the others unranked.
    if let Some(first) = refusals.first().filter(|_| listings.is_empty() || flags.model.model.is_none()) {
        return Err(first.clone());
    }
    refusals.iter().for_each(|refusal| console::tell(format_args!("ruled out: {refusal}")));
    gaps::fill(listings.iter_mut().map(|(_, listing)| listing), backend.as_deref());
    files::write_or_print(output, &listing::of_variants(&listings, flags.job.style()))?;
    Ok(exit::DONE)
}

/// A file in a folder that cannot be used is passed over, since a cluster's logs are of many kinds.
fn read(paths: &[PathBuf]) -> Result<Vec<Report>> {
    let (mut reports, mut visited, mut unused) = (Vec::new(), HashSet::new(), Vec::new());
    for path in paths {
        if !path.is_dir() {
            reports.extend(import::load(std::slice::from_ref(path), &Hints::default())?.remove(0).reports);
            continue;
        }
        for file in import::files_below(path, &mut visited)? {
            match import::load_file(&file, &Hints::default()) {
                Ok(Some(found)) => reports.extend(found),
                _ => unused.push(file.display().to_string()),
            }
        }
    }
    if !unused.is_empty() {
        let files = text::plain(&text::few(unused));
        console::tell(format_args!(
            "passing over {files}; `collbench show FILE` says why one cannot be read"
        ));
    }
    Ok(reports)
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
    // With its costs, a pipeline is listed by the stage that has most to do.
    let rank = if flags.rank.is_none() && cluster.ranks_per_host.is_some() && memory.is_some() {
        busiest_rank(&script)
    } else {
        rank
    };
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
