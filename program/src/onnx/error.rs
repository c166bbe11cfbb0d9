//! Why a model was not loaded.

use std::fmt::Display;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {cause}", .path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("this is not an ONNX model: {0}")]
    NotOnnx(String),
    #[error("the model is damaged: {0}")]
    Invalid(String),
    /// Past one of [`limits`](super::limits).
    #[error("{0}")]
    Limit(String),
    /// All that the model needs and placewise lacks, each with where it is first used.
    #[error("the model needs what placewise lacks:{}{}", bullets("operator", .operators), bullets("type", .types))]
    Unsupported {
        operators: Vec<String>,
        types: Vec<String>,
        /// Why another runtime cannot run these in placewise's place, if it cannot.
        obstacle: Option<&'static str>,
    },
}

fn bullets(kind: &str, entries: &[String]) -> String {
    entries
        .iter()
        .map(|entry| format!("\n  {kind} {entry}"))
        .collect()
}

/// Why one node, tensor or type was not taken. The importer adds where it is.
#[derive(Debug)]
pub(super) enum Refusal {
    /// An operator, or a form of one, in words that follow its name.
    Form(String),
    Type(String),
    Invalid(String),
    Load(LoadError),
}

impl Refusal {
    pub fn invalid(cause: impl Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<crate::ProgramError> for Refusal {
    fn from(cause: crate::ProgramError) -> Self {
        Self::invalid(cause)
    }
}
