//! Which library, driver, variable or host changed on the night that a figure did.

use indexmap::IndexMap;

use crate::io::text;
use crate::results::analysis::compare::Run;
use crate::results::analysis::history::{History, Night};
use crate::results::analysis::setup::Aspect;
use crate::results::render::cases::{NOT_STATED, stated};
use crate::results::render::history::when;
use crate::results::render::settings;

pub struct Causes {
    /// Settings that had one value before the change and have another since, as in `hosts: a -> b`.
    pub changed: Vec<String>,
    /// Settings that differ from the night before, as they do on the nights around it.
    pub varying: Vec<String>,
}

impl Causes {
    /// `start` is the index of the first changed night.
    pub fn new(history: &History, nights: &[Night], start: usize) -> Self {
        let mut causes = Self::at(nights, start);
        // Noise can put a change one night off.
        for beside in [start - 1, start + 1] {
            if causes.changed.is_empty() {
                let since = when(history, history.started(&nights[beside]));
                let changed = Self::at(nights, beside).changed.into_iter();
                causes.changed = changed.map(|line| format!("{line} (from {since})")).collect();
            }
        }
        causes
    }

    /// A lasting change has three nights on each side, so the two that this needs are there.
    fn at(nights: &[Night], start: usize) -> Self {
        let [before, across, after] =
            [start - 1, start, start + 1].map(|night| differences(&nights[night - 1], &nights[night]));
        let mut causes = Self { changed: Vec::new(), varying: Vec::new() };
        for (name, [old, new]) in across {
            let is_steady = !before.contains_key(&name) && !after.contains_key(&name);
            let lines = if is_steady { &mut causes.changed } else { &mut causes.varying };
            lines.push(format!("{name}: {old} -> {new}"));
        }
        causes
    }
}

/// Each setting that differs between two nights of one case, with its two values.
fn differences(earlier: &Night, later: &Night) -> IndexMap<String, [String; 2]> {
    let nights = [earlier, later];
    let runs = nights.map(|night| Run {
        name: String::new(),
        labelled: true,
        launches: night.entries.iter().map(|entry| &entry.launch.report).collect(),
    });
    // The order of a night's launches means nothing.
    let listed = |mut values: Vec<String>| {
        values.sort();
        if values.is_empty() { NOT_STATED.to_owned() } else { text::distinct(values).join(", ") }
    };
    let backend = &later.entries[0].result.backend;
    let own =
        settings::of_backends(&runs, |name| name == backend).into_iter().filter(|setting| setting.differs);
    let mut found: IndexMap<_, _> =
        own.map(|each| (each.name, [0, 1].map(|run| listed(each.values[run].clone())))).collect();
    for aspect in [Aspect::Variant, Aspect::PAGES, Aspect::Label, Aspect::Library, Aspect::ALGORITHM] {
        let values =
            nights.map(|night| listed(night.entries.iter().map(|entry| stated(&aspect, entry)).collect()));
        if !found.values().any(|known| *known == values) {
            found.entry(aspect.name().to_owned()).or_insert(values);
        }
    }
    found.retain(|_, [old, new]| old != new);
    found
}
