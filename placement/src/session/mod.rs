//! Planning that remembers and learns.

mod correct;
mod decision;
pub(crate) mod learned;
mod observation;
mod retry;
mod saved;

use std::hash::Hash;
use std::sync::Arc;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use decision::Decision;
pub use observation::Observation;

use crate::{Plan, Problem, SolveError, Solver, runmat};

/// Keeps a bounded cache of decisions, and corrects them from what the caller measures.
///
/// It has no clock. Run the plan that [`plan`](Self::plan) gives, report some calls to
/// [`observe`](Self::observe), and ask for the plan again when that says so. A trial is an ordinary plan that
/// runs in the usual one's place, so no call ever runs twice.
///
/// ```
/// use placewise_placement::*;
///
/// let mut builder = Problem::builder();
/// let sort = builder.add_region(Region::new("sort"));
/// let quick = builder.add_candidate(Candidate::new("quick", sort, CandidateKind::CpuLibrary, Cost::execution(100)));
/// let radix = builder.add_candidate(Candidate::new("radix", sort, CandidateKind::CpuLibrary, Cost::execution(150)));
/// let problem = builder.build()?;
///
/// let (mut session, key) = (Session::new(), PlanKey::new(1, 0));
/// let mut plan = session.plan(key, &problem)?;
/// assert_eq!(plan.steps[0].candidate, quick);
/// while !session.is_settled(key) {
///     let measured_ns = if plan.steps[0].candidate == quick { 400 } else { 160 };
///     if session.observe(key, Observation::call(measured_ns)) == Advice::Replan {
///         plan = session.plan(key, &problem)?;
///     }
/// }
/// assert_eq!(plan.steps[0].candidate, radix);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) options: SessionOptions,
    decisions: LruCache<PlanKey, Decision>,
    pub(crate) runmat: LruCache<runmat::Digest, runmat::session::Entry>,
}

/// What a decision is filed under. The numbers are the caller's own, such as hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanKey {
    /// The program and its revision.
    pub program: u64,
    /// What was known about the call: shapes, types, residency.
    pub signature: u64,
    /// The devices and their drivers.
    pub provider: u64,
    /// The caller's settings.
    pub policy: u64,
}

impl PlanKey {
    /// A key whose provider and policy are 0.
    pub const fn new(program: u64, signature: u64) -> Self {
        Self {
            program,
            signature,
            provider: 0,
            policy: 0,
        }
    }

    /// Sets the revision of the devices.
    #[must_use]
    pub fn with_provider(self, provider: u64) -> Self {
        Self { provider, ..self }
    }

    /// Sets the revision of the caller's settings.
    #[must_use]
    pub fn with_policy(self, policy: u64) -> Self {
        Self { policy, ..self }
    }
}

/// Which decisions to forget, with all that was learned about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Invalidation {
    /// Every decision.
    All,
    /// Those whose key has this program.
    Program(u64),
    /// Those whose key has this provider.
    Provider(u64),
    /// Those whose key has this policy.
    Policy(u64),
    /// The one with this very key.
    Signature(PlanKey),
}

/// What the caller should do after an observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Go on with the same plan.
    Keep,
    /// Ask for the plan again: the decision has changed, a trial begins or ends, or the key is unknown.
    Replan,
}

/// How a session decides. Start from the default and change fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The most keys that are remembered: 256. The least recently used is evicted first.
    pub capacity: usize,
    /// Keeps each key's first plan for as long as it is valid, and ignores timings. Off.
    pub frozen: bool,
    /// The fraction of a call's time that a switch must save, beyond the timings' own noise: 0.05.
    pub clear_gain: f64,
    /// The fraction of the running time that trials may lose in the long run: 0.05. Zero allows none.
    pub trial_share: f64,
    /// The budget of each solve, if not the solver's default.
    pub work_limit: Option<u64>,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            capacity: 256,
            frozen: false,
            clear_gain: 0.05,
            trial_share: 0.05,
            work_limit: None,
        }
    }
}

impl SessionOptions {
    pub(crate) fn solver(&self) -> Solver<'static> {
        self.work_limit
            .map_or_else(Solver::new, |units| Solver::new().with_work_limit(units))
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::with_options(SessionOptions::default())
    }
}

