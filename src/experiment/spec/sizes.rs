//! The sizes that the settings ask of a collective.

use super::file::NamedSizes;
use super::sweep::SweepSettings;
use super::values::List;
use crate::model::{Case, Collective, Error, Result, Size, parse_bytes};

const MOST_SWEEP_SIZES: usize = 10_000;
/// For a collective with no size named `small`, when no size is asked for.
const UNNAMED_DEFAULT_BYTES: u64 = 1 << 20;

pub fn sizes(collective: Collective, settings: &SweepSettings, named: &NamedSizes) -> Result<Vec<Size>> {
    let presets = collective.presets().iter().map(|&(name, bytes)| (name, bytes));
    let configured =
        named.get(&collective).into_iter().flatten().map(|(name, &bytes)| (name.as_str(), bytes));
    let known: Vec<Size> =
        presets.chain(configured).map(|(name, bytes)| Size { name: name.to_owned(), bytes }).collect();
    let of_bytes =
        |bytes| known.iter().find(|size| size.bytes == bytes).cloned().unwrap_or(Size::of(collective, bytes));
    let of_name = |name: &str| known.iter().find(|size| size.name.eq_ignore_ascii_case(name)).cloned();
    let unknown = |name: &str| {
        let names: Vec<_> = known.iter().map(|size| size.name.as_str()).collect();
        let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        Error::usage(format!(
            "{collective} has no size named {name:?} (its names: {names}); give bytes such as 64K, \
             or define the name under [sizes.{collective}] in a config"
        ))
    };
    // These take no size, but a malformed number is still refused.
    let is_sizeless =
        !collective.has_data() || (collective == Collective::AllToAllV && settings.splits.is_some());
    let resolve = |text: &String| match text.starts_with(|c: char| c.is_alphabetic()) {
        true if is_sizeless => Ok(of_bytes(0)),
        true => of_name(text).ok_or_else(|| unknown(text)),
        false => parse_bytes(text).map(of_bytes).map_err(Error::usage),
    };
    let sizes = match &settings.size {
        Some(List::All) if known.is_empty() && !is_sizeless => return Err(unknown("all")),
        Some(List::All) => known.clone(),
        Some(List::Of(texts)) => texts.iter().map(resolve).collect::<Result<_>>()?,
        None if settings.is_range() => sweep(settings, 1)?.into_iter().map(of_bytes).collect(),
        None => vec![of_name("small").unwrap_or_else(|| of_bytes(UNNAMED_DEFAULT_BYTES))],
    };
    Ok(if is_sizeless { vec![of_bytes(0)] } else { sizes })
}

/// PARAM moves the start of a sweep up to one element, or one for each rank, and so all its later sizes.
/// `None` where that changes nothing.
pub fn raised_as_in_param(settings: &SweepSettings, case: &Case) -> Result<Option<Vec<Size>>> {
    use Collective::*;
    let shares = match case.collective {
        AllToAll | AllToAllV | AllGather | Gather => case.ranks,
        AllReduce | Reduce => 1,
        _ => return Ok(None),
    };
    let least = (shares * case.dtype.size()) as u64;
    if settings.size.is_some()
        || settings.splits.is_some()
        || settings.begin() >= least
        || settings.end < Some(least)
    {
        return Ok(None);
    }
    Ok(Some(sweep(settings, least)?.into_iter().map(|bytes| Size::of(case.collective, bytes)).collect()))
}

fn sweep(settings: &SweepSettings, least: u64) -> Result<Vec<u64>> {
    let Some(end) = settings.end.or(settings.begin) else {
        return Err(Error::usage("a sweep needs its ends, as in -b 8 -e 1M"));
    };
    // As in PARAM, a sweep from 0 starts at the smallest size there is.
    let begin = settings.begin.unwrap_or(end.min(settings.begin())).max(least);
    if end == 0 {
        return Err(Error::usage("a sweep from 0 needs an end above 0, as in -b 0 -e 1M"));
    }
    if begin > end {
        return Err(Error::usage(format!(
            "the sweep begins at {begin} bytes, after its end at {end}; swap -b and -e"
        )));
    }
    let next = |&size: &u64| match settings.step {
        Some(step @ 1..) => size.checked_add(step),
        _ => size.checked_mul(settings.factor()),
    };
    let sizes: Vec<u64> = std::iter::successors(Some(begin), next)
        .take_while(|&size| size <= end)
        .take(MOST_SWEEP_SIZES + 1)
        .collect();
    if sizes.len() > MOST_SWEEP_SIZES {
        return Err(Error::usage(format!(
            "the sweep has over {MOST_SWEEP_SIZES} sizes; use a larger --step"
        )));
    }
    Ok(sizes)
}
