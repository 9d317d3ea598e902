//! Runs a user's command through `sh`, with a deadline, and ends its whole process group if it must.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::io::text;
use crate::job::deadlines::COMMAND_GRACE;
use crate::job::signals;
use crate::model::{Error, Result};

pub const PLACEHOLDER: &str = "{json}";
/// This is long enough that waking does not disturb the measurement.
const SIGNAL_CHECK: Duration = Duration::from_millis(200);
const SHOWN_OUTPUT_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Finish {
    Exited(ExitStatus),
    TimedOut,
    Interrupted { signal: u8 },
}

pub struct Shell {
    timeout: Duration,
    /// The signal that asked this process to stop.
    signal: Arc<OnceLock<u8>>,
}

impl Shell {
    pub fn new(timeout: Duration) -> Result<Self> {
        Ok(Self { timeout, signal: signals::record_first()? })
    }

    /// How it finished, and the end of what it printed.
    pub fn run(&self, command: &str) -> Result<(Finish, String)> {
        let attempt = || {
            let mut output = tempfile::tempfile()?;
            let finish = self.supervise(command, &output)?;
            Ok((finish, tail(&mut output)?))
        };
        attempt().map_err(|error: std::io::Error| Error::failure(format!("cannot run {command}: {error}")))
    }

    fn interruption(&self) -> Option<Finish> {
        self.signal.get().map(|&signal| Finish::Interrupted { signal })
    }

    fn supervise(&self, command: &str, output: &File) -> std::io::Result<Finish> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", command])
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        let mut child = shell.process_group(0).spawn()?;
        let (group, started) = (Pid::from_child(&child), Instant::now());
        let (sender, exited) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(child.wait()))?;
        let finish = loop {
            if let Ok(status) = exited.recv_timeout(SIGNAL_CHECK) {
                return Ok(self.interruption().unwrap_or(Finish::Exited(status?)));
            }
            if let Some(finish) =
                self.interruption().or((started.elapsed() > self.timeout).then_some(Finish::TimedOut))
            {
                break finish;
            }
        };
        // These fail only when the group is already gone.
        let _ = kill_process_group(group, Signal::TERM);
        let asked = Instant::now();
        while test_kill_process_group(group).is_ok() {
            if asked.elapsed() > COMMAND_GRACE {
                let _ = kill_process_group(group, Signal::KILL);
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(finish)
    }
}

fn tail(output: &mut File) -> std::io::Result<String> {
    let start = output.metadata()?.len().saturating_sub(SHOWN_OUTPUT_BYTES);
    output.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    output.take(SHOWN_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    let lines: Vec<_> =
        String::from_utf8_lossy(&bytes).lines().map(|line| format!("  {}", text::plain(line))).collect();
    Ok(lines.join("\n"))
}

/// Replaces each placeholder so that the shell reads the path as text, in quotes or out of them.
pub fn with_path(command: &str, path: &str) -> String {
    if path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return command.replace(PLACEHOLDER, path);
    }
    let quoted = text::shell(path);
    let mut filled = String::new();
    let (mut open_quote, mut escaped) = (None, false);
    for (index, piece) in command.split(PLACEHOLDER).enumerate() {
        if index > 0 {
            let quote = open_quote.map(String::from).unwrap_or_default();
            // A backslash just before would cancel the quoting.
            filled.truncate(filled.len() - usize::from(std::mem::take(&mut escaped)));
            filled.extend([&quote, &quoted, &quote].map(String::as_str));
        }
        filled.push_str(piece);
        for c in piece.chars() {
            match (open_quote, c) {
                _ if escaped => escaped = false,
                (None | Some('"'), '\\') => escaped = true,
                (None, '\'' | '"') => open_quote = Some(c),
                (Some(open), _) if open == c => open_quote = None,
                _ => {}
            }
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_reads_an_awkward_path_as_text() {
        let path = r#"/a b/it's "$HOME" `x`;\*.json"#;
        let command = with_path(r#"printf '%s\n' {json} '{json}' "{json}" "it's"\"{json}"#, path);
        let printed = Command::new("/bin/sh").args(["-c", &command]).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), format!("{path}\n{path}\n{path}\nit's\"{path}\n"));
    }
}
