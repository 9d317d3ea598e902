//! One launch of a series: starts the launcher, listens to what it prints, and ends it if it must.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Launched, Series, Variant};
use crate::io::{console, text};
use crate::job::deadlines::COMMAND_GRACE;
use crate::job::relay::{Assembler, Message, Relay};
use crate::model::{Error, Fault, Phase, Report, Result, Status, exit};

/// A launcher may wait this long for its hosts.
pub const START_PATIENCE: Duration = Duration::from_secs(900);
pub const SILENCE: Duration = Duration::from_secs(90);
/// The ranks get this long beyond `--timeout` to name a fault themselves.
pub const MARGIN: Duration = Duration::from_secs(5);
/// This is long enough that waking does not disturb the measurement.
const POLL: Duration = Duration::from_millis(200);
const LONGEST_LINE_BYTES: u64 = 1 << 16;
const KEPT_LINES: usize = 12;
/// Beyond this many, messages are passed on without being remembered.
const MOST_SHOWN: usize = 10_000;

enum Event {
    Line(String),
    /// One of the two output streams has closed.
    Closed,
    Exited(std::io::Result<ExitStatus>),
}

/// What has been received from a launch.
#[derive(Default)]
struct Received {
    assembler: Assembler,
    report: Option<Report>,
    has_spoken: bool,
    case: Option<String>,
    last_lines: VecDeque<String>,
}

pub fn run(series: &mut Series, variant: &Variant, arguments: &[OsString], title: &str) -> Result<Launched> {
    let cannot = |error| Error::failure(format!("cannot launch {variant}: {error}"));
    let (relay, started_at) = (Relay::new(variant.launcher_takes_ranks()), SystemTime::now());
    let arguments = arguments.iter().cloned().chain(variant.arguments()).collect();
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &format!("{} \"$@\"", variant.launcher()?), "sh"])
        .arg(std::env::current_exe().map_err(cannot)?);
    command.args(relay.arguments(variant.variables(), arguments));
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(cannot)?;
    let (group, (sender, events)) = (Pid::from_child(&child), mpsc::channel());
    read_lines(child.stdout.take().expect("it is piped"), sender.clone());
    read_lines(child.stderr.take().expect("it is piped"), sender.clone());
    std::thread::spawn(move || sender.send(Event::Exited(child.wait())));

    let mut status_line = StatusLine::new(title);
    let (mut received, mut silence, mut open_streams) = (Received::default(), Duration::ZERO, 2);
    let (mut status, mut hung, mut kill_at) = (None, false, None);
    while status.is_none() || open_streams > 0 {
        let waited = Instant::now();
        match events.recv_timeout(POLL) {
            Ok(Event::Line(line)) => match relay.piece(&line) {
                Some(piece) => {
                    silence = Duration::ZERO;
                    received.take(piece);
                    status_line.draw(received.case.as_deref());
                }
                None => received.pass_on(variant.redact(&line), series, &mut status_line),
            },
            Ok(Event::Closed) => open_streams -= 1,
            Ok(Event::Exited(exited)) => status = Some(exited.map_err(cannot)?),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        // A time for which this process was itself stopped is not the launch's silence.
        silence += waited.elapsed().min(POLL);
        let is_overdue = status.is_none() && silence > series.patience[usize::from(received.has_spoken)];
        if kill_at.is_none() && (is_overdue || series.interruption().is_some()) {
            hung = is_overdue;
            let _ = kill_process_group(group, Signal::TERM);
            kill_at = Some(Instant::now() + COMMAND_GRACE);
        } else if kill_at.is_none() && status.is_some() {
            // A process that the launcher left behind may hold the streams open.
            kill_at = Some(Instant::now() + COMMAND_GRACE);
        }
        if kill_at.is_some_and(|at| Instant::now() > at) {
            let _ = kill_process_group(group, Signal::KILL);
            break;
        }
    }
    status_line.clear();

    let fate = match (series.interruption(), status) {
        (Some(_), _) => "was interrupted".to_owned(),
        _ if hung => format!(
            "was silent for {} s, and was ended",
            series.patience[usize::from(received.has_spoken)].as_secs()
        ),
        _ if received.assembler.damaged => {
            "damaged the report on its way back; turn off whatever rewrites the ranks' output".to_owned()
        }
        (_, status) => format!("ended with {} before rank 0 had reported", status.unwrap_or_default()),
    };
    let mut launched = received.conclude(series, started_at, &fate, status.and_then(|status| status.code()));
    if launched.code == exit::DONE
        && series.interruption().is_none()
        && (hung || !status.is_some_and(|status| status.success()))
    {
        let ending = status
            .filter(|_| !hung)
            .map_or("did not end".to_owned(), |status| format!("ended with {status}"));
        let warning = format!("the job was complete, but then its launcher {ending}");
        console::tell(format_args!("{variant}: {warning}"));
        launched.report.warnings.push(warning);
        launched.code = exit::RUN_FAILED;
    }
    check_ranks(variant, &mut launched);
    Ok(launched)
}

