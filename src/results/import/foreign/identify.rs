//! Settles a run's collective and number of ranks from what its file says, its name and the flags.

use super::limit::MOST_RANKS;
use super::run::{Identity, Run, groups, overruled};
use crate::model::Collective;
use crate::results::import::Hints;

pub enum Refusal {
    /// A flag must supply something.
    Unstated(String),
    /// The file contradicts a flag.
    Misfit(String),
}

/// What the file states wins. Then come its name and the flags, if the rows fit them, and last what
/// the rows alone show.
pub fn identify(run: &Run, hints: &Hints, file_name: &str) -> Result<Identity, Refusal> {
    let with = |collective, note: Option<String>| {
        let (world_size, warning) = world_size(run, collective, hints.world_size.map(|size| size as usize))?;
        Ok(Identity { collective, world_size, warnings: note.into_iter().chain(warning).collect() })
    };
    if let Some(stated) = run.collective {
        return with(stated, overruled("--collective", Some(stated), hints.collective));
    }
    let candidates = run.clues.candidates();
    let unnamed = "the file does not name its collective";
    if let Some(named) = collective_in(file_name).filter(|named| candidates.contains(named)) {
        let note = match hints.collective {
            Some(flag) if flag == named => None,
            Some(flag) => {
                Some(format!("--collective {flag} was not used, because the file's name says {named}"))
            }
            None => Some(format!("{unnamed}, so {named} was taken from the file's name")),
        };
        if let found @ (Ok(_) | Err(Refusal::Unstated(_))) = with(named, note) {
            return found;
        }
    }
    let fitting = Vec::from_iter(candidates.iter().map(|each| each.name())).join(" or ");
    match (hints.collective, &candidates[..]) {
        (Some(Collective::Stream), _) => {
            Err(Refusal::Misfit("it is no windowed test; check --collective".into()))
        }
        (Some(flag), _) => match run.clues.against(flag) {
            None => with(flag, None),
            Some(reason) if candidates.is_empty() => {
                Err(Refusal::Misfit(format!("it cannot be {flag}: {reason}")))
            }
            Some(reason) => Err(Refusal::Misfit(format!(
                "it cannot be {flag}: {reason}. Its columns fit {fitting}; check --collective"
            ))),
        },
        (None, &[only]) => with(only, Some(format!("{unnamed}, and its columns fit only {only}"))),
        (None, _) => {
            let lacks_ranks = run.world_size.is_none() && hints.world_size.is_none();
            let (what, flags) = match lacks_ranks && run.clues.shares.is_none_or(|shares| shares < 2) {
                true => ("its collective or its number of ranks", "--collective NAME --world-size N"),
                false => ("which collective it measured", "--collective NAME"),
            };
            let choice =
                if (1..4).contains(&candidates.len()) { format!(" ({fitting})") } else { String::new() };
            Err(Refusal::Unstated(format!("the file does not say {what}{choice}; add {flags}")))
        }
    }
}

fn world_size(
    run: &Run,
    collective: Collective,
    flag: Option<usize>,
) -> Result<(usize, Option<String>), Refusal> {
    let settled = |size, source: &str| {
        let note = match flag {
            Some(flag) if flag == size => None,
            Some(flag) => Some(format!("--world-size {flag} was not used, because {source} {size}")),
            None => Some(format!("the file has no full list of ranks, and {source} {size}")),
        };
        Ok((size, note))
    };
    let stated_doubt = run.world_size.map(|size| (size, misfit(run, collective, size)));
    let flag_doubt = flag.map(|size| (size, misfit(run, collective, size)));
    // A list of ranks may have been cut short, but nothing adds to one.
    let exceeds_list = |size: &usize| run.clues.tell_ranks && run.world_size < Some(*size);
    match (&stated_doubt, &flag_doubt) {
        (Some((0, _)), _) => return Err(Refusal::Misfit("the file says that it ran on 0 ranks".into())),
        (Some((size, None)), None) if run.is_list_cut && inferred_ranks(run, collective).is_none() => {
            return Ok((*size, Some(format!("the list of ranks may be cut short; {size} is its length"))));
        }
        (Some(_), Some((size, None))) if run.is_list_cut => return Ok((*size, None)),
        (Some((size, None)), _) => return Ok((*size, overruled("--world-size", Some(*size), flag))),
        (None, Some((size, None))) => return Ok((*size, None)),
        (Some((listed, _)), Some((size, None))) if exceeds_list(size) => {
            return Ok((
                *size,
                Some(format!("the file lists only {listed} ranks, and its figures fit {size}")),
            ));
        }
        _ => {}
    }
    if let Some(size) = inferred_ranks(run, collective).filter(exceeds_list) {
        return settled(size, "its figures give");
    }
    match (stated_doubt, flag_doubt) {
        // The file contradicts itself, which no flag can mend. The conversion warns of it.
        (Some((size, _)), _) if run.collective.is_some() => {
            Ok((size, overruled("--world-size", Some(size), flag)))
        }
        (Some((_, Some(doubt))), _) | (_, Some((_, Some(doubt)))) => {
            Err(Refusal::Misfit(format!("{doubt}; check --collective and --world-size")))
        }
        _ => Err(Refusal::Unstated(
            "the file does not say how many ranks it ran on; add --world-size N".into(),
        )),
    }
}

