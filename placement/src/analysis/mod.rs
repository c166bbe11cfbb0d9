//! Why a plan is as it is. All of this is worked out on demand, from the plan alone.

mod change;
mod counterfactual;
mod peak;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

pub use change::Change;
pub use counterfactual::{Counterfactual, CurvePoint, Forced};
pub use peak::{Held, Peak};
use rustc_hash::FxHashMap;

use crate::native::choices::{Choice, Memories, Obstacle, obstacle};
use crate::schedule::{Assignment, Scheduler};
use crate::{
    CandidateId, CheckError, DeviceId, Limit, MemoryId, Name, Pin, Plan, ProblemBuilder, RegionId,
    SolveError, Solver, Transfer, check, native,
};

/// The work that solving again for every candidate of a plan may take, and the least for each region of a solve.
const WORK_FOR_ALL: u64 = 1_000_000_000;
const WORK_PER_REGION: u64 = 8_000;
const WORK_PER_SCHEDULED_REGION: u64 = 200_000;
/// The same for only scheduling the plan again.
const WORK_TO_SCHEDULE_REGION: u64 = 200;

/// Answers questions about a valid plan.
///
/// ```
/// use placewise_placement::*;
///
/// let mut builder = Problem::builder();
/// let region = builder.add_region(Region::new("sum"));
/// for (identity, ns) in [("simd", 100), ("scalar", 350)] {
///     let cost = Cost::execution(ns).with_confidence(Confidence::Exact);
///     builder.add_candidate(Candidate::new(identity, region, CandidateKind::GenericNativeCpu, cost));
/// }
/// let plan = solve(&builder.build()?)?;
/// let rejections = Analysis::new(&plan)?.rejections(region);
/// assert_eq!(rejections[0].reason, Reason::Loses { at_least_ns: 250, at_most_ns: Some(250) });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Analysis<'a> {
    plan: &'a Plan,
    memories: Memories,
    bounds: OnceLock<native::CandidateBounds>,
    reasons: Vec<OnceLock<Reason>>,
    /// Many regions ask about the same changes.
    changed: Mutex<FxHashMap<Change, Option<Arc<Plan>>>>,
}

/// A way to run a region that a plan does not take.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The candidate, or `None` for a device that offered none.
    pub candidate: Option<CandidateId>,
    /// Where it would have run.
    pub device: DeviceId,
    /// Why it does not.
    pub reason: Reason,
}

/// Why a plan does not use a candidate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It was ruled out, as by a failed guard, in these words.
    Guard(Name),
    /// The device offered nothing, in these words.
    NoSupport(Name),
    /// It needs a device that is lost.
    LostDevice,
    /// A pin asks for something else.
    Pinned,
    /// No plan with it fits in this memory.
    Memory(MemoryId),
    /// No plan can use it, for another reason.
    Impossible(String),
    /// The best plan with it has a higher objective than the best of all. The two ends are equal when both
    /// are proved optimal. The lower end is below zero only if this plan is not.
    Loses {
        /// The least that it can lose.
        at_least_ns: i64,
        /// The most, if a plan with it was found.
        at_most_ns: Option<i64>,
    },
}

/// Something that does one thing at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Resource {
    /// A device.
    Device(DeviceId),
    /// All the links from one memory to another.
    Link {
        /// The memory that they read.
        from: MemoryId,
        /// The memory that they write.
        to: MemoryId,
    },
}

/// How long a resource is busy in a warm call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// The resource.
    pub resource: Resource,
    /// The expected time of its steps, or of its transfers.
    pub busy_ns: u64,
}

impl<'a> Analysis<'a> {
    /// Checks the plan. Its other stages each need an analysis of their own.
    pub fn new(plan: &'a Plan) -> Result<Self, CheckError> {
        check(plan)?;
        let reasons = plan
            .problem
            .candidates()
            .iter()
            .map(|_| OnceLock::new())
            .collect();
        Ok(Self {
            plan,
            memories: Memories::of(&plan.problem),
            bounds: OnceLock::new(),
            reasons,
            changed: Mutex::default(),
        })
    }

    /// Every other candidate of a region, and every device that offered none, with the reason.
    ///
    /// Asking about all regions takes a few seconds at most, since large problems get ranges where exact
    /// figures would each need a solve. [`alternative`](Self::alternative) always solves.
    pub fn rejections(&self, region: RegionId) -> Vec<Rejection> {
        self.rejections_by(region, |id| {
            self.reasons[id.index()].get_or_init(|| self.reason(id)).clone()
        })
    }

