//! What passes through a launcher: the variant goes to each rank as one argument, and rank 0's
//! report comes back on standard output. Neither needs the launcher's help or a shared folder.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::io::console;
use crate::model::{CaseResult, Error, Progress, Report, Result, stable_hash};

/// The first argument of a rank that a series started.
const COMMAND: &str = "launch-variant";
const VARIABLE: &str = "COLLBENCH_INTERNAL_SERIES";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Launchers forward output in pieces of a power of two, and may put a label or another rank's output
/// between two pieces. Lines of this length are never cut by that.
const LINE_BYTES: usize = 256;

/// Rank 0's way back to the series.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relay {
    /// Tells these lines from whatever else the job prints.
    tag: String,
    /// The launcher has been given the rank count.
    pub launcher_takes_ranks: bool,
}

#[derive(Serialize, Deserialize)]
struct Restart {
    relay: Relay,
    variables: Vec<(String, String)>,
    arguments: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Rank 0 is alive, and this is the case in hand.
    Alive(Option<String>),
    /// The report before its first result. With the results that follow, it survives the loss of rank 0.
    Begun(Box<Report>),
    Result(Box<CaseResult>),
    Ended(Box<Report>),
}

/// Becomes the command that a series asked for, if this process is one of its ranks. It restarts the
/// process, so that even the dynamic loader sees the variant's variables.
pub fn restart_as_variant(arguments: &[OsString]) -> Result<()> {
    let [_, command, encoded] = arguments else { return Ok(()) };
    if command != COMMAND {
        return Ok(());
    }
    let restart =
        BASE64.decode(encoded.as_encoded_bytes()).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let Restart { relay, variables, arguments } = restart.ok_or_else(|| {
        Error::usage("the launcher changed collbench's arguments, or the hosts have different versions of it")
    })?;
    let exec = |binary| {
        let mut command = std::process::Command::new(binary);
        for (name, value) in &variables {
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        command.args(&arguments).env(VARIABLE, serde_json::json!(relay).to_string()).exec()
    };
    Err(Error::failure(format!(
        "cannot restart as the variant: {}",
        std::env::current_exe().map_or_else(|error| error, exec)
    )))
}

impl Relay {
    pub fn new(launcher_takes_ranks: bool) -> Self {
        Self { tag: format!("collbench-{:016x}:", fastrand::u64(..)), launcher_takes_ranks }
    }

    /// The arguments that start a rank. They hold nothing that a shell or a launcher would act on.
    pub fn arguments(&self, variables: Vec<(String, String)>, arguments: Vec<OsString>) -> [String; 2] {
        let restart = serde_json::json!(Restart { relay: self.clone(), variables, arguments });
        [COMMAND.to_owned(), BASE64.encode(restart.to_string())]
    }

    /// The relay of the series that started this process, if one did.
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()
    }

    /// Starts a heartbeat, by which the series tells a long case from a launch that has hung.
    pub fn start_heartbeat(&self, progress: Arc<Progress>) {
        let relay = self.clone();
        std::thread::spawn(move || {
            while relay.send(&Message::Alive(progress.snapshot().case)).is_ok() {
                std::thread::sleep(HEARTBEAT);
            }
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

    fn send(&self, message: &Message) -> Result<()> {
        // The lock keeps the heartbeat out of a message. Each line is one write, which a pipe keeps whole.
        let _whole = std::io::stdout().lock();
        self.lines(message).iter().try_for_each(|line| console::print(line))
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
