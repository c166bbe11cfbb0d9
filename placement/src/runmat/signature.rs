//! What RunMat files a decision under. Fields are in its order, since its cache key hashes their JSON.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::problem::validate::{Verdict, identity, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Digest([u8; 32]);

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let digits = text
            .strip_prefix("sha256:")
            .filter(|digits| digits.len() == 64 && digits.bytes().all(is_digit));
        let digits = digits.ok_or("a digest is `sha256:` and 64 lowercase hexadecimal digits")?;
        Ok(Self(std::array::from_fn(|byte| {
            u8::from_str_radix(&digits[2 * byte..][..2], 16).unwrap_or(0)
        })))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest
            .0
            .iter()
            .fold("sha256:".to_owned(), |text, byte| text + &format!("{byte:02x}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Region {
    function: u32,
    ordinal: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Signature {
    region: Option<Region>,
    operation: String,
    runtime_facts: Digest,
    pub(super) revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Revision {
    pub program: Option<Program>,
    catalog: Digest,
    compiler: Digest,
    pub provider: Digest,
    pub policy: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Program {
    schema_version: u16,
    graph_digest: Digest,
    source_digest: Digest,
    semantic_schema: u32,
    compiler_schema: u32,
    runtime_fingerprint: Digest,
    catalog_fingerprint: Digest,
    compatibility_mode: String,
    domain_contributions: Vec<Contribution>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contribution {
    name: String,
    digest: Digest,
}

impl Signature {
    pub fn key(&self) -> Digest {
        Digest(Sha256::digest(serde_json::to_vec(self).expect("a signature has only string keys")).into())
    }

    pub(super) fn validate(&self) -> Verdict {
        identity(&self.operation)?;
        let Some(program) = &self.revision.program else {
            return Ok(());
        };
        let is_token = |text: &str, most: usize| {
            (1..=most).contains(&text.len())
                && text
                    .bytes()
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_'))
        };
        let contributions = &program.domain_contributions;
        let is_well_formed = program.schema_version == 1
            && program.semantic_schema.min(program.compiler_schema) > 0
            && is_token(&program.compatibility_mode, 32)
            && contributions.len() <= 32
            && contributions
                .iter()
                .all(|contribution| is_token(&contribution.name, 96))
            && contributions.is_sorted_by(|a, b| a.name < b.name);
        require(
            is_well_formed,
            "has a program revision that RunMat 0.6.2 does not define",
        )
    }
}
