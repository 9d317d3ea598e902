//! The sentences that a comparison opens with.

use super::{case, facets_without, peaks, remarks, scaling};
use crate::io::text;
use crate::model::{KeyField, Like, grouped};
use crate::results::analysis::compare::{
    CLOSE, Comparison, Gap, Reference, Row, Scaling, Standing, kept_apart,
};
use crate::results::render::facets::Facets;
use crate::results::render::faults::{Launches, few};

/// Sentences of one kind stop at this many.
const MOST_LINES: usize = 3;

pub struct Answer {
    pub faults: Vec<String>,
    pub verdict: Vec<String>,
    pub next: Vec<String>,
}

impl Answer {
    pub fn new(comparison: &Comparison, standings: &[Standing], scalings: &[Scaling]) -> Self {
        let launches = Launches::new(&comparison.reports);
        let faults = launches.faults(remarks::slow_hosts(comparison, &launches));
        let mut answer = Self { faults, verdict: Vec::new(), next: Vec::new() };
        match (standings, &comparison.columns[..]) {
            (_, []) => answer.verdict.push("There are no results to compare.".to_owned()),
            (_, [_]) => answer.describe_only_column(comparison),
            ([], _) if scalings.is_empty() => answer.explain_no_contest(comparison),
            ([], _) => {}
            ([leader, rivals @ ..], _) => {
                answer.verdict.extend(stragglers(comparison, standings));
                answer.rank(comparison, leader, rivals)
            }
        }
        answer.verdict.extend(scaling::sentences(comparison, scalings).into_iter().take(MOST_LINES));
        answer.next.extend(scaling::advice(comparison, scalings));
        answer
    }

    fn describe_only_column(&mut self, comparison: &Comparison) {
        let column = &comparison.columns[0];
        let library = column.library.as_ref().filter(|library| !column.name.contains(&library.name));
        let library = text::optional(library.map(|library| format!(" ({library})")));
        let peak = |row: &Row| {
            let share = match (&comparison.reference, row.cells[&0].percent) {
                (Some(link @ Reference::LinkGbPerS(_)), Some(percent)) => {
                    format!(", {percent:.0}% of {}", link.name())
                }
                _ => String::new(),
            };
            let (collective, size) = (&row.example.collective, text::size(row.example.bytes));
            let (ranks, rate) =
                (text::count(row.world_size, "rank"), text::figure(row.cells[&0].busbw_gb_per_s?));
            Some(format!("{collective} on {ranks} peaks at {rate} GB/s of bus bandwidth{share}, at {size}."))
        };
        self.verdict.extend(peaks(comparison).first().copied().and_then(peak));
        let launches = text::count(column.launches.len(), "launch");
        self.verdict.push(format!("Only {}{library} has results, from {launches}.", column.name));
    }

    fn explain_no_contest(&mut self, comparison: &Comparison) {
        let Some(apart) = kept_apart(comparison).into_iter().rev().max_by_key(|apart| apart.cases) else {
            let why = "Nothing was compared: no two columns measured the same collective at the same size.";
            return self.verdict.push(why.to_owned());
        };
        let entries =
            apart.example.map(|row| comparison.rows[row].cells.values().next().map(|cell| cell.entries[0]));
        let entries = || entries.iter().flatten();
        let tool = entries()
            .find_map(|entry| entry.report.source.as_ref()?.tool.to_lowercase().parse::<Like>().ok());
        let is_ours = entries().any(|entry| entry.report.source.is_none() && entry.result.like.is_none());
        let of_method = [KeyField::Placement, KeyField::Buffers, KeyField::Timing, KeyField::Statistic];
        let [a, b] = remarks::sides(comparison, &apart);
        self.verdict.push(match tool.filter(|_| is_ours && apart.fields.iter().any(|field| of_method.contains(field))) {
            Some(tool) => format!("Nothing was compared: {a} and {b} were timed differently. Measure again with --like {tool}."),
            None => format!("Nothing was compared: {}.", remarks::why_apart(comparison, &apart)),
        });
    }

