//! Which runs repeat each other. Logs state few of their settings, so people put the others in their paths.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::digest::{Case, Point, Run, Sweep};
use crate::io::text;
use crate::model::{Catalogue, grouped, median};
use crate::results::analysis::setup::Aspect;
use crate::results::analysis::verdict::short_name;

static BACKEND: Aspect = Aspect::Observed("backend");
static DEVICE: Aspect = Aspect::Observed("device");
/// More settings than this do not fit into a group's name.
const MOST_NAMED: usize = 3;

pub type Settings<'a> = Vec<(&'a Aspect, &'a str)>;

/// Runs with the same settings, and the same parts of their paths where those stand for settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Group<'a> {
    pub settings: Settings<'a>,
    pub place: Vec<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub run: &'a Run,
    pub sweep: &'a Sweep,
}

/// The sweeps of one case in one group, on the same numbers of ranks and of hosts.
pub struct Cell<'a> {
    pub case: &'a Case,
    /// The collective, with whatever tells this case from its others.
    pub case_name: String,
    pub group: Group<'a>,
    /// It is empty if the case has no other group.
    pub group_name: String,
    pub ranks: usize,
    /// 0 if they are not known.
    pub hosts: usize,
    pub members: Vec<Member<'a>>,
    pub curve: Vec<Point>,
}

impl Cell<'_> {
    /// As in `all_reduce on 16 ranks`.
    pub fn shape(&self) -> String {
        match self.ranks {
            0 => self.case_name.clone(),
            ranks => format!("{} on {}", self.case_name, text::count(ranks, "rank")),
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.members.iter().map(|member| member.run)
    }

    pub fn largest(&self) -> u64 {
        self.curve.last().map_or(0, |point| point.bytes)
    }

    /// The size and the bus bandwidth of its best point, up to about this size.
    pub fn peak(&self, most_bytes: u64) -> Option<(u64, f64)> {
        peak(&self.curve, most_bytes)
    }
}

/// Sizes are rounded to the ranks, so they may lie a little above the bound.
pub fn peak(points: &[Point], most_bytes: u64) -> Option<(u64, f64)> {
    let within = points.iter().filter(|point| point.bytes <= most_bytes.saturating_add(most_bytes / 64));
    within.filter_map(|point| Some((point.bytes, point.busbw?))).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The median sweep.
pub fn curve(members: &[Member]) -> Vec<Point> {
    let mut sizes =
        grouped(members.iter().flat_map(|each| &each.sweep.points).map(|point| (point.bytes, point)));
    sizes.sort_unstable_keys();
    let point = |(bytes, points): (u64, Vec<&Point>)| {
        let us = median(points.iter().map(|point| point.us))?;
        let busbw = points[0].busbw.map(|busbw| busbw * (points[0].us / us));
        let is_sure = points.len() > 2 || points.iter().all(|point| point.is_sure);
        Some(Point { bytes, us, busbw, is_sure })
    };
    sizes.into_iter().filter_map(point).collect()
}

/// As in `NCCL_ALGO=Ring`.
pub fn describe(aspect: &Aspect, value: Option<&str>) -> String {
    match (aspect, value) {
        (_, None) => format!("no {}", aspect.name()),
        (Aspect::Variable(_) | Aspect::Flag(_) | Aspect::Varied(_), Some(value)) => {
            format!("{}={value}", aspect.name())
        }
        (_, Some(value)) => value.to_owned(),
    }
}

/// For each group, its values of the settings in which they differ. What a log does not show is left out.
pub fn differences(groups: &[&Group]) -> Vec<Vec<String>> {
    let values = grouped(groups.iter().flat_map(|group| group.settings.iter().copied()));
    let differs = |(_, own): &(&&Aspect, &Vec<&str>)| own.len() < groups.len() || !own.iter().all_equal();
    let differing = BTreeSet::from_iter(values.iter().filter(differs).map(|(aspect, _)| *aspect));
    let own = |group: &&Group| {
        let settings = group.settings.iter().filter(|(aspect, _)| differing.contains(aspect));
        settings.map(|(aspect, value)| describe(aspect, Some(value))).collect()
    };
    groups.iter().map(own).collect()
}

pub fn of(runs: &[Run]) -> Vec<Cell<'_>> {
    let variables = differing_variables(runs);
    let members = runs.iter().flat_map(|run| run.sweeps.iter().map(move |sweep| Member { run, sweep }));
    let cases = grouped(members.map(|member| (&member.sweep.case, member)));
    let (names, mut cells) = (case_names(&Vec::from_iter(cases.keys().copied())), Vec::new());
    for ((case, members), case_name) in cases.into_iter().zip(names) {
        let settings = Vec::from_iter(members.iter().map(|member| settings(member, &variables)));
        let (places, mut groups) = (places(&members, &settings), Catalogue::default());
        let keys = settings
            .into_iter()
            .zip(places)
            .map(|(settings, place)| groups.number(Group { settings, place }));
        let alike = grouped(keys.zip(members).map(|(group, m)| ((group, m.run.ranks, m.run.hosts.len()), m)));
        let folders = HashMap::from_iter(alike.iter().rev().map(|(key, own)| (key.0, own[0].run.folder())));
        let names = group_names(&groups.items, &folders);
        cells.extend(alike.into_iter().map(|((group, ranks, hosts), members)| Cell {
            case,
            case_name: case_name.clone(),
            group: groups.items[group].clone(),
            group_name: names[group].clone(),
            ranks,
            hosts,
            curve: curve(&members),
            members,
        }));
    }
    cells
}

