//! Reading and writing the JSON formats.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ProblemError;

const MAX_JSON_BYTES: usize = 1 << 30;

/// A document that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// It is not JSON, is cut short, or has a field that is missing, unknown or of the wrong type.
    #[error("not a valid {document}: {cause}")]
    #[non_exhaustive]
    Syntax {
        /// What it was read as, such as `plan`.
        document: &'static str,
        /// What is wrong, with the line and column.
        cause: String,
    },
    /// A later release wrote it.
    #[error(
        "the {document} has format version {found}, and this release reads up to {supported}: upgrade placewise"
    )]
    #[non_exhaustive]
    FutureVersion {
        /// What it was read as.
        document: &'static str,
        /// Its version.
        found: u64,
        /// The latest version that this release reads.
        supported: u64,
    },
    /// It is well formed, but contradicts itself or passes a size limit.
    #[error(transparent)]
    Invalid(#[from] ProblemError),
}

/// The `version` field of a format whose latest version is `N`. A document is written with the lowest version that can
/// express it, so that earlier releases read it where they can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Version<const N: u64>(pub u64);

impl<const N: u64> Serialize for Version<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.0)
    }
}

impl<'de, const N: u64> Deserialize<'de> for Version<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u64::deserialize(deserializer)? {
            found if (1..=N).contains(&found) => Ok(Self(found)),
            found => Err(serde::de::Error::custom(format!(
                "version {found} is unknown, expected 1 to {N}"
            ))),
        }
    }
}

impl<const N: u64> JsonSchema for Version<N> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": 1, "maximum": N })
    }
}

pub(crate) fn read<T: DeserializeOwned>(json: &[u8], document: &'static str) -> Result<T, FormatError> {
    crate::problem::validate::at_most(json.len(), MAX_JSON_BYTES, "bytes")
        .map_err(|cause| ProblemError::new(format!("the {document}"), cause))?;
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|error| {
        let place = if error.is_eof() {
            "the text is cut short: ".into()
        } else {
            path_to_error::<T>(json)
                .map(|path| format!("{path}: "))
                .unwrap_or_default()
        };
        // The message may quote a key, which must not reach a terminal as an escape sequence.
        FormatError::Syntax {
            document,
            cause: format!("{place}{error}").replace(char::is_control, "\u{fffd}"),
        }
    })
}

/// The field at fault, such as `candidates[3].cost`. Tracking it is slow, so the document is only read again for it.
fn path_to_error<T: DeserializeOwned>(json: &[u8]) -> Option<String> {
    let error =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json)).err()?;
    error.path().iter().next().map(|_| error.path().to_string())
}

/// Reads a document of our own. If that fails, a version from the future is the likelier cause.
pub fn read_versioned<T: DeserializeOwned>(
    json: &[u8],
    document: &'static str,
    supported: u64,
) -> Result<T, FormatError> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    read(json, document).map_err(|error| match read(json, document) {
        Ok(Header { version: found }) if found > supported => FormatError::FutureVersion {
            document,
            found,
            supported,
        },
        _ => error,
    })
}

pub fn write(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("the formats have only string keys") + "\n"
}

pub fn schema<T: JsonSchema>() -> String {
    write(&schemars::schema_for!(T))
}

pub(crate) fn write_compact(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("the formats have only string keys") + "\n"
}
