//! A launch that is a user's own shell command, which writes a report or another tool's log to a file.

use std::path::PathBuf;
use std::time::Duration;

use super::process::{self, Finish};
use super::{Launched, Printed, Series};
use crate::io::{secrets, text};
use crate::model::{Error, Result, exit};
use crate::results::import::{self, Hints};

const PLACEHOLDER: &str = ShellLaunch::PLACEHOLDER;

pub struct ShellLaunch {
    pub command: String,
    /// Takes the place of the placeholder.
    pub file: PathBuf,
    pub hints: Hints,
    pub timeout: Duration,
}

impl ShellLaunch {
    pub const PLACEHOLDER: &str = "{json}";

    pub(super) fn launch(&self, series: &mut Series) -> Result<Launched> {
        let path = self.file.to_str().ok_or_else(|| {
            Error::usage(format!(
                "{} is not valid UTF-8; choose another folder with --keep",
                self.file.display()
            ))
        })?;
        let command = with_path(&self.command, path);
        secrets::learn(&command);
        let (shown, mut printed) = (secrets::hide(&command), Printed::new(None, &mut series.status));
        let listen = |line: &str| {
            printed.add(line);
            None
        };
        let finish = process::run(process::shell(&command), self.timeout, &series.signal, listen)
            .map_err(|error| Error::failure(format!("cannot run {shown}: {error}")))?;
        let last_lines = printed.into_last_lines();
        let reports = import::load(std::slice::from_ref(&self.file), &self.hints)
            .map(|loaded| Vec::from_iter(loaded.into_iter().flat_map(|loaded| loaded.reports)));
        let (code, trouble) = match finish {
            Finish::Exited(status) if status.success() && self.file.exists() => {
                return Ok(Launched {
                    reports: reports?,
                    code: exit::DONE,
                    failure: None,
                    notes: Vec::new(),
                });
            }
            Finish::Exited(status) if status.success() => (
                exit::RUN_FAILED,
                format!(
                    "wrote no report to {PLACEHOLDER}; if rank 0 is on another host, give --keep a shared folder"
                ),
            ),
            Finish::Exited(status) => {
                let missed_a_limit = reports.iter().flatten().any(|report| !report.limit_failures.is_empty());
                let code = match status.code().and_then(|code| u8::try_from(code).ok()) {
                    Some(code @ (exit::USAGE | exit::WRONG_DATA)) => code,
                    _ if missed_a_limit => exit::CHECK_FAILED,
                    _ => exit::RUN_FAILED,
                };
                (code, format!("failed ({status})"))
            }
            Finish::Overdue(time) => (
                exit::RUN_FAILED,
                format!("was ended after {}; raise --launch-timeout", humantime::format_duration(time)),
            ),
            Finish::Interrupted => (exit::RUN_FAILED, "was interrupted".to_owned()),
        };
        let output = if last_lines.is_empty() { "(no output)".to_owned() } else { last_lines.join("\n  ") };
        let failure = Some(format!("{trouble}\n  $ {shown}\n  {output}"));
        Ok(Launched { reports: reports.unwrap_or_default(), code, failure, notes: Vec::new() })
    }
}

/// Replaces each placeholder so that the shell reads the path as text, in quotes or out of them.
fn with_path(command: &str, path: &str) -> String {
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
        let printed = process::shell(&command).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), format!("{path}\n{path}\n{path}\nit's\"{path}\n"));
    }
}
