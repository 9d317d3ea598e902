//! Names each column by what tells it from the others.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::setup::{self, Aspect, Setup};
use super::{Column, Run, grouped};
use crate::model::KeyField;

/// In a heading, a longer variable is cut down to its last word.
const LONGEST_VARIABLE: usize = 18;

pub fn name_columns(columns: &mut [Column], runs: &[Run], ignored: &[KeyField]) {
    let siblings = grouped(columns.iter().enumerate().map(|(at, c)| ((c.run, c.backend, c.device), at)));
    let mut short_variants = vec![String::new(); columns.len()];
    for (&(run, ..), members) in &siblings {
        let setups = with_short_libraries(Vec::from_iter(members.iter().map(|&column| &columns[column])));
        let aspects = telling_aspects(&setups, varied_in(&runs[run], ignored));
        for (&column, setup) in members.iter().zip(&setups) {
            columns[column].variant = describe(setup, &aspects, &setups, false);
            short_variants[column] = describe(setup, &aspects, &setups, true);
        }
    }
    let devices = grouped(siblings.keys().map(|&(run, backend, device)| ((run, backend), device)));
    let backends = HashSet::<_>::from_iter(devices.keys().map(|(_, backend)| backend)).len();
    let runs_with_results = HashSet::<_>::from_iter(devices.keys().map(|(run, _)| run)).len();
    for (column, short_variant) in columns.iter_mut().zip(short_variants) {
        let run = &runs[column.run];
        let needs_run = backends < devices.len() || run.labelled && runs_with_results > 1;
        let backend = match column.device {
            Some(device) if devices[&(column.run, column.backend)].len() > 1 => {
                format!("{} on {device}", column.backend)
            }
            _ if backends > 1 || !needs_run && column.variant.is_empty() => column.backend.to_owned(),
            _ => String::new(),
        };
        let join = |variant: &str| {
            let parts = [if needs_run { &run.name } else { "" }, &backend, variant];
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
        };
        (column.name, column.heading) = (join(&column.variant), join(&short_variant));
    }
    number_repeats(columns.iter_mut().map(|column| &mut column.name));
    number_repeats(columns.iter_mut().map(|column| &mut column.heading));
}

/// The columns' setups. A library goes by its name and version, unless those hide a difference.
fn with_short_libraries(columns: Vec<&Column>) -> Vec<Setup> {
    let codes = grouped(columns.iter().map(|column| (&column.library, column.setup.get(&Aspect::Library))));
    let shorten = |column: &&Column| {
        let (mut setup, codes) = (column.setup.clone(), &codes[&column.library]);
        if let Some(library) = column.library.as_ref().filter(|_| codes.iter().all(|code| *code == codes[0]))
        {
            setup.insert(Aspect::Library, library.to_string());
        }
        setup
    };
    columns.iter().map(shorten).collect()
}

fn number_repeats<'a>(names: impl Iterator<Item = &'a mut String>) {
    let mut uses = HashMap::<_, usize>::new();
    for name in names {
        let used = uses.entry(name.clone()).or_default();
        *used += 1;
        if *used > 1 {
            *name += &format!(" ({used})");
        }
    }
}

/// What `--vary` changed within a run. It is named even if only one of its variants has results.
fn varied_in(run: &Run, ignored: &[KeyField]) -> Vec<Aspect> {
    let variants: Vec<_> = run.launches.iter().map(|report| setup::of_variant(report, ignored)).collect();
    let aspects = BTreeSet::from_iter(variants.iter().flat_map(Setup::keys));
    let differs = |aspect: &&Aspect| variants.iter().any(|each| each.get(aspect) != variants[0].get(aspect));
    aspects.into_iter().filter(|aspect| **aspect != Aspect::Via).filter(differs).cloned().collect()
}

/// Adds to `chosen` each aspect that separates setups which those before it do not.
fn telling_aspects(setups: &[Setup], mut chosen: Vec<Aspect>) -> Vec<Aspect> {
    let kinds = |aspects: &[Aspect]| {
        let values = |setup| Vec::from_iter(aspects.iter().map(|aspect| Setup::get(setup, aspect)));
        HashSet::<_>::from_iter(setups.iter().map(values)).len()
    };
    for aspect in BTreeSet::from_iter(setups.iter().flat_map(Setup::keys)) {
        let before = kinds(&chosen);
        chosen.push(aspect.clone());
        if kinds(&chosen) == before {
            chosen.pop();
        }
    }
    chosen
}

fn describe(setup: &Setup, aspects: &[Aspect], siblings: &[Setup], is_short: bool) -> String {
    let part = |aspect: &Aspect| {
        let name = match aspect.name().rsplit_once('_') {
            Some((_, last)) if is_short && aspect.name().len() > LONGEST_VARIABLE => format!("…{last}"),
            _ => aspect.name().to_owned(),
        };
        let others = || siblings.iter().filter_map(|sibling| sibling.get(aspect));
        match (aspect, setup.get(aspect)) {
            (Aspect::Library | Aspect::Tool | Aspect::Path, Some(value)) => value.clone(),
            (Aspect::Varied(key), Some(value)) if key == "name" => value.clone(),
            (Aspect::Via, Some(command)) => format!("via {}", own_parts(command, others(), ' ')),
            (Aspect::LibraryFile, Some(path)) => own_parts(path, others(), '/'),
            (_, Some(value)) => format!("{name}={value}"),
            (Aspect::Path, None) => "path unknown".to_owned(),
            (Aspect::Tool, None) => "collbench".to_owned(),
            (Aspect::Flag("pages"), None) => "pages=normal".to_owned(),
            (Aspect::Flag("cuda_graph" | "shared_buffers"), None) => format!("{name}=false"),
            (_, None) => format!("{name} unset"),
        }
    };
    // What is unset goes without saying, unless nothing else would name the column.
    let has_any = aspects.iter().any(|aspect| setup.contains_key(aspect));
    let named = aspects.iter().filter(|aspect| !has_any || setup.contains_key(aspect));
    Vec::from_iter(named.map(part)).join(" ")
}

/// The text from the first to the last of its parts that some other text lacks, or else all of it.
fn own_parts<'a>(text: &str, others: impl Iterator<Item = &'a String> + Clone, separator: char) -> String {
    let parts: Vec<_> = text.split(separator).collect();
    let is_own = |part: &&str| others.clone().any(|other| !other.split(separator).any(|each| each == *part));
    match parts.iter().position(is_own).zip(parts.iter().rposition(is_own)) {
        Some((first, last)) => parts[first..=last].join(&separator.to_string()),
        None => text.to_owned(),
    }
}
