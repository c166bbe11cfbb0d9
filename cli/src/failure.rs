//! Why a command did not succeed, and the exit status that says so.

use std::fmt;
use std::path::Path;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// The arguments or files are at fault.
    Refused(String),
    /// The input was accepted, and something went wrong while running.
    Failed(String),
}

impl Failure {
    pub fn refused(cause: impl fmt::Display) -> Self {
        Self::Refused(cause.to_string())
    }

    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// Names the file that the failure is about.
    pub fn in_file(self, path: &Path) -> Self {
        self.at(path.display())
    }

    /// Names the place that the failure is about.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        let (Self::Refused(message) | Self::Failed(message)) = &mut self;
        *message = format!("{place}: {message}");
        self
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Refused(_) => 2,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(message) | Self::Failed(message)) = self;
        formatter.write_str(message)
    }
}

impl From<placewise::Error> for Failure {
    fn from(error: placewise::Error) -> Self {
        if error.is_refusal() {
            Self::refused(error)
        } else {
            Self::failed(error)
        }
    }
}

/// Turns an error about a file's contents into a refusal that names the file.
pub trait Refuse<T> {
    fn or_refuse(self, path: &Path) -> Result<T>;
}

impl<T, E: fmt::Display> Refuse<T> for Result<T, E> {
    fn or_refuse(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Failure::refused(cause).in_file(path))
    }
}