fn read_lines(stream: impl Read + Send + 'static, sender: Sender<Event>) {
    std::thread::spawn(move || {
        let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
        while reader
            .by_ref()
            .take(LONGEST_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|bytes| bytes > 0)
        {
            let _ = sender.send(Event::Line(String::from_utf8_lossy(&line).trim_end().to_owned()));
            line.clear();
        }
        sender.send(Event::Closed)
    });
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
            None => {}
        }
    }

    fn pass_on(&mut self, line: String, series: &mut Series, status_line: &mut StatusLine) {
        if !series.is_quiet && !series.shown.contains(&line) {
            status_line.clear();
            let _ = writeln!(std::io::stderr(), "{line}");
            series.shown.extend((series.shown.len() < MOST_SHOWN).then(|| line.clone()));
        }
        if line.contains(char::is_alphanumeric) {
            self.last_lines.truncate(KEPT_LINES - 1);
            self.last_lines.push_front(line.chars().take(300).collect());
        }
    }

    fn conclude(
        self,
        series: &Series,
        started_at: SystemTime,
        fate: &str,
        launcher_code: Option<i32>,
    ) -> Launched {
        let mut report = self.report.unwrap_or_else(|| Report {
            launch_id: Some(format!("{:016x}", fastrand::u64(..))),
            started_at: Some(humantime::format_rfc3339_millis(started_at).to_string()),
            // A report must have a size, and the true one is not known.
            ..Report::new(series.command, 1)
        });
        let is_ours = |line: &&String| line.contains("collbench: error: ");
        if report.status == Status::Running {
            let lines = Vec::from_iter(self.last_lines.iter().rev().map(|line| text::plain(line.trim())));
            let printed = self.last_lines.iter().find(is_ours).cloned().unwrap_or_else(|| lines.join(" "));
            let cause = if printed.is_empty() {
                format!("the launch {fate}")
            } else {
                format!("the launch {fate}; it printed: {printed}")
            };
            let phase = if self.case.is_some() { Phase::Measure } else { Phase::Rendezvous };
            report.fault = Some(Fault::unattributed(phase, self.case, cause));
            report.status =
                if series.interruption().is_some() { Status::Interrupted } else { Status::Failed };
        }
        let code = match (report.status, launcher_code.and_then(|code| u8::try_from(code).ok())) {
            (Status::Complete, _) if report.limit_failures.is_empty() => exit::DONE,
            (Status::Complete, _) => exit::CHECK_FAILED,
            // A launcher's own codes mean something else, so only those of a job that reported are believed.
            (_, Some(code @ (exit::USAGE | exit::WRONG_DATA))) if self.has_spoken => code,
            _ => exit::RUN_FAILED,
        };
        Launched { report, code }
    }
}

/// A launcher that decides the rank count itself would give every variant the same one.
fn check_ranks(variant: &Variant, Launched { report, code }: &mut Launched) {
    let actual = report.world_size;
    let is_ignored = |&asked: &usize| {
        !variant.launcher_takes_ranks() && asked != actual && report.status == Status::Complete
    };
    if let Some(asked) = variant.varied_ranks().filter(is_ignored) {
        let cause = format!(
            "it ran on {actual} ranks and not {asked}; put {{ranks}} in --via, as in 'mpirun -np {{ranks}}'"
        );
        (report.status, *code) = (Status::Failed, exit::USAGE);
        report.fault = Some(Fault::unattributed(Phase::Rendezvous, None, cause));
    }
}

/// On a terminal, one line that is redrawn. Elsewhere, a line for each launch.
struct StatusLine<'a> {
    title: &'a str,
    is_terminal: bool,
    drawn: String,
}

impl<'a> StatusLine<'a> {
    fn new(title: &'a str) -> Self {
        let mut line = Self { title, is_terminal: std::io::stderr().is_terminal(), drawn: String::new() };
        if !line.is_terminal {
            console::tell(title);
        }
        line.draw(None);
        line
    }

    fn draw(&mut self, case: Option<&str>) {
        let text =
            case.map_or(self.title.to_owned(), |case| format!("{} ({})", self.title, text::plain(case)));
        if self.is_terminal && text != self.drawn {
            console::show_status(&text);
            self.drawn = text;
        }
    }

    fn clear(&mut self) {
        if !std::mem::take(&mut self.drawn).is_empty() {
            console::show_status("");
        }
    }
}