    fn rank(&mut self, comparison: &Comparison, leader: &Standing, rivals: &[Standing]) {
        let name = |column: usize| comparison.columns[column].name.clone();
        let (first, is_sound) =
            (leader.column, |column: &usize| !comparison.columns[*column].has_wrong_data());
        let sound = Vec::from_iter(rivals.iter().map(|rival| rival.column).filter(is_sound));
        let gaps = comparison.gaps(sound.iter().map(|&rival| [rival, first]));
        let with = |wanted: Gap| {
            Vec::from_iter(
                gaps.iter().filter(|each| each.2 == wanted).map(|(pair, ratio, _)| (pair[0], ratio.value)),
            )
        };
        let (beaten, tied, open) = (with(Gap::Clear), with(Gap::Tie), with(Gap::Undecided));
        let names = |rivals: &[(usize, f64)]| few(rivals.iter().map(|&(column, _)| name(column)));
        let wins = |column: usize, rival: usize| {
            Vec::from_iter(comparison.rows.iter().filter(|row| row.beats(column, rival)))
        };
        let trades_wins =
            |&&(rival, _): &&(usize, f64)| !wins(rival, first).is_empty() && !wins(first, rival).is_empty();
        // A rival with only some of the cases can be ahead in those, and still rank lower.
        let ahead = beaten.iter().filter(|&&(_, factor)| factor < 1.0);
        let traders = Vec::from_iter(tied.iter().chain(&open).filter(trades_wins).chain(ahead).copied());
        let best = name(first);
        let mut headline = match (&beaten[..], &tied[..], &open[..]) {
            _ if !is_sound(&first) => {
                return self.verdict.push(
                    "Every column comes from launches with wrong data, so none is a choice.".to_owned(),
                );
            }
            ([], [], []) => {
                return self
                    .verdict
                    .push(format!("{best} had no wrong data, unlike every column that it was set against."));
            }
            _ if !traders.is_empty() => format!(
                "It depends on the case: {best} loses least, but is not clearly ahead of {}.",
                names(&traders)
            ),
            (_, _, [_, ..]) => format!("Undecided: {}.", undecided(comparison, first, &open)),
            (_, [_, ..], _) => {
                format!(
                    "{best} ties with {} overall, to within {}.",
                    names(&tied),
                    text::percent(CLOSE - 1.0)
                )
            }
            ([(second, factor), ..], ..) => {
                format!(
                    "{best} is fastest; {} typically takes {}× as long.",
                    name(*second),
                    text::factor(*factor)
                )
            }
        };
        if !beaten.is_empty() && beaten.len() < gaps.len() && beaten.iter().all(|rival| rival.1 > 1.0) {
            headline +=
                &format!(" {} {} slower.", names(&beaten), if beaten.len() > 1 { "are" } else { "is" });
        }
        let is_ranked = |row: &&Row| {
            row.is_contested()
                && (row.cells.contains_key(&first)
                    || gaps.iter().any(|(pair, ..)| row.cells.contains_key(&pair[0])))
        };
        let cases = comparison.rows.iter().filter(is_ranked).count();
        if cases > 1 && open.is_empty() {
            headline +=
                &format!(" {best} is fastest or tied in {} of {cases} cases.", leader.fastest_or_tied);
        }
        if comparison.rows.iter().any(|row| row.is_per_token) {
            headline = format!("By communication for each token: {headline}");
        }
        self.verdict.push(headline);
        if gaps.len() < sound.len() {
            let others = text::count(sound.len() - gaps.len(), "other column");
            self.verdict.push(format!("That leaves out {others} with no case in common with {best}."));
        }

        let mut exceptions = Vec::from_iter(sound.iter().map(|&rival| (rival, wins(rival, first))));
        exceptions.retain(|(_, rows)| !rows.is_empty());
        if !exceptions.is_empty() {
            self.next.push(format!("Choose {best}, with these exceptions:"));
        }
        for (rival, rows) in exceptions.iter().take(MOST_LINES) {
            let gain = rows.iter().filter_map(|row| row.loss(first)).fold(1.0, f64::max);
            let up_to = if rows.len() > 1 { "up to " } else { "" };
            self.next.push(format!(
                "{} for {} ({up_to}{}× faster)",
                name(*rival),
                in_words(comparison, rows),
                text::factor(gain)
            ));
        }
        self.next.extend(
            (exceptions.len() > MOST_LINES).then(|| format!("and {} more", exceptions.len() - MOST_LINES)),
        );
        let library = sound.iter().find(|&&rival| !comparison.columns[rival].is_reference);
        if let Some(&library) = library.filter(|_| comparison.columns[first].is_reference) {
            self.next.push(format!(
                "{best} only shows what the hardware allows. The library that loses least is {}.",
                name(library)
            ));
        } else if exceptions.is_empty() && open.is_empty() {
            let tied =
                Vec::from_iter(tied.iter().copied().filter(|&(rival, _)| wins(first, rival).is_empty()));
            self.next.push(format!(
                "Choose {best}{}.",
                if tied.is_empty() { String::new() } else { format!(" or {}", names(&tied)) }
            ));
        }
        if !open.is_empty() && traders.is_empty() {
            let is_ours = comparison.columns[first].launches[0].1.source.is_none();
            self.next.push(match is_ours {
                true => "To settle it, measure with --repeat auto.".to_owned(),
                false => "To settle it, give each a folder with the logs of more launches.".to_owned(),
            });
        }
    }
}

