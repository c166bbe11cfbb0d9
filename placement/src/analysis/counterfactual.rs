//! What would have to change for a plan to choose otherwise. Each answer is a plan that was solved for.

use std::sync::{Arc, PoisonError};

use super::{Analysis, Change, Reason};
use crate::{
    DeviceId, Limit, MemoryId, Pin, Plan, RegionId, SolveError, Solver, StopReason, ValueId, check, native,
    units,
};

/// The work of one solve. It starts from the plan, so it needs far less than the plan did.
const WORK: u64 = 25_000_000;
/// The sizes that are tried between a memory's capacity and what the plan would take with no limit.
const CAPACITY_STEPS: u64 = 16;
const LINK_FACTORS: [u64; 7] = [2, 3, 5, 10, 20, 50, 100];
const MOST_CALLS: u64 = 1_000_000_000;
/// Two searches that are not proved may differ by one part in this many for no reason.
const NOISE: u64 = 100;
/// A change is worth advising if it saves one part in this many of a call.
const WORTHWHILE: u64 = 20;

/// A change, and the best plan that was found with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Counterfactual {
    /// The change.
    pub change: Change,
    /// A plan of the changed problem.
    pub plan: Arc<Plan>,
}

/// The best plan that was found with a region forced elsewhere.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forced {
    /// That plan.
    pub plan: Plan,
    /// How much higher its objective is. It is below zero if a pin was in the way, or the first search missed it.
    pub loss_ns: i64,
    /// Whether both plans are proved best, so that the loss is exact.
    pub is_proved: bool,
}

/// The best plan that was found for one capacity of a memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The capacity.
    pub capacity_bytes: u64,
    /// `None` if no plan was found.
    pub plan: Option<Arc<Plan>>,
}

