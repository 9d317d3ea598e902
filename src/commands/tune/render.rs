//! What `tune` says: what is set, what it gains, and what more a promise would gain.

use std::path::{Path, PathBuf};

use super::folder::{self, SETTINGS};
use super::group::Speed;
use super::libraries::{Rule, Variables};
use super::outcome::{Measured, Outcome, ProgramTimes, Withheld};
use super::tuning::Tuning;
use crate::io::{secrets, text};
use crate::model::{Collective, Promise, Promises, grouped};
use crate::results::render::document::Page;
use crate::results::render::grid::Grid;

pub struct Account<'a> {
    pub outcome: &'a Outcome,
    /// All that the folder holds now, with what an earlier run found.
    pub tuning: &'a Tuning,
    pub variables: Variables,
    /// The names of the files that give the same settings to a site's users.
    pub site_files: Vec<&'static str>,
    /// As the user typed it.
    pub folder: &'a Path,
    /// Where the folder's earlier files were copied, and whether their settings were dropped.
    pub earlier: Option<(PathBuf, bool)>,
    /// The variables that the launcher does not bring to every rank.
    pub lost_variables: Vec<String>,
    /// Whether the legal calls were made, or else the settings are safe by the library's own rules.
    pub is_checked: bool,
    pub notes: Vec<String>,
}

/// A row of the table.
struct Row {
    collective: Collective,
    ranks: String,
    sizes: String,
    setting: String,
    gain: String,
}

fn times(ratio: f64) -> String {
    format!("{}×", text::factor(ratio))
}

/// The first and the last, or one of them if they read the same.
fn span(first: String, last: String) -> String {
    if first == last { first } else { format!("{first} to {last}") }
}

/// The range of the gains.
fn gains<'a>(measured: impl Iterator<Item = &'a Measured> + Clone) -> Option<String> {
    let [least, most] =
        [f64::min, f64::max].map(|pick| measured.clone().map(|each| each.speed.gain).reduce(pick));
    Some(span(times(least?), times(most?)))
}

fn rank_counts(rule: &Rule) -> String {
    span(rule.ranks.to_string(), rule.rank_counts().end().to_string())
}

fn is_under(rule: &Rule, speed: &Speed) -> bool {
    rule.holds_at(speed.collective, speed.ranks, speed.bytes)
}

