//! A session as versioned JSON.

use serde::{Deserialize, Serialize};

use super::decision::Decision;
use super::learned::{Learned, Selection, Subject};
use super::{PlanKey, Session};
use crate::json::{self, FormatError, Version};
use crate::runmat::session::Entry;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    version: Version<2>,
    /// Least recently used first.
    decisions: Vec<SavedDecision>,
    #[serde(default)]
    runmat: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedDecision {
    key: PlanKey,
    selection: Option<Selection>,
    learned: Learned,
}

impl Session {
    /// Writes each key's choice, timings and failures as JSON. Problems and options are not saved.
    pub fn save(&self) -> String {
        let saved = |(&key, decision): (&PlanKey, &Decision)| SavedDecision {
            key,
            selection: decision.selection(),
            learned: decision.learned.clone(),
        };
        let decisions: Vec<_> = self.decisions.iter().rev().map(saved).collect();
        let mut selected = decisions
            .iter()
            .filter_map(|decision| decision.selection.as_ref())
            .flatten();
        json::write_compact(&Saved {
            version: Version(if selected.any(Subject::is_about_a_value) {
                2
            } else {
                1
            }),
            decisions,
            runmat: self.runmat.iter().rev().map(|(_, entry)| entry.clone()).collect(),
        })
    }

    /// Takes in what [`save`](Self::save) wrote, in place of what is known about the same keys. On an error
    /// nothing changes.
    pub fn restore(&mut self, json: impl AsRef<[u8]>) -> Result<(), FormatError> {
        let saved: Saved = json::read_versioned(json.as_ref(), "session", 2)?;
        for SavedDecision {
            key,
            selection,
            learned,
        } in saved.decisions
        {
            self.insert(key, Decision::restore(learned, selection));
        }
        for entry in saved.runmat {
            let signature = entry.signature.clone();
            *self.runmat_entry(&signature) = entry;
        }
        Ok(())
    }
}