impl Analysis<'_> {
    /// Solves with a region pinned, in place of any pin that it has.
    pub fn forced(&self, region: RegionId, pin: Pin) -> Result<Forced, Reason> {
        let problem = &self.plan.problem;
        let candidates = problem
            .candidates_of(region)
            .iter()
            .copied()
            .filter(|&id| match pin {
                Pin::Device(device) => problem[id].device == device,
                Pin::Candidate(pinned) => id == pinned,
            });
        let obstacles: Vec<_> = candidates
            .map(|id| self.obstacle_to(id).filter(|reason| *reason != Reason::Pinned))
            .collect();
        if obstacles.iter().all(Option::is_some) {
            let unsupported = problem[region]
                .unsupported
                .iter()
                .find(|entry| pin == Pin::Device(entry.device));
            let words = unsupported.map_or("no candidate is offered there".into(), |entry| {
                entry.reason.clone()
            });
            return Err(obstacles
                .into_iter()
                .flatten()
                .next()
                .unwrap_or(Reason::NoSupport(words)));
        }
        match self.solve_with(Solver::new().with_work_limit(WORK), |builder| {
            builder.pin(region, pin)
        }) {
            Ok(plan) => Ok(Forced {
                loss_ns: plan.objective_ns as i64 - self.plan.objective_ns.min(i64::MAX as u64) as i64,
                is_proved: self.is_proved(&plan),
                plan,
            }),
            Err(SolveError::Infeasible(proof)) => Err(match proof.limit {
                Limit::Memory(memory) => Reason::Memory(memory),
                Limit::Pin => Reason::Pinned,
                _ => Reason::Impossible(proof.message),
            }),
            Err(_) => Err(Reason::Impossible("no plan with it was found".into())),
        }
    }

    /// The changes that would each, alone, move a region to a device: the least that was found of each kind.
    pub fn causes(&self, region: RegionId, device: DeviceId) -> Vec<Counterfactual> {
        let problem = &self.plan.problem;
        let there = problem
            .candidates_of(region)
            .iter()
            .map(|&id| &problem[id])
            .filter(|candidate| candidate.device == device);
        if there.clone().next().is_none() {
            return Vec::new();
        }
        let mut ladders = self.general_ladders();
        let mut reasons: Vec<_> = there
            .filter_map(|candidate| candidate.ruled_out.clone())
            .collect();
        reasons.sort_unstable();
        reasons.dedup();
        ladders.extend(reasons.into_iter().map(|reason| vec![Change::Allowed(reason)]));
        let memory = problem[device].memory;
        let inputs = problem[region].inputs.iter().copied().filter(|&value| {
            let input = &problem[value];
            !input.is_weight() && !input.starts_in.is_empty() && !input.starts_in.contains(memory)
        });
        ladders.extend(
            inputs
                .max_by_key(|&value| problem[value].bytes)
                .map(|value| vec![Change::Resident { value, memory }]),
        );

        let flips = |other: &Plan| {
            // Without a proof, a region that moves for no gain may have moved by chance.
            let margin_ns = if self.is_proved(other) {
                0
            } else {
                self.plan.objective_ns / NOISE
            };
            other.problem[other.steps[other.step_of(region)].candidate].device == device
                && other.objective_ns + margin_ns < self.plan.objective_ns
        };
        ladders
            .iter()
            .filter_map(|ladder| self.least(ladder, flips))
            .collect()
    }

    /// The changes that would each shorten a warm call by 5% or more, the greatest gain first.
    pub fn improvements(&self) -> Vec<Counterfactual> {
        let (plan, problem) = (self.plan, &self.plan.problem);
        let mut ladders = self.general_ladders();
        for ladder in &mut ladders {
            // Any link could be wished faster without end.
            ladder.retain(|change| !matches!(change, Change::FasterLinks(3..)));
        }
        // The largest input may be what keeps work off a device, so it counts even if the plan does not copy it.
        let inputs = (0..problem.values().len()).map(ValueId::new);
        let inputs =
            inputs.filter(|&value| !problem[value].is_weight() && !problem[value].starts_in.is_empty());
        if let Some(value) = inputs.max_by_key(|&value| problem[value].bytes) {
            let elsewhere = self.memories.working.minus(problem[value].starts_in).iter();
            ladders.extend(
                elsewhere
                    .take(2)
                    .map(|memory| vec![Change::Resident { value, memory }]),
            );
        }
        let downloads = plan
            .transfers
            .iter()
            .filter(|copy| problem[copy.value].ends_in.contains(copy.to));
        let download = downloads.max_by_key(|copy| copy.predicted_ns);
        ladders.extend(download.map(|copy| {
            vec![Change::Kept {
                value: copy.value,
                memory: copy.from,
            }]
        }));
        ladders.extend(self.likeliest_obstacles().into_iter().map(|change| vec![change]));

        let mut found = Vec::new();
        for ladder in &ladders {
            let Some(best) = ladder.last().and_then(|change| self.with_change(change)) else {
                continue;
            };
            let gain_ns = plan.predicted_ns.saturating_sub(best.predicted_ns);
            if gain_ns > plan.predicted_ns / WORTHWHILE {
                found.extend(self.least(ladder, |other| {
                    other.predicted_ns <= best.predicted_ns + gain_ns / 10
                }));
            }
        }
        found.sort_by_key(|found| found.plan.predicted_ns);
        found
    }

    /// Plans for five capacities of a memory, from half its own to one that binds no more. None if its own does not.
    pub fn memory_curve(&self, memory: MemoryId) -> Vec<CurvePoint> {
        let (larger, exempt) = (
            self.larger_capacities(memory),
            self.plan.problem[memory].exempt_bytes,
        );
        let Some((own, last)) = self.plan.problem[memory]
            .capacity_bytes
            .zip(larger.len().checked_sub(1))
        else {
            return Vec::new();
        };
        let half = units::rounded_up(own.saturating_sub(exempt) / 2).saturating_add(exempt);
        let mut capacities = vec![half, own, larger[last / 4], larger[last / 2], larger[last]];
        capacities.dedup();
        let point = |capacity_bytes| CurvePoint {
            capacity_bytes,
            plan: if capacity_bytes == own {
                Some(Arc::new(self.plan.clone()))
            } else {
                self.with_change(&Change::Capacity {
                    memory,
                    bytes: Some(capacity_bytes),
                })
            },
        };
        capacities.into_iter().map(point).collect()
    }

    /// The best plan that is found with a change, starting from this one.
    pub fn with_change(&self, change: &Change) -> Option<Arc<Plan>> {
        let solve = || {
            let solver = Solver::new().with_work_limit(WORK).starting_from(self.plan);
            let problem = change.applied_to(&self.plan.problem).ok()?;
            Some(Arc::new(native::search(&problem, &solver).ok()?.plan))
        };
        let mut known = self.changed.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(change.clone()).or_insert_with(solve).clone()
    }

    fn is_proved(&self, other: &Plan) -> bool {
        [self.plan.stop, other.stop] == [StopReason::Optimal; 2]
    }

    /// For each kind of change that concerns no one region, its sizes from the least to the greatest.
    fn general_ladders(&self) -> Vec<Vec<Change>> {
        let problem = &self.plan.problem;
        let mut ladders = Vec::new();
        if problem.regions().iter().any(|region| region.pin.is_some()) {
            ladders.push(vec![Change::NoPins]);
        }
        for memory in self.memories.bounded.iter() {
            let capacities = self.larger_capacities(memory).into_iter();
            ladders.push(
                capacities
                    .map(|bytes| Change::Capacity {
                        memory,
                        bytes: Some(bytes),
                    })
                    .collect(),
            );
        }
        if let Some(own) = problem.expected_calls() {
            let round_numbers =
                (0..=MOST_CALLS.ilog10()).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
            ladders.push(
                round_numbers
                    .filter(|&calls| calls > own)
                    .map(Change::ExpectedCalls)
                    .collect(),
            );
        }
        if !problem.links().is_empty() {
            ladders.push(LINK_FACTORS.map(Change::FasterLinks).into());
        }
        ladders
    }

    /// Round sizes above a memory's capacity, up to what the plan would take with no limit. None if that is no more.
    fn larger_capacities(&self, memory: MemoryId) -> Vec<u64> {
        let stated = &self.plan.problem[memory];
        let Some(own) = stated
            .capacity_bytes
            .filter(|_| self.memories.bounded.contains(memory))
        else {
            return Vec::new();
        };
        let unlimited = self.with_change(&Change::Capacity { memory, bytes: None });
        let gains = |other: &Arc<Plan>| other.objective_ns < self.plan.objective_ns;
        let peak = unlimited
            .filter(gains)
            .and_then(|plan| check::peak(&plan, memory));
        let wanted = peak.map_or(0, |peak| peak.bytes).saturating_sub(own);
        let capacity = |step: u64| {
            let bytes = own + (u128::from(wanted) * u128::from(step) / u128::from(CAPACITY_STEPS)) as u64;
            units::rounded_up(bytes.saturating_sub(stated.exempt_bytes)).saturating_add(stated.exempt_bytes)
        };
        let mut capacities: Vec<_> = (1..=CAPACITY_STEPS)
            .map(capacity)
            .filter(|&bytes| wanted > 0 && bytes > own)
            .collect();
        capacities.dedup();
        capacities
    }

    /// The two reasons for ruling candidates out that seem to cost the most, by the candidates' own times.
    fn likeliest_obstacles(&self) -> Vec<Change> {
        let (plan, problem) = (self.plan, &self.plan.problem);
        let mut gains = std::collections::BTreeMap::<_, u64>::new();
        for candidate in problem.candidates() {
            if let Some(reason) = &candidate.ruled_out {
                let own_ns = candidate.cost.total_ns().unwrap_or(u64::MAX);
                let gain_ns = plan.steps[plan.step_of(candidate.region)]
                    .predicted_ns
                    .saturating_sub(own_ns);
                let total = gains.entry(reason).or_default();
                *total = total.saturating_add(gain_ns);
            }
        }
        let mut gains: Vec<_> = gains.into_iter().collect();
        gains.sort_by_key(|&(_, gain_ns)| std::cmp::Reverse(gain_ns));
        gains
            .into_iter()
            .take(2)
            .map(|(reason, _)| Change::Allowed(reason.clone()))
            .collect()
    }

    /// Bisects for the first change that reaches a goal. It gives none if the last does not.
    fn least(&self, ladder: &[Change], reaches: impl Fn(&Plan) -> bool) -> Option<Counterfactual> {
        let attempt = |position: usize| {
            let plan = self.with_change(&ladder[position]).filter(|plan| reaches(plan))?;
            Some(Counterfactual {
                change: ladder[position].clone(),
                plan,
            })
        };
        let (mut low, mut high) = (0, ladder.len().checked_sub(1)?);
        let mut found = attempt(high)?;
        while low < high {
            let middle = low.midpoint(high);
            match attempt(middle) {
                Some(smaller) => (found, high) = (smaller, middle),
                None => low = middle + 1,
            }
        }
        Some(found)
    }
}