/// Launchers set some variables from the number of ranks, and those must not cut a scaling study into pieces.
fn differing_variables(runs: &[Run]) -> HashSet<&Aspect> {
    let mut differing = HashSet::new();
    for runs in grouped(runs.iter().map(|run| (run.ranks, run))).into_values() {
        let values = grouped(runs.iter().flat_map(|run| &run.setup)).into_iter();
        differing.extend(
            values.filter(|(_, own)| own.len() < runs.len() || !own.iter().all_equal()).map(|(key, _)| key),
        );
    }
    differing
}

fn settings<'a>(&Member { run, sweep }: &Member<'a>, variables: &HashSet<&Aspect>) -> Settings<'a> {
    let counts = |aspect: &Aspect| !matches!(aspect, Aspect::Variable(_)) || variables.contains(aspect);
    let stated =
        run.setup.iter().filter(|(aspect, _)| counts(aspect)).map(|(aspect, value)| (aspect, &value[..]));
    let device = sweep.device.map(|device| (&DEVICE, device.name()));
    [(&BACKEND, &sweep.backend[..])].into_iter().chain(stated).chain(device).collect()
}

/// For each sweep of a case, the parts of its path that stand for settings.
fn places<'a>(members: &[Member<'a>], settings: &[Settings]) -> Vec<Vec<&'a str>> {
    let runs = || members.iter().map(|member| member.run);
    let has_many_hosts = !runs().map(Run::host_set).all_equal();
    let names_a_host = |run: &Run, part: &str| {
        has_many_hosts
            && run.hosts.iter().take(2).any(|host| part.contains(short_name(host)) || host.contains(part))
    };
    // Among several numbers of ranks, a name that goes with only one is that of a job, unless its siblings' do not.
    let is_study = !runs().map(|run| run.ranks).all_equal();
    let ranks = grouped(runs().flat_map(|run| run.name.split('/').map(|part| (part, run.ranks))));
    let recurring = HashSet::<_>::from_iter(
        ranks.iter().filter(|(_, all)| !all.iter().all_equal()).map(|(part, _)| *part),
    );
    let above_settings = runs().flat_map(folders).filter(|(_, folder)| recurring.contains(folder));
    let above_settings = HashSet::<_>::from_iter(above_settings.map(|(parent, _)| parent));
    // The names of repeats differ only in their digits, and logs that state what differs need no names.
    let key = |at: usize| (members[at].run.folder(), members[at].run.ranks, &settings[at]);
    let neighbours = grouped(runs().enumerate().map(|(at, run)| (key(at), run)));
    let counted =
        neighbours.into_iter().map(|(key, all)| (key, (all.len(), all.into_iter().flat_map(words).counts())));
    let counted = HashMap::<_, _>::from_iter(counted);
    let place = |(at, run): (usize, &'a Run)| {
        let is_setting = |(parent, _): &(&str, &str)| !is_study || above_settings.contains(parent);
        let mut place = Vec::from_iter(
            folders(run).filter(|each| is_setting(each) || recurring.contains(each.1)).map(|each| each.1),
        );
        let (all, counts) = &counted[&key(at)];
        match recurring.contains(run.file_name()) {
            true => place.extend(parts(run).filter(|part| !part.bytes().all(|byte| byte.is_ascii_digit()))),
            false => place.extend(words(run).filter(|word| counts[word] < *all)),
        }
        place.retain(|part| !names_a_host(run, part));
        place
    };
    runs().enumerate().map(place).collect()
}

