//! The one error type. Its kind decides the exit code.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A gate's command missed a limit.
    CheckFailed,
    /// Bad flags, config or input file.
    Usage,
    /// A backend is unavailable, a rank was lost, or a resource ran out.
    Failure,
    /// A collective returned wrong data.
    WrongData,
}

/// What went wrong and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    /// Set when this rank only noticed another's trouble, so that it is not blamed itself.
    pub(crate) peer: Option<usize>,
}

/// How an error travels between ranks. Kept apart, so that its layout is no part of the public API.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
pub struct SentError {
    kind: ErrorKind,
    message: String,
    peer: Option<usize>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), peer: None }
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn failure(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failure, message)
    }

    pub(crate) fn wrong_data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::WrongData, message)
    }

    /// The connection to world rank `peer` broke or carried nonsense.
    pub(crate) fn from_peer(peer: usize, message: impl Into<String>) -> Self {
        Self { peer: Some(peer), ..Self::failure(message) }
    }

    /// The cause alone of a flag that was refused.
    pub(crate) fn from_parser(error: clap::Error) -> Self {
        Self::usage(error.to_string().split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
    }

    /// The error that ends a command with this code.
    pub(crate) fn with_code(code: u8, message: impl Into<String>) -> Self {
        let kind = match code {
            super::exit::CHECK_FAILED => ErrorKind::CheckFailed,
            super::exit::USAGE => ErrorKind::Usage,
            super::exit::WRONG_DATA => ErrorKind::WrongData,
            _ => ErrorKind::Failure,
        };
        Self::new(kind, message)
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::CheckFailed => super::exit::CHECK_FAILED,
            ErrorKind::Usage => super::exit::USAGE,
            ErrorKind::Failure => super::exit::RUN_FAILED,
            ErrorKind::WrongData => super::exit::WRONG_DATA,
        }
    }

    pub(crate) fn context(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
