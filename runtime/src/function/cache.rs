//! A function's plans, by their guards. When it is full, the least recently used is evicted.

use std::sync::Arc;

use lru::LruCache;
use placewise_placement::PlanKey;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::coarse_clock::ShortCalls;
use super::guards::GuardCheck;
use super::lifecycle::{Action, Lifecycle, PlanEvent, PlanState};
use super::points::ProgramPoint;
use super::sessions::Sessions;
use super::stage::Stage;
use super::tuning::Tuning;
use crate::devices::{DeviceId, Machine, PerMemory};
use crate::execute::{PreparedSchedule, Successor};
use crate::planning::{Placement, Solution};
use crate::sync::lock;
use crate::tensor::Input;

/// One plan for one stage. Planning again makes another.
pub(super) struct CachedPlan {
    pub stage: Arc<Stage>,
    pub placement: Placement,
    pub prepared: Arc<PreparedSchedule>,
    /// The snapshot that it was planned from.
    pub machine: Machine,
    pub tuning: Tuning,
    pub short_calls: ShortCalls,
}

pub(super) struct CacheEntry {
    pub plan: Arc<CachedPlan>,
    lifecycle: Lifecycle,
}

pub(super) struct PlanCache {
    /// By the ids of their stages.
    entries: LruCache<u64, CacheEntry, FxBuildHasher>,
    /// The stages with each key, the newest last. They differ in the contents or the facts that they were made for.
    by_key: FxHashMap<Arc<[u64]>, SmallVec<[Arc<Stage>; 1]>>,
    capacity: usize,
    /// The places in the program where a stage has begun. Each after the first adds one to the capacity, or a call of
    /// many stages would evict its own plans.
    stages: FxHashSet<u64>,
    pub last_miss: Option<String>,
    /// Why plans were last evicted all at once, until a miss has reported it.
    eviction_reason: Option<String>,
    /// It keeps weights on their devices until there is a new plan.
    inherited: Vec<Inherited>,
    margins: Option<(PlanKey, PerMemory<u64>)>,
}

/// A schedule from before a parameter was replaced, or the successor of a plan that has made way for it.
pub(super) type Inherited = Arc<dyn Send + Sync>;

pub(super) enum Lookup<'a> {
    Hit(&'a mut CacheEntry),
    Miss,
    /// Download this argument with the lock released, and look again.
    NeedsContents(usize),
}

/// What has left the cache. Dropping it may free a device's memory, so that is done with the lock released.
#[must_use]
#[derive(Default)]
pub(super) struct Evicted {
    plans: Vec<Arc<CachedPlan>>,
    _inherited: Vec<Inherited>,
}

impl CachedPlan {
    /// Its solution, at the costs that feedback has measured since it was solved.
    pub fn measured_solution(&self, sessions: &Sessions) -> Option<Solution> {
        let solution = self.placement.solution.as_ref()?;
        let current = sessions.current(self.stage.lowered.spec.key);
        current
            .and_then(|plan| solution.with_costs_of(plan))
            .or_else(|| Some(solution.clone()))
    }

    pub fn new(
        stage: &Arc<Stage>,
        placement: Placement,
        prepared: Arc<PreparedSchedule>,
        machine: Machine,
    ) -> Arc<Self> {
        Arc::new(Self {
            stage: stage.clone(),
            placement,
            prepared,
            machine,
            tuning: Tuning::default(),
            short_calls: ShortCalls::default(),
        })
    }
}

impl CacheEntry {
    #[inline]
    pub fn report(&mut self, event: PlanEvent) -> Action {
        let (lifecycle, action) = self.lifecycle.next(event);
        self.lifecycle = lifecycle;
        action
    }

    pub fn state(&self) -> PlanState {
        self.lifecycle.state
    }
}

/// A node of a plan's graph takes about 2 kB, with its share of the regions and kernels.
const NODES_PER_PLAN: usize = 384;

fn nodes_of(plan: &CachedPlan) -> usize {
    plan.stage.lowered.graph.nodes.len()
}