impl Account<'_> {
    fn file(&self) -> String {
        self.folder.join(SETTINGS).display().to_string()
    }

    /// The sizes that were asked for or lie between those, and that a new setting acts on.
    fn changed(&self) -> impl Iterator<Item = &Measured> + Clone {
        let found = &self.outcome.found;
        let is_changed =
            |speed| !found.shared.is_empty() || found.rules.iter().any(|rule| is_under(rule, speed));
        self.outcome.measured.iter().filter(move |each| !each.is_guard && is_changed(&each.speed))
    }

    fn verdict(&self) -> String {
        let (Outcome { tried, withheld, .. }, library) = (self.outcome, &self.tuning.library);
        let settings = text::count(*tried, "setting");
        let keep = match self.tuning.is_empty() {
            true => format!("Keep the defaults of {library}"),
            false => format!("Keep {} as it is", self.file()),
        };
        if let Some(ProgramTimes { name, before_s, after_s, runs, is_faster, .. }) = &self.outcome.program {
            let [before, after] = [before_s, after_s].map(|seconds| text::time(seconds * 1e6));
            let (medians, gain) = (format!("the medians of {runs} runs each"), times(before_s / after_s));
            let than =
                if matches!(self.earlier, Some((_, false))) { " than with its earlier settings" } else { "" };
            return match is_faster {
                true => format!(
                    "With {}, {name} is {gain} faster{than}: {after} instead of {before}, {medians}.",
                    self.file()
                ),
                false => format!(
                    "{keep}: faster collectives did not make {name} reliably faster. It took {after} with them and {before} without, {medians}."
                ),
            };
        }
        let by_collective = grouped(self.changed().map(|each| (each.speed.collective, each)));
        let faster = by_collective
            .iter()
            .filter_map(|(collective, all)| Some(format!("{collective} {}", gains(all.iter().copied())?)));
        match faster.collect::<Vec<_>>() {
            _ if !self.lost_variables.is_empty() => {
                "No answer: the faster settings would not reach every rank. No setting was written or changed.".to_owned()
            }
            faster if !faster.is_empty() => {
                let before = if matches!(self.earlier, Some((_, false))) {
                    " than with its earlier settings"
                } else {
                    ""
                };
                format!("With {}, {library} is faster{before}: {}.", self.file(), text::list(faster))
            }
            _ if self.outcome.outdone.is_some() => {
                format!(
                    "{keep}. New settings beat the defaults but not these: {}.",
                    self.outcome.outdone.as_deref().unwrap_or_default()
                )
            }
            _ if !self.outcome.has_answer() => {
                format!(
                    "No answer: the search ended after {settings}, so the defaults of {library} have not been shown to be best. No setting was written or changed."
                )
            }
            _ if withheld.is_empty() => format!("{keep}: {settings} tried, and none was reliably faster."),
            _ => format!("{keep}: {settings} tried, and the faster ones would harm some programs."),
        }
    }

    fn faults(&self) -> Vec<String> {
        let Outcome { default_failures, .. } = self.outcome;
        let lost = (!self.lost_variables.is_empty()).then(|| {
            format!(
                "Your launcher drops or replaces {} on some ranks, and ranks with different settings can hang. Make it pass them on, and tune again.",
                text::list(&self.lost_variables)
            )
        });
        let broken = default_failures.first().map(|first| {
            let calls = text::count(default_failures.len(), "legal call");
            format!(
                "Even with its defaults, {} fails {calls}, so no setting is blamed for that: {first}.",
                self.tuning.library
            )
        });
        lost.into_iter().chain(broken).collect()
    }

    /// What a user of the file must know. These are its comments too.
    pub fn conditions(&self) -> Vec<String> {
        let Tuning { assumed, library, program, .. } = self.tuning;
        let meanings = text::list(assumed.iter().map(|promise| promise.meaning()));
        let promised = match program {
            None => (!assumed.is_empty()).then(|| format!("It assumes that {meanings}.")),
            Some(name) => Some(format!(
                "It is for `{name}` only, and for runs that make the same kinds of call. It rests on the promises that the recorded run kept: {}.",
                text::list(assumed)
            )),
        };
        let unchecked = (!self.is_checked).then(|| format!("Your own variables were validated only on the measured calls. Other calls to {library} were not checked."));
        let proved = format!("It was measured on {library}; tune again for another version.");
        promised.into_iter().chain(unchecked).chain([proved]).filter(|_| !self.tuning.is_empty()).collect()
    }

    /// For each collective and set of promises, the withheld candidate that gains most.
    fn offers(&self) -> Vec<&Withheld> {
        let key = |each: &Withheld| (each.best.collective, each.harm.needs.clone());
        let alike = grouped(self.outcome.withheld.iter().map(|each| (key(each), each)));
        let best = alike
            .into_values()
            .filter_map(|all| all.into_iter().max_by(|a, b| a.best.gain.total_cmp(&b.best.gain)));
        let mut offers = Vec::from_iter(best);
        offers.sort_by_key(|each| (each.harm.needs.is_empty(), each.harm.needs.len()));
        offers
    }

    fn offer(&self, Withheld { name, best, harm }: &Withheld) -> Vec<String> {
        let seen = format!(
            "Not set: {name} makes {} about {} faster, but {}.",
            best.case(),
            times(best.gain),
            harm.example
        );
        let all = Promises::from_iter(harm.needs.union(&self.tuning.assumed).copied());
        let meanings = text::list(harm.needs.iter().map(|promise| promise.meaning()));
        let remedy = (!harm.needs.is_empty())
            .then(|| format!("To get it, tune with {} if {meanings}.", Promise::flag(&all)));
        [seen].into_iter().chain(remedy).collect()
    }

    fn next(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.outcome.found.is_empty() && self.lost_variables.is_empty() {
            let usage = format!("Use it with: source {}", self.file());
            lines.extend([usage].into_iter().chain(self.conditions().into_iter().rev().skip(1)));
            let logs = self
                .outcome
                .program
                .iter()
                .map(|program| text::list(program.logs.iter().map(|log| log.display())));
            lines.extend(logs.map(|logs| {
                format!("The last digits of sums can change. To compare the results, see {logs}.")
            }));
            let for_site =
                text::list(self.site_files.iter().map(|name| self.folder.join(name).display().to_string()));
            lines.extend(
                (!for_site.is_empty()).then(|| format!("The same for all of a site's users: {for_site}")),
            );
        }
        lines.extend(self.earlier.iter().map(|(copy, is_dropped)| match is_dropped {
            true => format!("The earlier {SETTINGS} was edited, or is for another library or collbench, so none of it is kept. It is now in {}.", copy.display()),
            false => format!("The folder's earlier settings stay wherever these do not hold. Its earlier files are in {}.", copy.display()),
        }));
        let offers = grouped(self.offers().into_iter().map(|each| (each.best.collective, each)));
        lines.extend(offers.values().flat_map(|all| self.offer(all[0])));
        lines.extend(self.outcome.unsettled.iter().chain(&self.notes).cloned());
        let excluded = self.outcome.excluded.len();
        lines.extend((excluded > 0).then(|| {
            format!("{} could not run here, or gave wrong data.", text::count(excluded, "setting"))
        }));
        lines
    }

    fn rows(&self) -> Vec<Row> {
        let Tuning { shared, rules, .. } = &self.outcome.found;
        let mut rows = Vec::new();
        for (collective, all) in grouped(self.changed().map(|each| (each.speed.collective, each))) {
            let is_bare = |each: &&Measured| !rules.iter().any(|rule| is_under(rule, &each.speed));
            let bare = gains(all.iter().copied().filter(is_bare));
            let any = |setting: String, gain| Row {
                collective,
                ranks: "any".to_owned(),
                sizes: "any".to_owned(),
                setting,
                gain,
            };
            rows.extend(bare.map(|gain| any(text::list(shared.iter().map(|each| &each.name)), gain)));
            for rule in rules.iter().filter(|rule| rule.collective == collective) {
                let names = shared.iter().chain([&rule.candidate]).map(|each| &each.name);
                let gain = gains(all.iter().copied().filter(|each| is_under(rule, &each.speed)));
                let mut row = any(text::list(names), gain.unwrap_or_default());
                if rule.is_confined {
                    row.ranks = rank_counts(rule);
                    row.sizes = span(text::size(*rule.bytes.start()), text::size(*rule.bytes.end()));
                }
                rows.push(row);
            }
        }
        // A choice that is not confined is one rule for each rank count.
        rows.dedup_by(|row, last| {
            (row.collective, &row.ranks, &row.sizes) == (last.collective, &last.ranks, &last.sizes)
        });
        rows
    }

    pub fn page(&self) -> Page {
        let (mut page, outcome, rows) = (Page::default(), self.outcome, self.rows());
        page.faults.lines(self.faults());
        page.verdict.lines([self.verdict()]);
        page.next.lines(self.next());
        if !rows.is_empty() {
            let mut grid = Grid::default();
            grid.words("collective", rows.iter().map(|row| row.collective))
                .numbers("ranks", rows.iter().map(|row| &row.ranks))
                .words("sizes", rows.iter().map(|row| &row.sizes))
                .words("setting", rows.iter().map(|row| &row.setting))
                .words("gain", rows.iter().map(|row| &row.gain));
            page.table.grid(grid);

            let (all, mut grid) = (|| outcome.measured.iter(), Grid::default());
            grid.words("collective", all().map(|each| each.speed.collective))
                .numbers("ranks", all().map(|each| each.speed.ranks))
                .numbers("size", all().map(|each| text::size(each.speed.bytes)))
                .times("default", all().map(|each| Some(each.default_us)))
                .times("tuned", all().map(|each| Some(each.tuned_us)))
                .numbers("gain", all().map(|each| times(each.speed.gain)))
                .numbers("interval", all().map(|each| each.interval.map(text::factor).join(" to ")));
            page.details.heading("Every size that was measured with the new settings");
            page.details.grid(grid);
        }
        let hide = |(name, value): &(String, String)| (name.clone(), secrets::hide_value(name, value, 1));
        page.details.section(
            &format!("What {SETTINGS} sets"),
            folder::exports(&self.variables.iter().map(hide).collect()),
        );
        let withheld = outcome.withheld.iter().map(|each| self.offer(each).join(" "));
        page.details.section("Faster, but harmful", withheld);
        page.details.section("Not faster after all", text::distinct(&outcome.rejected));
        page.details.section("Could not run, or gave wrong data", &outcome.excluded);
        page.details.section("Calls that fail with the defaults", &outcome.default_failures);
        page
    }

    /// The comments at the top of `tuning.env`.
    pub fn comments(&self) -> Vec<String> {
        let of_rule = |rule: &Rule| {
            let sizes = span(text::size(*rule.bytes.start()), text::size(*rule.bytes.end()));
            let place = if rule.is_confined {
                format!(" of {sizes} on {} ranks", rank_counts(rule))
            } else {
                String::new()
            };
            format!("{}{place}: {}", rule.collective, rule.candidate.name)
        };
        let title = match self.tuning.is_empty() {
            true => self.verdict(),
            false => folder::TITLE.to_owned(),
        };
        text::distinct(
            [title].into_iter().chain(self.conditions()).chain(self.tuning.rules.iter().map(of_rule)),
        )
    }
}
