//! Facts: what the embedder knows and placewise does not, as guards on plans.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use placewise_placement::Guard;

/// Something that the embedder knows and placewise does not, such as that a function has not been redefined. Code that
/// [assumes](crate::Implementation::assuming) it runs only until it changes. Clones are the same fact.
#[derive(Clone, Debug)]
pub struct Fact(Arc<FactInner>);

#[derive(Debug)]
struct FactInner {
    name: String,
    id: u64,
    revision: AtomicU64,
}

/// A fact at the revision that it had when it was looked at.
#[derive(Clone, Debug)]
pub(crate) struct FactRevision {
    pub fact: Fact,
    pub revision: u64,
}

impl Fact {
    /// A fact at revision 0, with a name for explanations.
    pub fn new(name: impl Into<String>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(FactInner {
            name: name.into(),
            id,
            revision: AtomicU64::new(0),
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its revision now.
    pub fn revision(&self) -> u64 {
        self.0.revision.load(Ordering::Acquire)
    }

    /// Moves it to a revision, new or old. Calls that start later pick the plans that were made for that one.
    pub fn set_revision(&self, revision: u64) {
        self.0.revision.store(revision, Ordering::Release);
    }
}

impl FactRevision {
    pub fn now(fact: &Fact) -> Self {
        Self {
            fact: fact.clone(),
            revision: fact.revision(),
        }
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        self.fact.revision() == self.revision
    }

    /// Whether both are of one fact, at different revisions.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.fact.0.id == other.fact.0.id && self.revision != other.revision
    }

    pub fn guard(&self) -> Guard {
        Guard::Fact {
            id: self.fact.0.id,
            revision: self.revision,
        }
    }

    /// The words for its guard's failure.
    pub fn describe_change(&self) -> String {
        format!("the fact {:?} has changed", self.fact.name())
    }
}