impl Session {
    /// An empty session with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty session.
    pub fn with_options(options: SessionOptions) -> Self {
        // A bounded `LruCache` allocates for its whole capacity when it is cloned, so `make_room` keeps the bound.
        Self {
            options,
            decisions: LruCache::unbounded(),
            runmat: LruCache::unbounded(),
        }
    }

    /// The checked plan to run for a key. Its problem is `problem` with corrected costs and the same ids.
    ///
    /// Nothing is solved if the key last came with an equal problem. If the problem has changed, what was
    /// learned carries over to the candidates with the same identity, regions and device.
    pub fn plan(&mut self, key: PlanKey, problem: &Problem) -> Result<Arc<Plan>, SolveError> {
        make_room(&mut self.decisions, &key, self.options.capacity);
        self.decisions
            .get_or_insert_mut(key, Decision::default)
            .plan(problem, &self.options)
    }

    /// Learns from a run of the plan last given for a key. Now and then this solves the problem again.
    pub fn observe(&mut self, key: PlanKey, observation: Observation<'_>) -> Advice {
        match self.decisions.get_mut(&key) {
            Some(decision) => decision.observe(&observation, &self.options),
            None => Advice::Replan,
        }
    }

    /// Whether a key's plan has been measured and no trial is near, so that timing a few calls is enough.
    pub fn is_settled(&self, key: PlanKey) -> bool {
        self.decisions
            .peek(&key)
            .is_some_and(|decision| decision.is_settled(&self.options))
    }

    /// The plan last given for a key, with its costs as they have been corrected since. It solves nothing.
    pub fn current(&self, key: PlanKey) -> Option<Arc<Plan>> {
        self.decisions.peek(&key)?.running()
    }

    /// Forgets decisions, and the timings and failures behind them.
    pub fn invalidate(&mut self, which: Invalidation) {
        if which == Invalidation::All {
            self.runmat.clear();
        }
        self.decisions.retain(|key, _| match which {
            Invalidation::All => false,
            Invalidation::Program(program) => key.program != program,
            Invalidation::Provider(provider) => key.provider != provider,
            Invalidation::Policy(policy) => key.policy != policy,
            Invalidation::Signature(exact) => *key != exact,
        });
    }

    /// The number of keys that are remembered.
    pub fn remembered(&self) -> usize {
        self.decisions.len() + self.runmat.len()
    }

    /// Moves one key's decision into a session of its own with the same options, which is empty if the key is unknown.
    ///
    /// Threads that share a session can use this to solve outside its lock: split the key off, plan or observe in
    /// the result, and [`merge`](Self::merge) that back.
    #[must_use = "dropping the result forgets the key"]
    pub fn split_off(&mut self, key: PlanKey) -> Self {
        let mut part = Self::with_options(self.options.clone());
        if let Some(decision) = self.decisions.pop(&key) {
            part.decisions.put(key, decision);
        }
        part
    }

    /// Takes in another session's decisions as the most recently used, in place of what is known about the same keys.
    /// This session's options and capacity apply.
    pub fn merge(&mut self, mut other: Self) {
        while let Some((key, decision)) = other.decisions.pop_lru() {
            self.insert(key, decision);
        }
        while let Some((key, entry)) = other.runmat.pop_lru() {
            make_room(&mut self.runmat, &key, self.options.capacity);
            self.runmat.put(key, entry);
        }
    }

    /// Raises [`SessionOptions::capacity`] to this many keys, if it is lower.
    pub fn grow(&mut self, capacity: usize) {
        self.options.capacity = self.options.capacity.max(capacity);
    }

    fn insert(&mut self, key: PlanKey, decision: Decision) {
        make_room(&mut self.decisions, &key, self.options.capacity);
        self.decisions.put(key, decision);
    }
}

/// Evicts the least recently used entry, if adding `key` would pass the capacity.
pub(crate) fn make_room<K: Eq + Hash, V>(cache: &mut LruCache<K, V>, key: &K, capacity: usize) {
    if cache.len() >= capacity && !cache.contains(key) {
        cache.pop_lru();
    }
}
