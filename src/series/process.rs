//! Runs a shell command with a deadline, and leaves none of its processes behind.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::job::deadlines::COMMAND_GRACE;

/// This is long enough that waking does not disturb the measurement.
const POLL: Duration = Duration::from_millis(200);
const LONGEST_LINE_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub enum Finish {
    Exited(ExitStatus),
    /// It gave no sign of life for this long.
    Overdue(Duration),
    Interrupted,
}

enum Event {
    Line(String),
    /// One of the two output streams has closed.
    Closed,
    Exited(std::io::Result<ExitStatus>),
}

/// A process group. Its leader ends the group if this process dies, even of SIGKILL, since that closes its input.
struct Group(Child);

impl Group {
    fn new() -> std::io::Result<Self> {
        let script =
            format!("trap '' TERM; read -r _; kill -TERM 0; sleep {}; kill -KILL 0", COMMAND_GRACE.as_secs());
        let mut leader = shell(&script);
        leader
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }

    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.wait();
    }
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

/// `listen` gets each printed line. If the line is a sign of life, it returns the time allowed for the next.
pub fn run(
    mut command: Command,
    mut patience: Duration,
    interruption: &OnceLock<u8>,
    mut listen: impl FnMut(&str) -> Option<Duration>,
) -> std::io::Result<Finish> {
    let (group, (sender, events)) = (Group::new()?, mpsc::channel());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.process_group(Pid::from_child(&group.0).as_raw_pid()).spawn()?;
    read_lines(child.stdout.take().expect("it is piped"), sender.clone());
    read_lines(child.stderr.take().expect("it is piped"), sender.clone());
    std::thread::spawn(move || sender.send(Event::Exited(child.wait())));

    // The two streams and the command itself each end once.
    let (mut open, mut silence, mut finish, mut kill_at) = (3, Duration::ZERO, None, None);
    while open > 0 && kill_at.is_none_or(|at| Instant::now() < at) {
        let waited = Instant::now();
        let event = events.recv_timeout(POLL);
        // A time for which this process was itself stopped is not the command's silence.
        silence += waited.elapsed().min(POLL);
        match event {
            Ok(Event::Line(line)) => {
                if let Some(next) = listen(&line) {
                    (patience, silence) = (next, Duration::ZERO);
                }
            }
            Ok(Event::Closed) => open -= 1,
            Ok(Event::Exited(status)) => {
                (open, finish) = (open - 1, finish.or(Some(Finish::Exited(status?))))
            }
            Err(_) => {}
        }
        finish = finish.or((silence > patience).then_some(Finish::Overdue(patience)));
        finish = interruption.get().map_or(finish, |_| Some(Finish::Interrupted));
        if kill_at.is_none() && finish.is_some() {
            // What a command that succeeded leaves running may still be passing its output on.
            if !matches!(finish, Some(Finish::Exited(status)) if status.success()) {
                group.signal(Signal::TERM);
            }
            kill_at = Some(Instant::now() + COMMAND_GRACE);
        }
    }
    Ok(finish.expect("the loop ends only after a finish"))
}

/// The stream is closed once nobody listens, which tells a rank that is left over to end.
fn read_lines(stream: impl Read + Send + 'static, sender: Sender<Event>) {
    std::thread::spawn(move || {
        let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
        while reader
            .by_ref()
            .take(LONGEST_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|bytes| bytes > 0)
        {
            sender.send(Event::Line(String::from_utf8_lossy(&line).trim_end().to_owned()))?;
            line.clear();
        }
        sender.send(Event::Closed)
    });
}