/// Why most of the run's figures cannot be of this collective on this many ranks.
fn misfit(run: &Run, collective: Collective, world_size: usize) -> Option<String> {
    let (_, ranks) = groups(&run.group_of_rank, world_size);
    if !run.clues.allow(world_size) {
        return Some(format!("its heading and its list of ranks do not fit {world_size} ranks"));
    }
    if let Some(shares) = shares(run, collective).filter(|&shares| shares != ranks) {
        return Some(format!(
            "its sizes are of {shares} shares, which does not fit {collective} on {ranks} ranks"
        ));
    }
    run.busbw_misfits(collective, ranks).filter(|(is_most, _)| *is_most).map(|(_, doubt)| doubt)
}

fn shares(run: &Run, collective: Collective) -> Option<usize> {
    run.clues.shares.filter(|_| collective.divides_size() && collective != Collective::AllToAllV)
}

/// The only number of ranks that gives the printed sizes and bandwidths.
fn inferred_ranks(run: &Run, collective: Collective) -> Option<usize> {
    /// Beyond this, the bus factors of neighbouring sizes are too close for printed figures to tell.
    const MOST_TOLD_APART: usize = 4096;
    if let Some(shares) = shares(run, collective) {
        return Some(shares).filter(|&shares| shares <= MOST_RANKS && run.clues.allow(shares));
    }
    let (mut least, mut most) = (0.0, f64::INFINITY);
    for (algbw, busbw) in run.rows.iter().filter_map(|row| row.telling_bandwidths()) {
        least = f64::max(least, busbw.start() / algbw.end());
        most = f64::min(most, busbw.end() / algbw.start());
    }
    let fits = |size| (least..=most).contains(&collective.bus_factor(size));
    if fits(MOST_TOLD_APART) {
        return None;
    }
    let mut sizes = (2..MOST_TOLD_APART).filter(|&size| fits(size) && run.clues.allow(size));
    sizes.next().filter(|_| sizes.next().is_none())
}

/// The collective in a name such as `node3-all_gather_perf.log`, if there is exactly one.
pub fn collective_in(file_name: &str) -> Option<Collective> {
    let words: Vec<_> =
        file_name.split(|c: char| !c.is_ascii_alphabetic()).filter(|w| !w.is_empty()).collect();
    let named = |words: &[&str]| {
        let joined = words.concat().to_ascii_lowercase();
        let spelled_out =
            Collective::USUAL.iter().copied().find(|each| each.name().replace('_', "") == joined);
        spelled_out.or((joined == "bcast").then_some(Collective::Broadcast))
    };
    let (mut found, mut rest) = (None, &words[..]);
    while !rest.is_empty() {
        let longest =
            (1..=rest.len().min(3)).rev().find_map(|length| Some((length, named(&rest[..length])?)));
        if let Some((_, collective)) = longest
            && found.replace(collective).is_some_and(|earlier| earlier != collective)
        {
            return None;
        }
        rest = &rest[longest.map_or(1, |(length, _)| length)..];
    }
    found
}

#[test]
fn a_file_name_gives_its_one_collective() {
    let names =
        ["n3-all_gather_perf.log", "ReduceScatter8.txt", "reduce.log", "alltoall_vs_gather", "streams.log"];
    let expected = [Some("all_gather"), Some("reduce_scatter"), Some("reduce"), None, None];
    assert_eq!(names.map(|name| collective_in(name).map(Collective::name)), expected);
}