    /// The same from bounds alone, which is quick for any problem. A loss has its upper end only where that is exact.
    pub fn rejections_without_solving(&self, region: RegionId) -> Vec<Rejection> {
        self.rejections_by(region, |id| {
            self.obstacle_to(id).unwrap_or_else(|| {
                let bounds = self.bounds();
                match bounds.by_candidate[id.index()] {
                    Some(bound) => self.loses(bound, bounds.are_exact.then_some(bound)),
                    None => Reason::Impossible("no links or other candidates fit with it".into()),
                }
            })
        })
    }

    fn rejections_by(&self, region: RegionId, reason: impl Fn(CandidateId) -> Reason) -> Vec<Rejection> {
        let problem = &self.plan.problem;
        let chosen = self.plan.steps[self.plan.step_of(region)].candidate;
        let others = problem
            .candidates_of(region)
            .iter()
            .filter(|&&id| id != chosen)
            .map(|&id| Rejection {
                candidate: Some(id),
                device: problem[id].device,
                reason: reason(id),
            });
        let unsupported = problem[region].unsupported.iter().map(|entry| Rejection {
            candidate: None,
            device: entry.device,
            reason: Reason::NoSupport(entry.reason.clone()),
        });
        others.chain(unsupported).collect()
    }

    /// The best plan that uses a candidate, in spite of any pin on its regions.
    pub fn alternative(&self, candidate: CandidateId) -> Result<Plan, SolveError> {
        self.solve_pinned(candidate, Solver::new())
    }

    /// The best plan that puts on a device every region that it can run, in spite of any pins.
    pub fn all_on(&self, device: DeviceId) -> Result<Plan, SolveError> {
        let problem = &self.plan.problem;
        self.solve_with(Solver::new(), |builder| {
            let can_run = |&id: &CandidateId| {
                problem[id].device == device
                    && matches!(
                        obstacle(problem, self.memories.working, id),
                        None | Some(Obstacle::Pin(_))
                    )
            };
            for region in (0..problem.regions().len()).map(RegionId::new) {
                builder.region_mut(region).pin = problem
                    .candidates_of(region)
                    .iter()
                    .any(can_run)
                    .then_some(Pin::Device(device));
            }
        })
    }

    /// The resources that a warm call uses, the busiest first.
    pub fn loads(&self) -> Vec<Load> {
        let plan = self.plan;
        let steps = plan.steps.iter().map(|step| {
            (
                Resource::Device(plan.problem[step.candidate].device),
                step.predicted_ns,
            )
        });
        let transfers = plan.transfers.iter().filter(|transfer| transfer.count > 0);
        let transfers = transfers.map(
            |&Transfer {
                 from,
                 to,
                 predicted_ns,
                 ..
             }| (Resource::Link { from, to }, predicted_ns),
        );
        let mut busy = BTreeMap::<Resource, u64>::new();
        for (resource, nanoseconds) in steps.chain(transfers) {
            let total = busy.entry(resource).or_default();
            *total = total.saturating_add(nanoseconds);
        }
        let mut loads: Vec<_> = busy
            .into_iter()
            .map(|(resource, busy_ns)| Load { resource, busy_ns })
            .collect();
        loads.sort_by_key(|load| Reverse(load.busy_ns));
        loads
    }

    /// The best plan that streams no weight, so that what does not stay on a device runs elsewhere.
    pub fn without_streaming(&self) -> Result<Plan, SolveError> {
        self.solve_with(Solver::new(), |builder| {
            for value in builder.0.values.iter_mut().filter(|value| value.is_weight()) {
                value.evictable = false;
            }
        })
    }

    /// The most bytes that a memory holds during each step.
    pub fn memory_use(&self, memory: MemoryId) -> Vec<u64> {
        let by_region = check::usage(self.plan, memory);
        let steps = self.plan.steps.iter().map(|step| {
            by_region[self.plan.problem[step.candidate].regions()]
                .iter()
                .max()
        });
        steps
            .map(|bytes| bytes.map_or(0, |&bytes| bytes.try_into().unwrap_or(u64::MAX)))
            .collect()
    }

    /// The most bytes that a memory ever holds.
    pub fn peak_bytes(&self, memory: MemoryId) -> u64 {
        self.memory_use(memory).into_iter().max().unwrap_or(0)
    }

    /// What a memory holds when it is fullest. `None` if the plan has no regions.
    pub fn peak(&self, memory: MemoryId) -> Option<Peak> {
        check::peak(self.plan, memory)
    }