/// Each folder of its name, after the path that leads there.
fn folders(run: &Run) -> impl Iterator<Item = (&str, &str)> {
    let ends = run.name.match_indices('/').map(|(at, _)| &run.name[..at]);
    ends.map(|path| path.rsplit_once('/').unwrap_or(("", path)))
}

/// Those of its file's name, without the ending.
fn parts(run: &Run) -> impl Iterator<Item = &str> {
    const ENDINGS: &[&str] = &["log", "out", "txt", "dat", "json", "gz"];
    run.file_name().split(|c: char| !c.is_alphanumeric()).filter(|part| !ENDINGS.contains(part))
}

/// Numbers and single letters count repeats.
fn words(run: &Run) -> impl Iterator<Item = &str> {
    parts(run).filter(|word| word.len() > 1 && !word.contains(|c: char| c.is_ascii_digit())).unique()
}

/// A group is named by its place, and by as few settings as tell it from the others in that place.
fn group_names(groups: &[Group], folders: &HashMap<usize, &str>) -> Vec<String> {
    let parts = groups.iter().flat_map(|group| group.place.iter().unique()).counts();
    let (mut names, among_all) = (vec![String::new(); groups.len()], differences(&Vec::from_iter(groups)));
    let places = grouped(groups.iter().enumerate().map(|(at, group)| (&group.place, at)));
    for (place, members) in places.into_iter().filter(|_| groups.len() > 1) {
        let place = place.iter().filter(|part| parts[part] < groups.len()).join("/");
        let settings = differences(&Vec::from_iter(members.iter().map(|&at| &groups[at])));
        let is_enough = |&count: &usize| settings.iter().map(|own| &own[..count.min(own.len())]).all_unique();
        let count = (1..MOST_NAMED).find(is_enough).unwrap_or(MOST_NAMED);
        for (&at, settings) in members.iter().zip(&settings) {
            let name = [&place]
                .into_iter()
                .chain(settings.iter().take(count))
                .filter(|word| !word.is_empty())
                .join(", ");
            let others = [folders[&at], among_all[at].first().map_or("", String::as_str)];
            let mut choices =
                [&name[..]].into_iter().chain(others.into_iter().filter(|_| members.len() == 1));
            names[at] = choices.find(|name| !name.is_empty()).unwrap_or("the default").to_owned();
        }
    }
    names
}

fn case_names(cases: &[&Case]) -> Vec<String> {
    let subjects = cases.iter().map(|case| &case.subject).counts();
    let fields =
        cases.iter().flat_map(|case| case.fields.iter().map(|field| (&case.subject, field))).counts();
    let name = |case: &&Case| {
        let own =
            case.fields.iter().filter(|field| fields[&(&case.subject, *field)] < subjects[&case.subject]);
        match own.map(|(_, value)| value).join(", ") {
            own if own.is_empty() => case.subject.to_string(),
            own => format!("{} ({own})", case.subject),
        }
    };
    cases.iter().map(name).collect()
}
