//! Says why a job is slow.

use itertools::Itertools;

use super::meetings::UNTIMED;
use super::{Analysis, LateRank, RankTime, Rate};
use crate::io::text;
use crate::job::ranges::list_ranks;
use crate::model::{Finding, FindingKind, Severity, figure, grouped, mean, median};
use crate::trace::profile::Work;
use crate::trace::verdict::{Verdict, Who};

/// A cause is worth a finding from this share of the step.
const NOTABLE: f64 = 0.1;
/// The job is called bound by the network from this share of the step.
const DOMINANT: f64 = 0.3;
/// In GB/s: what gigabit Ethernet moves, and ten-gigabit. Clusters of CPUs, and of GPUs, are built with more.
const POOR_BANDWIDTHS: [f64; 2] = [0.125, 1.25];

/// One reason why the step is long.
struct Cause {
    cost_us: f64,
    sentence: String,
}

pub fn verdict(job: &Analysis) -> Verdict {
    let mut verdict = Verdict::default();
    let (late, network) = (late(job, &mut verdict), network(job, &mut verdict));
    let moving = if late.is_none() { unsteady(job, &mut verdict) } else { None };
    let is_network_cleared = network.is_none() && job.is_whole() && job.late_cost_us.is_some();
    let is_nobodys = late.is_none() && moving.is_none();
    let causes =
        [late, network, moving].into_iter().flatten().sorted_by(|a, b| b.cost_us.total_cmp(&a.cost_us));
    verdict.sentence = match causes.map(|cause| cause.sentence).join("; and ") {
        none if none.is_empty() => nothing_wrong(job),
        causes if is_nobodys => causes + "; no rank is late",
        causes if is_network_cleared => causes + "; the network is not the cause",
        causes => causes,
    };
    gaps(job, &mut verdict);
    verdict
}

impl Analysis {
    /// As in `160 ms of each 214 ms step (75%)`.
    fn part(&self, us: f64) -> String {
        let (whole, share) =
            (text::time(self.step_us), text::percent(us / self.step_us.max(f64::MIN_POSITIVE)));
        let whole = if self.has_steps { format!("each {whole} step") } else { format!("the {whole} traced") };
        format!("{} of {whole} ({share})", text::time(us))
    }

    fn is_whole(&self) -> bool {
        self.ranks.len() == self.world_size
    }

    fn time_of(&self, rank: usize) -> &RankTime {
        &self.ranks[self.ranks.partition_point(|time| time.rank < rank)]
    }
}

fn whereabouts(late: &LateRank) -> String {
    match (late.work, &late.name) {
        (Work::Loader, _) => "in DataLoader".to_owned(),
        (Work::Computation, Some(name)) => format!("in computation (mostly {name})"),
        (Work::Computation, None) => "in computation".to_owned(),
        (Work::Copy, _) => "in the GPU's copies".to_owned(),
        (Work::Host, Some(name)) => format!("on the host, in {name}"),
        (Work::Host, None) => "on the host, outside computation".to_owned(),
    }
}

fn late(job: &Analysis, verdict: &mut Verdict) -> Option<Cause> {
    let worst_first = job.late.iter().sorted_by(|a, b| b.by_us.total_cmp(&a.by_us));
    let mut sentences = Vec::new();
    for alike in grouped(worst_first.map(|late| (late.work, late))).into_values() {
        let (worst, times) = (alike[0], alike.iter().map(|late| job.time_of(late.rank)).collect_vec());
        let who = Who::new(times.iter().map(|time| (time.rank, time.host.as_ref())));
        let when = match worst.in_steps {
            _ if !job.has_steps => "over the trace".to_owned(),
            steps if steps >= job.steps => "in each step".to_owned(),
            steps => format!("in {steps} of {} steps", job.steps),
        };
        let (by, doing) =
            (format!("{}{}", who.pick("", "up to "), text::time(worst.by_us)), whereabouts(worst));
        sentences.push(format!("{who} {} {by} late {when}, {doing}", who.pick("is", "are")));
        let peers =
            if worst.is_stage { "the next busiest stage" } else { who.pick("its peers", "their peers") };
        let mut message = format!(
            "{} {} {by} longer than {peers} {when}, {doing}.",
            who.with_hosts(),
            who.pick("takes", "take")
        );
        if let [time] = times[..]
            && time.last_in_calls > 0
        {
            let (last, calls, by) =
                (time.last_in_calls, text::count(time.calls, "call"), text::time(time.last_by_us));
            message += &format!(" It comes last to {last} of its {calls}, by {by} on average.");
        }
        for (label, ranks) in
            [("Waiting for it", &job.waiting_ranks), ("Held up through those", &job.indirectly_waiting_ranks)]
        {
            message.extend((!ranks.is_empty() && sentences.len() == 1).then(|| {
                format!(" {}: {}.", label.replace(" it", who.pick(" it", " them")), list_ranks(ranks))
            }));
        }
        let files = times.iter().map(|time| time.file.clone()).collect();
        verdict.findings.push(Finding {
            files,
            ..who.name_in(Finding::new(Severity::Fault, FindingKind::LateRank, message))
        });
        verdict.next.push(match worst.work {
            Work::Loader => format!("Look at the storage, the samples and the loader's workers of {who}."),
            Work::Host if worst.name.is_none() => {
                format!("Profile with with_stack=True to see the Python functions of {who}.")
            }
            Work::Host => format!(
                "Look at what else runs on the CPUs of {who}, and at the code that only {} run{}.",
                who.pick("it", "they"),
                who.pick("s", "")
            ),
            _ if worst.is_stage => {
                format!("Give the stage of {who} less work, or test its host with: collbench diagnose")
            }
            _ => format!("Look for more work on {who}, or test the host's speed with: collbench diagnose"),
        });
    }
    let most =
        job.late.iter().map(|late| late.by_us * late.in_steps as f64 / job.steps as f64).reduce(f64::max)?;
    let (how, cost_us) = job.late_cost_us.map_or(("up to", most), |us| ("about", us));
    verdict.next.insert(0, format!("Mending that would save {how} {}.", job.part(cost_us)));
    Some(Cause { cost_us, sentence: sentences.join(", and ") })
}

