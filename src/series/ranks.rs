//! A launch of collbench's own ranks, whose rank 0 sends the report back on standard output.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, SystemTime};

use super::process::{self, Finish};
use super::{Launched, Printed, Series, Variant};
use crate::io::console;
use crate::io::status::StatusLine;
use crate::job::deadlines::SIGNAL_GRACE;
use crate::job::relay::{Assembler, Message, Relay, Work};
use crate::model::{Error, Fault, Phase, Report, Result, Status, exit};

/// The ranks end a job that stalls, and say why. These waits only end a launcher that has no ranks left to
/// do so. The first is for a launcher that waits for its hosts, and the second holds once rank 0 has spoken.
const PATIENCE: [Duration; 2] = [Duration::from_secs(900), Duration::from_secs(90)];
/// The ranks get this long beyond `--timeout` to name a fault themselves.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Received {
    assembler: Assembler,
    report: Option<Report>,
    case: Option<String>,
    /// The error that a rank met before it could join the others.
    error: Option<Error>,
    has_spoken: bool,
    notes: Vec<serde_json::Value>,
}

impl Received {
    fn take(&mut self, piece: &str) {
        self.has_spoken = true;
        match self.assembler.add(piece) {
            Some(Message::Alive(case)) => self.case = case,
            Some(Message::Begun(report) | Message::Ended(report)) => self.report = Some(*report),
            Some(Message::Result(result)) => {
                if let Some(report) = self.report.as_mut().filter(|report| report.status == Status::Running) {
                    report.results.push(*result);
                }
            }
            Some(Message::Refused(error)) => self.error = Some(error),
            Some(Message::Note(note)) => self.notes.push(note),
            None => {}
        }
    }
}

pub fn launch(series: &mut Series, variant: &Variant, work: &Work, title: &str) -> Result<Launched> {
    let cannot = |error| Error::failure(format!("cannot launch {variant}: {error}"));
    let (relay, started_at) =
        (Relay::new(series.launches, variant.launcher_takes_ranks()), SystemTime::now());
    let [marker, payload] = relay.arguments(variant.variables(), work);
    let mut command = process::shell(&format!("{} \"$@\"", variant.launcher()?));
    command.arg("sh").arg(std::env::current_exe().map_err(cannot)?).args([&marker, &payload]);

    command.envs(variant.exported());
    let patience = series.timeout.map_or(PATIENCE, |timeout| [timeout + MARGIN; 2]);
    let first_patience = if series.is_follower { Duration::MAX } else { patience[0] };
    let mut printed = Printed::new(Some(&mut series.shown).filter(|_| !series.is_quiet), &mut series.status);
    let mut received = Received::default();
    let listen = |line: &str| {
        let Some(piece) = relay.piece(line) else {
            // A launcher may quote the argument, which holds the variant's secrets.
            printed.add(&line.replace(&payload, "..."));
            return None;
        };
        received.take(piece);
        if let Some(case) = received.case.as_ref().filter(|_| StatusLine::is_redrawn()) {
            printed.status.show(&format!("{title} ({case})"));
        }
        Some(patience[1])
    };
    let finish = process::run(command, first_patience, &series.signal, listen).map_err(cannot)?;
    let last_lines = printed.into_last_lines().join(" ");
    let (fate, status) = match finish {
        Finish::Interrupted => ("was interrupted".to_owned(), None),
        Finish::Overdue(time) => (format!("was silent for {} s, and was ended", time.as_secs()), None),
        Finish::Exited(status) => (format!("ended with {status}"), Some(status)),
    };
    // The ranks of a launcher that was killed are still ending, and would disturb the next launch.
    if status.is_some_and(|status| status.signal().is_some() || status.code() == Some(128 + libc::SIGKILL)) {
        std::thread::sleep(SIGNAL_GRACE);
    }
    if series.is_follower {
        let code = status.and_then(|status| u8::try_from(status.code()?).ok()).unwrap_or(exit::RUN_FAILED);
        let failure = (code > exit::CHECK_FAILED).then(|| format!("the launch {fate}"));
        return Ok(Launched { reports: Vec::new(), code, failure, notes: Vec::new() });
    }

    let mut report = received.report.unwrap_or_else(|| Report {
        launch_id: Some(format!("{:016x}", fastrand::u64(..))),
        started_at: Some(humantime::format_rfc3339_millis(started_at).to_string()),
        // A report must have a size, and the true one is not known.
        ..Report::new(&work.command, 1)
    });
    report.variant = variant.recorded();
    let was_interrupted = matches!(finish, Finish::Interrupted);
    if report.status == Status::Running {
        let cause = match &received.error {
            Some(error) => error.to_string(),
            None if received.assembler.damaged && status.is_some() => {
                "the launch damaged the report on its way back; turn off whatever rewrites the ranks' output"
                    .to_owned()
            }
            None => {
                let when = if status.is_some() { " before rank 0 had reported" } else { "" };
                let printed = if last_lines.is_empty() { "" } else { "; it printed: " };
                format!("the launch {fate}{when}{printed}{last_lines}")
            }
        };
        let phase = if received.case.is_some() { Phase::Measure } else { Phase::Rendezvous };
        report.fault = Some(Fault::unattributed(phase, received.case, cause));
        report.status = if was_interrupted { Status::Interrupted } else { Status::Failed };
    }
    // A launcher's own codes mean something else, so only those of a job that has spoken are believed.
    let passed_on = status.and_then(|status| u8::try_from(status.code()?).ok());
    let stated = received.error.map(|error| error.exit_code()).or(passed_on.filter(|_| received.has_spoken));
    let mut code = match (report.status, stated) {
        (Status::Complete, _) if report.limit_failures.is_empty() => exit::DONE,
        (Status::Complete, _) => exit::CHECK_FAILED,
        _ if !report.wrong_data.is_empty() => exit::WRONG_DATA,
        (_, Some(code @ (exit::USAGE | exit::WRONG_DATA))) => code,
        _ => exit::RUN_FAILED,
    };
    if code == exit::DONE && !was_interrupted && !status.is_some_and(|status| status.success()) {
        let warning = format!("the job was complete, but then its launcher {fate}");
        console::tell(format_args!("{variant}: {warning}"));
        report.warnings.push(warning.into());
        code = exit::RUN_FAILED;
    }
    if let Some(cause) =
        variant.ignored_ranks(report.world_size).filter(|_| report.status == Status::Complete)
    {
        (report.status, code) = (Status::Failed, exit::USAGE);
        report.fault = Some(Fault::unattributed(Phase::Rendezvous, None, cause));
    }
    let failure = report.fault.as_ref().map(|fault| fault.cause.clone());
    Ok(Launched { reports: vec![report], code, failure, notes: received.notes })
}