/// Among many columns that are mostly alike, such as logs of pairs of hosts, the slow few are the news.
fn stragglers(comparison: &Comparison, standings: &[Standing]) -> Option<String> {
    const MANY: usize = 9;
    const FAR_BEHIND: f64 = 1.5;
    let mut slow = Vec::from_iter(standings.iter().filter(|each| each.typical_loss >= FAR_BEHIND));
    slow.sort_by(|a, b| b.typical_loss.total_cmp(&a.typical_loss));
    let worst = slow.first().filter(|_| standings.len() >= MANY && 3 * slow.len() <= standings.len())?;
    Some(format!(
        "SLOW: {} of {} columns took {FAR_BEHIND}× to {}× as long as the fastest: {}.",
        slow.len(),
        standings.len(),
        text::factor(worst.typical_loss),
        few(slow.iter().map(|each| comparison.columns[each.column].name.clone())),
    ))
}

/// `rivals` have their time over the leader's.
fn undecided(comparison: &Comparison, leader: usize, rivals: &[(usize, f64)]) -> String {
    let columns = || rivals.iter().map(|&(column, _)| &comparison.columns[column]);
    let factors =
        [f64::min, f64::max].map(|pick| rivals.iter().map(|rival| rival.1).reduce(pick).unwrap_or(1.0));
    let launches = columns().chain([&comparison.columns[leader]]).map(|column| column.launches.len()).min();
    format!(
        "{} took {} as long as {}, which {} cannot tell from noise",
        few(columns().map(|column| column.name.clone())),
        text::distinct(factors.map(|factor| text::factor(factor) + "×")).join(" to "),
        comparison.columns[leader].name,
        text::count(launches.unwrap_or(0), "launch"),
    )
}

/// As in `all_reduce at 8 B to 1 KiB and 64 KiB`. A placement is named only if the other is not among the rows.
fn in_words(comparison: &Comparison, rows: &[&Row]) -> String {
    let facets: Facets = facets_without(comparison, &[KeyField::Placement]);
    let sweeps = grouped(comparison.rows.iter().map(|row| (facets.sweep_name(case(row)), row)));
    let describe = |(name, rows): (String, Vec<&&Row>)| {
        let all = &sweeps[&name];
        let mut sizes = text::distinct(all.iter().map(|row| row.example.bytes));
        sizes.sort_unstable();
        let is_chosen = |bytes: &u64| rows.iter().any(|row| row.example.bytes == *bytes);
        let stretches =
            sizes.chunk_by(|a, b| is_chosen(a) == is_chosen(b)).filter(|sizes| is_chosen(&sizes[0]));
        let span = |sizes: &[u64]| {
            text::distinct([sizes[0], sizes[sizes.len() - 1]].map(|bytes| facets.size(bytes))).join(" to ")
        };
        let placement = match text::distinct(rows.iter().map(|row| row.example.placement))[..] {
            [Some(only)] if all.iter().any(|row| row.example.placement != Some(only)) => {
                format!(", placement {only}")
            }
            _ => String::new(),
        };
        format!("{name}{placement} at {}", text::list(stretches.map(span)))
    };
    few(grouped(rows.iter().map(|row| (facets.sweep_name(case(row)), row))).into_iter().map(describe))
}