/// As in `all_reduce among 4 ranks moves 0.1 GB/s, 12% of the link`.
fn pace(rate: &Rate) -> String {
    let what = if rate.operation == "sendrecv" {
        "a message".to_owned()
    } else {
        format!("{} among {} ranks", rate.operation, rate.group_size)
    };
    let size = rate.bytes.map_or(String::new(), |bytes| format!(" for {}", text::size(bytes as u64)));
    let bandwidth = rate.busbw_gb_per_s.map(|rate| format!("a bus bandwidth of {} GB/s", figure(rate)));
    let shares = [(rate.share_of_link, "the link's rate"), (rate.share_of_benchmark, "the benchmark's")];
    let shares =
        shares.into_iter().filter_map(|(share, of)| Some(format!("{} of {of}", text::percent(share?))));
    let figures = bandwidth.into_iter().chain(shares).map(|words| format!(", {words}")).join("");
    let slowest = rate.slowest_group.as_ref().map_or(String::new(), |group| {
        let place = match group.ranks[..] {
            [from, to] if rate.operation == "sendrecv" => format!("From rank {from} to rank {to}"),
            _ => format!("Among {}", list_ranks(&group.ranks)),
        };
        format!(" {place} it takes {} times as long as elsewhere.", text::factor(group.factor))
    });
    format!("{what} takes {}{size}{figures}.{slowest}", text::time(rate.transfer_us.unwrap_or(0.0)))
}

