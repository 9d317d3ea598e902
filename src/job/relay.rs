//! What passes through a launcher: a launch's work goes to each rank as one argument, and rank 0's
//! report comes back on standard output. Neither needs the launcher's help or a shared folder.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::signals;
use crate::model::{CaseResult, Error, Progress, Report, Result, SentError, stable_hash};

/// The first argument of a rank that a series started.
const COMMAND: &str = "launch-variant";
const VARIABLE: &str = "COLLBENCH_INTERNAL_SERIES";
const GARBLED: &str =
    "the launcher changed collbench's arguments, or the hosts have different versions of it";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Launchers forward output in pieces of a power of two, and may put a label or another rank's output
/// between two pieces. Lines of this length are never cut by that.
const LINE_BYTES: usize = 256;

static INHERITED: OnceLock<Relay> = OnceLock::new();

/// What the ranks of a launch are to do: a command's name, and a value that the command understands.
/// `cli` gives it to that command's `launched` function.
#[derive(Clone, Serialize, Deserialize)]
pub struct Work {
    pub command: String,
    request: serde_json::Value,
}

impl Work {
    pub fn new(command: &str, request: &impl Serialize) -> Result<Self> {
        let request = serde_json::to_value(request)
            .map_err(|error| Error::usage(format!("cannot send the settings to the ranks: {error}")))?;
        Ok(Self { command: command.to_owned(), request })
    }

    pub fn request<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.request).map_err(|error| Error::usage(format!("{GARBLED}: {error}")))
    }
}

/// Rank 0's way back to the series.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relay {
    /// Tells these lines from whatever else the job prints.
    tag: String,
    /// Its number in the series.
    pub launch: usize,
    /// The launcher has been given the rank count.
    pub launcher_takes_ranks: bool,
}

#[derive(Serialize, Deserialize)]
struct Restart {
    relay: Relay,
    variables: Vec<(String, String)>,
    work: Work,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Rank 0 is alive, and this is the case in hand.
    Alive(Option<String>),
    /// The report before its first result. With the results that follow, it survives the loss of rank 0.
    Begun(Box<Report>),
    Result(Box<CaseResult>),
    Ended(Box<Report>),
    /// What a command has its own rank 0 say as it goes.
    Note(serde_json::Value),
    /// A rank has given up before the job formed.
    Refused(#[serde(with = "SentError")] Error),
}

/// The work of the series that started this process, if one did. The process first restarts, so that
/// even the dynamic loader sees the variant's variables.
pub fn receive(arguments: &[OsString]) -> Result<Option<Work>> {
    let (encoded, is_restarted) = match arguments {
        [_, command, encoded] if command == COMMAND => (encoded.clone(), false),
        [_, command] if command == COMMAND => (std::env::var_os(VARIABLE).unwrap_or_default(), true),
        _ => return Ok(None),
    };
    let restart =
        BASE64.decode(encoded.as_encoded_bytes()).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let Restart { relay, variables, work } = restart.ok_or_else(|| Error::usage(GARBLED))?;
    if is_restarted {
        INHERITED.get_or_init(|| relay);
        return Ok(Some(work));
    }
    let exec = |binary| {
        let mut command = std::process::Command::new(binary);
        for (name, value) in &variables {
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        command.arg(COMMAND).env(VARIABLE, encoded).exec()
    };
    let error = std::env::current_exe().map_or_else(|error| error, exec);
    Err(Error::failure(format!("cannot restart as the variant: {error}")))
}

impl Relay {
    pub fn new(launch: usize, launcher_takes_ranks: bool) -> Self {
        Self { tag: format!("collbench-{:016x}:", fastrand::u64(..)), launch, launcher_takes_ranks }
    }

    /// The arguments that start a rank. They hold nothing that a shell or a launcher would act on.
    pub fn arguments(&self, variables: Vec<(String, String)>, work: &Work) -> [String; 2] {
        let restart = serde_json::json!(Restart { relay: self.clone(), variables, work: work.clone() });
        [COMMAND.to_owned(), BASE64.encode(restart.to_string())]
    }

    /// The relay of the series that started this process, if one did.
    pub fn inherited() -> Option<&'static Self> {
        INHERITED.get()
    }

    /// Starts a heartbeat, by which the series tells a long case from a launch that has hung. The job ends once
    /// the series no longer listens.
    pub fn start_heartbeat(&self, progress: Arc<Progress>) {
        let relay = self.clone();
        std::thread::spawn(move || {
            while relay.send(&Message::Alive(progress.snapshot().case)).is_ok() {
                std::thread::sleep(HEARTBEAT);
            }
            signals::terminate_self();
        });
    }

    pub fn begun(&self, report: Report) -> Result<()> {
        self.send(&Message::Begun(Box::new(report)))
    }

    pub fn result(&self, result: &CaseResult) -> Result<()> {
        self.send(&Message::Result(Box::new(result.clone())))
    }

    pub fn ended(&self, report: &Report) -> Result<()> {
        self.send(&Message::Ended(Box::new(report.clone())))
    }

    /// The series keeps it, however the launch ends.
    pub fn note(&self, note: &impl Serialize) -> Result<()> {
        self.send(&Message::Note(serde_json::json!(note)))
    }

    pub fn refused(&self, error: &Error) {
        // One write, since every rank may have the same to say.
        let _ = std::io::stdout().write_all(self.lines(&Message::Refused(error.clone())).concat().as_bytes());
    }

    fn send(&self, message: &Message) -> Result<()> {
        // The lock keeps the heartbeat out of a message. Each line is one write, which a pipe keeps whole.
        let mut stdout = std::io::stdout().lock();
        let sent = self.lines(message).iter().try_for_each(|line| stdout.write_all(line.as_bytes()));
        sent.map_err(|error| Error::failure(format!("the series no longer listens: {error}")))
    }

    /// A message is `<`, its JSON in base64, `.`, a checksum and `>`, padded with dots to whole lines.
    pub fn lines(&self, message: &Message) -> Vec<String> {
        let json = serde_json::to_vec(message).expect("plain data always serialises");
        let text = format!("<{}.{}>", BASE64.encode(&json), stable_hash(json.iter().copied()));
        let width = LINE_BYTES - self.tag.len() - 1;
        let line = |piece| format!("{}{:.<width$}\n", self.tag, String::from_utf8_lossy(piece));
        text.as_bytes().chunks(width).map(line).collect()
    }

    /// The part of a printed line that belongs to a message, if it has one.
    pub fn piece<'a>(&self, line: &'a str) -> Option<&'a str> {
        line.split_once(&self.tag).map(|(_, piece)| piece.trim_end())
    }
}

/// Puts messages together again from their pieces.
#[derive(Default)]
pub struct Assembler {
    text: String,
    pub damaged: bool,
}

impl Assembler {
    pub fn add(&mut self, piece: &str) -> Option<Message> {
        if piece.starts_with('<') {
            self.text.clear();
        }
        self.text += piece;
        piece.contains('>').then_some(())?;
        let text = std::mem::take(&mut self.text);
        let read = || {
            let (encoded, checksum) = text.strip_prefix('<')?.split_once('>')?.0.split_once('.')?;
            let json = BASE64
                .decode(encoded)
                .ok()
                .filter(|json| checksum.parse() == Ok(stable_hash(json.iter().copied())))?;
            serde_json::from_slice(&json).ok()
        };
        let message = read();
        self.damaged |= message.is_none();
        message
    }
}