    /// The regions that read the copy that one of the plan's transfers makes, or a copy of that copy. A
    /// transfer with none only delivers an output.
    pub fn readers(&self, transfer: &Transfer) -> Vec<RegionId> {
        let plan = self.plan;
        let problem = &self.plan.problem;
        let mut reached = crate::MemorySet::from(transfer.to);
        // With two memories nothing can be relayed.
        if problem.memories().len() > 2 {
            for later in &plan.transfers {
                if later.value == transfer.value && reached.contains(later.from) {
                    reached = reached.with(later.to);
                }
            }
        }
        let producing_step = problem
            .producer(transfer.value)
            .map(|region| plan.step_of(region));
        let reads_the_copy = |region: &RegionId| {
            let step = plan.step_of(*region);
            Some(step) != producing_step && reached.contains(problem[plan.steps[step].candidate].reads)
        };
        problem
            .readers(transfer.value)
            .iter()
            .copied()
            .filter(reads_the_copy)
            .collect()
    }

    fn solve_with(
        &self,
        solver: Solver<'_>,
        change: impl FnOnce(&mut ProblemBuilder),
    ) -> Result<Plan, SolveError> {
        let mut builder = self.plan.problem.clone().into_builder();
        change(&mut builder);
        let problem = builder
            .build()
            .expect("pins to a problem's own parts keep it valid");
        Ok(native::search(&problem, &solver.starting_from(self.plan))?.plan)
    }

    fn solve_pinned(&self, candidate: CandidateId, solver: Solver<'_>) -> Result<Plan, SolveError> {
        let regions = self.plan.problem[candidate].regions().map(RegionId::new);
        self.solve_with(solver, |builder| {
            for region in regions {
                builder.pin(region, Pin::Candidate(candidate));
            }
        })
    }

    fn obstacle_to(&self, id: CandidateId) -> Option<Reason> {
        let problem = &self.plan.problem;
        Some(match obstacle(problem, self.memories.working, id)? {
            Obstacle::RuledOut => Reason::Guard(problem[id].ruled_out.clone().unwrap_or_default()),
            Obstacle::Lost => Reason::LostDevice,
            Obstacle::Pin(_) => Reason::Pinned,
        })
    }

    fn bounds(&self) -> &native::CandidateBounds {
        self.bounds
            .get_or_init(|| native::candidate_bounds(&self.plan.problem))
    }

    fn reason(&self, id: CandidateId) -> Reason {
        let problem = &self.plan.problem;
        if let Some(reason) = self.obstacle_to(id) {
            return reason;
        }
        let bounds = self.bounds();
        let work = WORK_FOR_ALL / problem.candidates().len() as u64;
        let per_region = if problem.is_version_1() {
            WORK_PER_REGION
        } else {
            WORK_PER_SCHEDULED_REGION
        };
        let can_solve = work >= per_region * problem.regions().len() as u64;
        match bounds.by_candidate[id.index()] {
            Some(bound) if bounds.are_exact => self.loses(bound, Some(bound)),
            Some(bound) if !can_solve => self.loses(bound, self.objective_with(id, work)),
            None if !can_solve => Reason::Impossible("no links or other candidates fit with it".into()),
            bound => match self.solve_pinned(id, Solver::new().with_work_limit(work)) {
                Ok(other) => self.loses(
                    other.lower_bound_ns.max(bound.unwrap_or(0)),
                    Some(other.objective_ns),
                ),
                Err(SolveError::Infeasible(proof)) => match proof.limit {
                    Limit::Memory(memory) => Reason::Memory(memory),
                    _ => Reason::Impossible(proof.message),
                },
                Err(_) => self.loses(bound.unwrap_or(0), None),
            },
        }
    }

    /// The objective of this plan with one candidate put in, if that fits and `work` allows finding out.
    fn objective_with(&self, id: CandidateId, work: u64) -> Option<u64> {
        let problem = &self.plan.problem;
        if problem.is_version_1() || work < WORK_TO_SCHEDULE_REGION * problem.regions().len() as u64 {
            return None;
        }
        let scheduler = Scheduler::new(problem).ok()?;
        let mut assignment = Assignment::of_plan(self.plan);
        assignment
            .set(&scheduler, Choice::new(problem, id))
            .then_some(())?;
        Some(scheduler.plan(&assignment)?.ok()?.objective_ns)
    }

    fn loses(&self, bound_ns: u64, found_ns: Option<u64>) -> Reason {
        let Plan {
            objective_ns,
            lower_bound_ns,
            ..
        } = *self.plan;
        let excess = |total: u64, best: u64| {
            (i128::from(total) - i128::from(best)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
        };
        Reason::Loses {
            at_least_ns: excess(bound_ns.max(lower_bound_ns), objective_ns),
            at_most_ns: found_ns.map(|found_ns| excess(found_ns, lower_bound_ns)),
        }
    }
}