impl PlanCache {
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: LruCache::unbounded_with_hasher(FxBuildHasher),
            by_key: FxHashMap::default(),
            capacity,
            stages: FxHashSet::default(),
            last_miss: None,
            eviction_reason: None,
            inherited: Vec::new(),
            margins: None,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn find(&mut self, key: &[u64], arguments: &[Input<'_>]) -> Lookup<'_> {
        for stage in self.by_key.get(key).into_iter().flatten().rev() {
            match stage.guards.check(arguments) {
                GuardCheck::Holds => {
                    return self.entries.get_mut(&stage.id).map_or(Lookup::Miss, Lookup::Hit);
                }
                GuardCheck::NeedsContents(position) => return Lookup::NeedsContents(position),
                GuardCheck::Fails => {}
            }
        }
        Lookup::Miss
    }

    /// The entry of a stage, unless it has been evicted.
    pub fn entry_of(&mut self, stage: &Stage) -> Option<&mut CacheEntry> {
        self.entries.peek_mut(&stage.id)
    }

    /// Whether the plans of the last call's stages are there to stay. Of a loop's body, only the last plan counts, and
    /// none that has run just once, as those of a value that grows do.
    pub fn is_settled(&self, start: &ProgramPoint) -> bool {
        let is_settled = |state| matches!(state, PlanState::Fixed | PlanState::Settled { .. });
        let mut seen = FxHashSet::default();
        for entry in self.entries() {
            let point = &entry.plan.stage.point;
            let is_passing = point.routine != start.routine && !entry.lifecycle.was_called();
            if seen.insert(point.id) && !is_passing && !is_settled(entry.state()) {
                return false;
            }
            if point.is_like(start) {
                break;
            }
        }
        self.margins.is_none() && !seen.is_empty()
    }

    /// The most recently used first.
    pub fn entries(&self) -> impl Iterator<Item = &CacheEntry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    /// Adds a plan that was made because no other's guards held, for the reason `miss`.
    pub fn insert(&mut self, plan: Arc<CachedPlan>, state: PlanState, miss: String) -> Evicted {
        let mut evicted = self.take_inherited();
        self.margins = None;
        self.stages.insert(plan.stage.point.fingerprint());
        if self.len() >= self.capacity.saturating_add(self.stages.len() - 1)
            && let Some((&oldest, _)) = self.entries.peek_lru()
        {
            self.evict(oldest, &mut evicted);
        }
        if nodes_of(&plan) > NODES_PER_PLAN {
            self.evict_used_once(nodes_of(&plan), &mut evicted);
        }
        self.last_miss = Some(self.eviction_reason.take().unwrap_or(miss));
        self.by_key
            .entry(plan.stage.guards.key.clone())
            .or_default()
            .push(plan.stage.clone());
        self.entries.put(
            plan.stage.id,
            CacheEntry {
                lifecycle: Lifecycle::new(state).passing_for(plan.stage.passing_calls()),
                plan,
            },
        );
        evicted
    }

    /// Bounds the memory of plans that took a nearby shape's decision and served one call, as a decoder's do for each
    /// token. Past [`NODES_PER_PLAN`] for each place in the cache, the oldest go.
    fn evict_used_once(&mut self, mut nodes: usize, evicted: &mut Evicted) {
        let mut too_old = Vec::new();
        for entry in self.entries() {
            if matches!(entry.state(), PlanState::Reused { .. }) && !entry.lifecycle.was_called() {
                nodes += nodes_of(&entry.plan);
                if nodes > self.capacity.saturating_mul(NODES_PER_PLAN) {
                    too_old.push(entry.plan.stage.id);
                }
            }
        }
        for id in too_old {
            self.evict(id, evicted);
        }
    }

    pub fn evict_users_of(&mut self, device: DeviceId, reason: &str) -> Evicted {
        let mut evicted = self.take_inherited();
        let users = self
            .entries()
            .filter(|entry| entry.plan.prepared.devices.contains(device));
        for id in users.map(|entry| entry.plan.stage.id).collect::<Vec<_>>() {
            self.evict(id, &mut evicted);
            self.eviction_reason = Some(reason.to_owned());
        }
        evicted
    }

    /// Evicts a stage's plan, so that the next call can prepare a better one in its memory.
    pub fn make_way(&mut self, stage: &Stage, successor: Successor) -> Evicted {
        let mut evicted = self.take_inherited();
        self.evict(stage.id, &mut evicted);
        self.inherited.push(Arc::new(successor));
        self.margins = Some((stage.lowered.spec.key, lock(&stage.margins).clone()));
        self.eviction_reason = Some("a better plan needed the last one's memory".into());
        evicted
    }

    /// The margins of the stage with this key, if it has just made way. The session knows its problem with those.
    pub fn take_margins(&mut self, key: PlanKey) -> Option<PerMemory<u64>> {
        self.margins
            .take_if(|(known, _)| *known == key)
            .map(|(_, margins)| margins)
    }

    fn evict(&mut self, id: u64, evicted: &mut Evicted) {
        let Some(CacheEntry { plan, .. }) = self.entries.pop(&id) else {
            return;
        };
        let key = &plan.stage.guards.key;
        if let Some(stages) = self.by_key.get_mut(key) {
            stages.retain(|stage| stage.id != id);
            if stages.is_empty() {
                self.by_key.remove(key);
            }
        }
        evicted.plans.push(plan);
    }

    fn take_inherited(&mut self) -> Evicted {
        Evicted {
            plans: Vec::new(),
            _inherited: std::mem::take(&mut self.inherited),
        }
    }

    /// Every schedule that it keeps alive.
    pub fn schedules(&self) -> Vec<Inherited> {
        let own = self
            .entries()
            .map(|entry| entry.plan.prepared.clone() as Inherited);
        own.chain(self.inherited.iter().cloned()).collect()
    }

    pub fn inherit(&mut self, schedules: Vec<Inherited>) {
        self.inherited = schedules;
        self.eviction_reason = Some("a parameter was replaced".into());
    }
}