fn network(job: &Analysis, verdict: &mut Verdict) -> Option<Cause> {
    // Without every rank's trace, what seems to be transfer may be waiting for a rank that has none.
    let cost_us = job.transfer_cost_us.filter(|_| job.is_whole())?;
    let all = job.calls.iter().map(Rate::step_us).sum::<f64>().max(f64::MIN_POSITIVE);
    // The share of the step that some part of each row's transfer costs, and the row that has most of it.
    let weigh = |part: &dyn Fn(&Rate) -> f64| {
        let costs =
            job.calls.iter().map(|rate| (cost_us / job.step_us * rate.step_us() / all * part(rate), rate));
        Some((
            costs.clone().map(|(share, _)| share).sum::<f64>(),
            costs.max_by(|a, b| a.0.total_cmp(&b.0))?.1,
        ))
    };
    let is_judged = |rate: &Rate| rate.share_of_link.or(rate.share_of_benchmark).is_some();
    let is_poor = |rate: &Rate| {
        let steady = rate
            .busbw_gb_per_s
            .map(|busbw| busbw / rate.steady_share)
            .filter(|_| rate.is_large && !is_judged(rate));
        steady.is_some_and(|busbw| busbw <= POOR_BANDWIDTHS[usize::from(job.is_gpu)])
    };
    let excess = weigh(&|rate| rate.excess_share)?;
    let uneven = weigh(&|rate| {
        rate.slowest_group.as_ref().filter(|_| !is_judged(rate)).map_or(0.0, |group| group.share)
    })?;
    let poor = weigh(&|rate| if is_poor(rate) { rate.steady_share } else { 0.0 })?;
    let (part, busiest) = (job.part(cost_us), job.calls.first()?);
    let slow = format!("the transfer is slow, and costs {part}");
    let yardstick = "add --link-rate, or a report of collbench run from this cluster";
    let (sentence, finding, next) = if excess.0 >= NOTABLE {
        let saving = job.part(excess.0 * job.step_us);
        let next = format!(
            "Mending the network would save about {saving}. Find the slow link with: collbench diagnose"
        );
        (slow, Some((Severity::Fault, FindingKind::SlowTransfer, pace(excess.1))), next)
    } else if uneven.0 >= NOTABLE || poor.0 >= DOMINANT {
        let shown = if poor.0 >= DOMINANT { poor.1 } else { uneven.1 };
        let next =
            format!("To learn how fast it should be, {yardstick}. Find a slow link with: collbench diagnose");
        (slow, Some((Severity::Warning, FindingKind::SlowTransfer, pace(shown))), next)
    } else if cost_us < DOMINANT * job.step_us || !job.late.is_empty() {
        let how =
            if busiest.is_slow_on_average { "could be faster" } else { "is about as fast as it can be" };
        verdict.next.extend(
            is_judged(busiest).then(|| format!("The transfer costs {part}, and {how}: {}", pace(busiest))),
        );
        return None;
    } else if !is_judged(busiest) {
        // A job that is mostly transfer must not pass as well.
        let severity =
            if cost_us >= 2.0 * DOMINANT * job.step_us { Severity::Warning } else { Severity::Note };
        let finding = (
            severity,
            FindingKind::NotChecked,
            format!("whether the transfer could be faster: {yardstick}."),
        );
        (
            format!("the transfer costs {part}"),
            Some(finding),
            "To save time, send less or overlap it with computation.".to_owned(),
        )
    } else if busiest.is_slow_on_average {
        let (severity, cause) = if job.is_gpu {
            (Severity::Warning, "other traffic")
        } else {
            (Severity::Note, "busy CPUs or other traffic")
        };
        let finding = (
            severity,
            FindingKind::Doubt,
            format!("{} Its times vary too much for a slow link.", pace(busiest)),
        );
        (
            format!("the transfer costs {part}, and could be faster"),
            Some(finding),
            format!("Look for {cause} while the job runs."),
        )
    } else {
        let next = format!("To save time, send less or overlap it with computation: {}", pace(busiest));
        (format!("the transfer costs {part}, and is about as fast as it can be"), None, next)
    };
    verdict.findings.extend(finding.map(|(severity, kind, message)| Finding::new(severity, kind, message)));
    verdict.next.push(next);
    Some(Cause { cost_us, sentence })
}

/// Much waiting that is no habit of any one rank.
fn unsteady(job: &Analysis, verdict: &mut Verdict) -> Option<Cause> {
    // Ranks that share CPUs are never even.
    let least_us = job.step_us * if job.is_gpu { 1.5 * NOTABLE } else { 3.5 * NOTABLE };
    let imbalance_us = job.imbalance_us.filter(|_| !job.is_pipeline).unwrap_or(0.0);
    let counts = grouped(job.late_in_steps.iter().map(|&(step, rank)| (rank, step)));
    let is_frequent = counts.len() > 1 && 2 * job.late_in_steps.len() >= job.steps;
    let warning = |kind, message: String| Finding::new(Severity::Warning, kind, message);
    let at_times = "Look for what strikes at times: uneven batches, garbage collection, checkpoints, or other programs on the CPUs.";
    let (cost_us, sentence, finding, next) = if is_frequent
        && imbalance_us >= least_us.min(2.0 * NOTABLE * job.step_us)
    {
        let most_first = counts.iter().sorted_by_key(|(_, steps)| std::cmp::Reverse(steps.len()));
        let each = text::list(most_first.map(|(rank, steps)| format!("rank {rank} in {}", steps.len())));
        let message = format!("of {} steps, the latest is {each}.", job.steps);
        (
            imbalance_us,
            "lateness moves from rank to rank".to_owned(),
            warning(FindingKind::LateRank, message),
            at_times,
        )
    } else if let Some((time, step, us)) = stall(job).filter(|&(.., us)| us / job.steps as f64 >= least_us) {
        let who = Who::new([(time.rank, time.host.as_ref())]);
        let message = format!(
            "{} takes {} longer than usual in step {} of the {} traced.",
            who.with_hosts(),
            text::time(us),
            step + 1,
            job.steps
        );
        let sentence = format!("{who} stalls for {} in one step", text::time(us));
        (us / job.steps as f64, sentence, who.name_in(warning(FindingKind::LateRank, message)), at_times)
    } else if imbalance_us >= least_us {
        let (least, most) = job.ranks.iter().map(|time| time.step.own_us()).minmax().into_option()?;
        let message = format!(
            "no few ranks stand out, but the ranks' own times run from {} to {}.",
            text::time(least),
            text::time(most)
        );
        (
            imbalance_us,
            "the ranks' work is uneven".to_owned(),
            warning(FindingKind::Doubt, message),
            "Look at how the work is shared out.",
        )
    } else {
        return None;
    };
    verdict.findings.push(finding);
    verdict.next.push(next.to_owned());
    Some(Cause { cost_us, sentence: format!("{sentence}, which costs {}", job.part(cost_us)) })
}

