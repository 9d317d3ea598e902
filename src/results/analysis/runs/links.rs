//! The best bandwidth as a share of what the links allow.

use super::cells::{Cell, peak};
use super::digest::files;
use crate::io::text::{self, figure};
use crate::model::{Collective, DeviceKind, Finding, FindingKind, KeyField, Severity};

/// The same as `diagnose` asks of a host.
const LEAST_SHARE: f64 = 0.75;
/// Any link is full at this size.
const FULL_BYTES: u64 = 1 << 30;
/// So is one whose bandwidth grew by less than this factor from a size at most half as large.
const FLAT: f64 = 1.1;

pub struct Share {
    pub sentence: String,
    /// Set if it is low.
    pub finding: Option<Finding>,
}

/// The rate that was given, or else the one that all the cell's logs state.
fn rate(cell: &Cell, given: Option<f64>) -> Option<f64> {
    let stated =
        || cell.runs().map(|run| run.link_gb_per_s).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min);
    given.or_else(stated)
}

/// What one host sends at the cell's peak. Where the hosts are not known, each rank is taken to have its own.
fn sent(cell: &Cell) -> Option<f64> {
    use Collective::*;
    let (_, busbw) = cell.peak(u64::MAX)?;
    let (ranks, local) =
        (cell.ranks as f64, if cell.hosts > 1 { cell.ranks as f64 / cell.hosts as f64 } else { 1.0 });
    let is_whole = cell.ranks > 1 && cell.case.fields.iter().all(|(field, _)| *field != KeyField::Group);
    match cell.case.subject.collective().filter(|_| is_whole)? {
        // Every rank sends to every rank of the other hosts, where a ring leaves a host once.
        AllToAll | AllToAllV => Some(busbw * local * (ranks - local) / (ranks - 1.0)),
        AllReduce | AllGather | ReduceScatter | Broadcast | Reduce | Gather | Scatter | SendRecv => {
            Some(busbw)
        }
        PingPong | Stream if cell.ranks == 2 => Some(busbw),
        PingPong | Stream | Incast | Multicast | Barrier => None,
    }
}

/// The share of its links' rate that a cell reaches. A rate between hosts says nothing of a run within one.
pub fn share(cell: &Cell, given: Option<f64>, has_many_hosts: bool) -> Option<f64> {
    Some(sent(cell)? / rate(cell, given).filter(|_| cell.hosts != 1 || !has_many_hosts)?)
}

/// The size and the bus bandwidth of the cell's best run at its peak.
fn best_peak(cell: &Cell, most_bytes: u64) -> Option<(u64, f64)> {
    cell.members
        .iter()
        .filter_map(|each| peak(&each.sweep.points, most_bytes))
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

/// A job like the best one but for its number of hosts, which has under half of its share.
fn laggard(best: &Cell, best_share: f64, shares: &[(&Cell, f64)]) -> Option<Finding> {
    let is_like = |cell: &Cell| {
        (cell.case, &cell.group_name) == (best.case, &best.group_name)
            && cell.hosts > 1
            && cell.ranks * best.hosts == best.ranks * cell.hosts
            && cell.largest() >= best.largest() / 2
    };
    let far_below = shares.iter().filter(|(cell, share)| is_like(cell) && 2.0 * share < best_share.min(1.0));
    let (cell, share) = far_below.min_by(|a, b| a.1.total_cmp(&b.1))?;
    let [own, its] = [*share, best_share].map(text::percent);
    let message =
        format!("{} has {own} of the links' rate, where {} ranks have {its}", cell.shape(), best.ranks);
    let finding = Finding::new(Severity::Warning, FindingKind::BelowLinkRate, message)
        .with_next("Run `collbench diagnose` on that job's hosts, to look for a slow host or a thin trunk.");
    Some(Finding { files: files(cell.runs()), ..finding })
}

/// If the best run fills the links, they are sound. Fewer ranks on a host may use fewer of its adapters.
pub fn judge(cells: &[Cell], given: Option<f64>) -> Option<Share> {
    let has_many_hosts = cells.iter().any(|cell| cell.hosts > 1);
    let shares = Vec::from_iter(cells.iter().filter_map(|cell| {
        let over_median = best_peak(cell, u64::MAX)?.1 / cell.peak(u64::MAX)?.1;
        Some((cell, over_median * share(cell, given, has_many_hosts)?))
    }));
    let (cell, share) = shares.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let ((bytes, busbw), rate) = (best_peak(cell, u64::MAX)?, rate(cell, given)?);
    let whose = if given.is_some() { "--link-rate" } else { "a host's adapters" };
    let mut sentence = format!(
        "at best {} of the {} GB/s of {whose}: {} reaches {} GB/s at {}",
        text::percent(share),
        figure(rate),
        cell.shape(),
        figure(busbw),
        text::size(bytes)
    );
    let is_growing = best_peak(cell, cell.largest() / 2).is_none_or(|(_, smaller)| busbw > FLAT * smaller);
    let is_short = is_growing && cell.largest() < FULL_BYTES / 16 || cell.largest() < FULL_BYTES >> 10;
    let is_on_gpus = cell.members[0].sweep.device.is_some_and(|device| device != DeviceKind::Cpu);
    let (severity, next) = if share >= LEAST_SHARE {
        if share > 1.02 {
            sentence += ". Part of the data stays within the hosts, or they have more links than that";
        }
        return Some(Share { sentence, finding: laggard(cell, share, &shares) });
    } else if is_short {
        sentence += ", which may be too small to fill a link";
        (Severity::Note, "Run sizes up to 1 GiB to see what the links can do.")
    } else if cell.hosts == 0 {
        sentence += ". The log names no hosts, so this takes each rank to have a link to itself";
        (Severity::Warning, "Run `collbench diagnose --link-rate` to test the links alone.")
    } else {
        // A CPU may be too slow for its link, and an adapter too fast for its PCIe slot.
        let is_sure = given.is_some() && cell.hosts > 1 && (is_on_gpus || share < LEAST_SHARE / 2.0);
        let severity = if is_sure { Severity::Fault } else { Severity::Warning };
        (
            severity,
            "Check that every adapter is used, and run `collbench diagnose --link-rate` to test the links alone.",
        )
    };
    let finding = Finding {
        files: files(cell.runs()),
        ..Finding::new(severity, FindingKind::BelowLinkRate, &sentence)
    };
    Some(Share { sentence, finding: Some(finding.with_next(next)) })
}
