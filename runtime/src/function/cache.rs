//! A compiled program's plans, by their guards.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::entry::{Entry, Stage};
use super::review::Schedule;
use crate::engine::Failure;
use crate::script::Script;

/// Bounded: the plan used longest ago makes way.
pub(crate) struct Cache {
    /// Lines with equal keys differ in the contents or the facts that they were made for.
    lines: FxHashMap<Box<[u64]>, SmallVec<[Line; 1]>>,
    len: usize,
    capacity: usize,
    clock: u64,
    pub last_miss: Option<String>,
    /// Why plans were last dropped, until a miss has reported it.
    forgotten_for: Option<String>,
    /// The scripts from before a parameter was replaced, which keep the other weights on their devices until there
    /// is a new plan.
    inherited: Vec<Arc<Script>>,
}

pub(super) struct Line {
    pub entry: Arc<Entry>,
    pub schedule: Schedule,
    last_used: u64,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        let (lines, inherited) = (FxHashMap::default(), Vec::new());
        Self {
            lines,
            len: 0,
            capacity,
            clock: 0,
            last_miss: None,
            forgotten_for: None,
            inherited,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The line with this key whose other guards hold.
    #[inline]
    pub(super) fn find(
        &mut self,
        key: &[u64],
        holds: impl Fn(&Stage) -> Result<bool, Failure>,
    ) -> Result<Option<&mut Line>, Failure> {
        for line in self.lines.get_mut(key).into_iter().flatten().rev() {
            if holds(&line.entry.stage)? {
                self.clock += 1;
                line.last_used = self.clock;
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    /// The line of a stage, unless it has been dropped.
    pub(super) fn line_of(&mut self, stage: &Arc<Stage>) -> Option<&mut Line> {
        self.lines
            .get_mut(&stage.key)?
            .iter_mut()
            .find(|line| Arc::ptr_eq(&line.entry.stage, stage))
    }

    /// The line that was used last, of those that `accepts` takes.
    pub(super) fn newest(&self, accepts: impl Fn(&Line) -> bool) -> Option<&Line> {
        self.lines
            .values()
            .flatten()
            .filter(|line| accepts(line))
            .max_by_key(|line| line.last_used)
    }

    /// Adds a plan that was made because no other's guards held. Returns what made way, to be dropped outside the lock.
    pub(super) fn insert(&mut self, entry: Arc<Entry>, schedule: Schedule, miss: String) -> Vec<Arc<Script>> {
        let mut dropped = std::mem::take(&mut self.inherited);
        if self.len == self.capacity {
            let oldest = self.lines.values().flatten().map(|line| line.last_used).min();
            dropped.extend(self.remove(|line| Some(line.last_used) == oldest));
        }
        (self.clock, self.len) = (self.clock + 1, self.len + 1);
        self.last_miss = Some(self.forgotten_for.take().unwrap_or(miss));
        let lines = self.lines.entry(entry.stage.key.clone()).or_default();
        lines.push(Line {
            entry,
            schedule,
            last_used: self.clock,
        });
        dropped
    }

    pub(super) fn forget(&mut self, reason: &str, matches: &dyn Fn(u32) -> bool) -> Vec<Arc<Script>> {
        let mut dropped = self.remove(|line| matches(line.entry.prepared.script.sites));
        if !dropped.is_empty() {
            self.forgotten_for = Some(reason.to_owned());
        }
        dropped.append(&mut self.inherited);
        dropped
    }

    fn remove(&mut self, matches: impl Fn(&Line) -> bool) -> Vec<Arc<Script>> {
        let mut dropped = Vec::new();
        self.lines.retain(|_, lines| {
            dropped.extend(
                lines
                    .iter()
                    .filter(|line| matches(line))
                    .map(|line| line.entry.prepared.script.clone()),
            );
            lines.retain(|line| !matches(line));
            !lines.is_empty()
        });
        self.len -= dropped.len();
        dropped
    }

    pub(super) fn scripts(&self) -> Vec<Arc<Script>> {
        let own = self
            .lines
            .values()
            .flatten()
            .map(|line| &line.entry.prepared.script);
        own.chain(&self.inherited).cloned().collect()
    }

    pub(super) fn inherit(&mut self, scripts: Vec<Arc<Script>>) {
        (self.inherited, self.forgotten_for) = (scripts, Some("a parameter was replaced".into()));
    }
}