/// The rank and the step whose own time is furthest beyond that rank's usual, less what most ranks gain in that step.
fn stall(job: &Analysis) -> Option<(&RankTime, usize, f64)> {
    let usual = job.ranks.iter().map(|time| median(time.own_us.iter().copied()).unwrap_or(0.0)).collect_vec();
    let worst = |step: usize| {
        let gains = job.ranks.iter().zip(&usual).map(|(time, usual)| (time, time.own_us[step] - usual));
        let gains = gains.sorted_by(|a, b| a.1.total_cmp(&b.1)).collect_vec();
        gains.last().map(|&(time, us)| (time, step, us - gains[(gains.len() - 1) / 2].1.max(0.0)))
    };
    (0..job.steps).filter_map(worst).max_by(|a, b| a.2.total_cmp(&b.2))
}

fn nothing_wrong(job: &Analysis) -> String {
    let average = |of: fn(&super::Step) -> f64| mean(job.ranks.iter().map(|time| of(&time.step)));
    let share = |us: f64| text::percent(us / job.step_us.max(f64::MIN_POSITIVE));
    let held = job.part(average(super::Step::held_us));
    let (transfer, waiting) = (average(|step| step.transfer_us), average(|step| step.waiting_us));
    let loader = average(|step| step.loader_us);
    let loader = if loader >= NOTABLE * job.step_us {
        format!(", and DataLoader {}", share(loader))
    } else {
        String::new()
    };
    let lead = if job.is_whole() {
        "no rank is late".to_owned()
    } else {
        format!("none of the {} traced ranks is late", job.ranks.len())
    };
    if job.unmatched.contains_key(UNTIMED) && job.calls.is_empty() {
        "the traces do not show when the calls ran, so they cannot say who waits".to_owned()
    } else if job.ranks.len() == 1 {
        format!(
            "communication holds rank {} up for {held}{loader}; one trace cannot say why",
            job.ranks[0].rank
        )
    } else if job.transfer_cost_us.is_none() || job.calls.is_empty() {
        format!("{lead}; communication holds the ranks up for {held}{loader}")
    } else {
        let whom = if job.is_pipeline { "other stages" } else { "other ranks" };
        format!(
            "{lead}; exposed transfer takes {}, waiting for {whom} {}{loader}",
            job.part(transfer),
            share(waiting)
        )
    }
}

/// What the traces leave open.
fn gaps(job: &Analysis, verdict: &mut Verdict) {
    let mut add =
        |severity, kind, message: String| verdict.findings.push(Finding::new(severity, kind, message));
    if !job.is_whole() {
        let (traced, all) = (job.ranks.len(), job.world_size);
        let message = format!(
            "only {traced} of {all} ranks have a trace. Another may be late, and the wait for it would count as transfer here."
        );
        add(Severity::Warning, FindingKind::NotChecked, message);
    }
    let severity = if job.transfer_cost_us.is_some() && !job.calls.is_empty() {
        Severity::Note
    } else {
        Severity::Warning
    };
    for (reason, &calls) in job.unmatched.iter().filter(|_| job.ranks.len() > 1) {
        add(
            severity,
            FindingKind::NotChecked,
            format!(
                "the time of {} is not split into waiting and transfer: {reason}.",
                text::count(calls, "call")
            ),
        );
    }
    if job.ranks.iter().any(|time| time.steps != job.steps) {
        add(
            Severity::Warning,
            FindingKind::NotChecked,
            format!(
                "the traces have different numbers of steps, so only the first {} are compared.",
                job.steps
            ),
        );
    }
    if job.late.is_empty()
        && job.start_spread_us / job.steps as f64 >= NOTABLE * job.step_us
        && !job.is_pipeline
    {
        let spread = text::time(job.start_spread_us);
        add(
            Severity::Note,
            FindingKind::Doubt,
            format!(
                "the traces begin up to {spread} apart, which counts as waiting. Trace several steps, after one for warming up."
            ),
        );
    }
}
