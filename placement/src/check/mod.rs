//! The checker. It shares no code with the solver or the lowering: it replays a plan against the problem's
//! own lists, and reports every fault that it finds.
//!
//! A plan is valid when:
//! - its steps cover each region once, in order, with candidates that are allowed there;
//! - each step finds its inputs in the memory that it reads, and outputs end where they must;
//! - each transfer takes a real link from a memory that holds the value to one that does not;
//! - it lists exactly the set-ups that its steps need;
//! - each carried input has one memory, which its output ends in;
//! - no memory is ever over its capacity;
//! - in a concurrent problem, each step and transfer starts when the schedule's rules say;
//! - every figure that it states is the one that the problem gives.

mod carried;
mod memory;
mod replay;
mod timeline;

use std::fmt;

use memory::Moments;

use crate::{CandidateId, MemoryId, Name, Peak, Pin, Plan, Problem, StopReason};

/// Every fault found in a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct CheckError {
    /// The faults: at least one.
    pub faults: Vec<Fault>,
}

impl fmt::Display for CheckError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.faults.len() == 1 { "" } else { "s" };
        write!(out, "the plan has {} fault{plural}:", self.faults.len())?;
        self.faults
            .iter()
            .try_for_each(|fault| write!(out, "\n  {}", fault.message))
    }
}

/// One thing that is wrong with a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The rule that is broken.
    pub kind: FaultKind,
    /// The place and the cause.
    pub message: String,
}

/// The rules that a plan can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The steps do not cover each region once and in order, or misdescribe their candidates.
    Cover,
    /// A candidate is ruled out, goes against a pin, or uses something that is lost.
    Forbidden,
    /// A value is not where a step reads it, or where it must end.
    MissingValue,
    /// A transfer cannot be made as it is written.
    Transfer,
    /// A set-up is missing, repeated or not needed.
    Setup,
    /// A memory is over its capacity.
    Capacity,
    /// A time, a total or the bound is wrong.
    Cost,
}

/// Checks a plan, and those of its other stages, against the problem that it holds.
pub fn check(plan: &Plan) -> Result<(), CheckError> {
    let mut faults = Checker::run(plan);
    for (position, stage) in plan.other_stages.iter().enumerate() {
        faults.extend(
            check(stage)
                .err()
                .into_iter()
                .flat_map(|error| error.faults)
                .map(|fault| Fault {
                    message: format!("other stage {position}: {}", fault.message),
                    ..fault
                }),
        );
    }
    if faults.is_empty() {
        Ok(())
    } else {
        Err(CheckError { faults })
    }
}

/// The most bytes that a valid plan holds in one memory at each region, or at the transfers before it.
pub(crate) fn usage(plan: &Plan, memory: MemoryId) -> Vec<i128> {
    let mut checker = Checker::new(plan);
    let traces = checker.replay();
    checker.moments.by_region(&checker.usage(memory, &traces))
}

/// What a valid plan holds in one memory when that is fullest. `None` if the plan has no regions.
pub(crate) fn peak(plan: &Plan, memory: MemoryId) -> Option<Peak> {
    let mut checker = Checker::new(plan);
    let traces = checker.replay();
    checker.peak(memory, &traces)
}

struct Checker<'a> {
    plan: &'a Plan,
    problem: &'a Problem,
    faults: Vec<Fault>,
    moments: Moments,
    /// The one-off costs' part of the objective.
    one_off: u128,
    /// The time of a call: with the premiums for uncertainty, and without.
    risk_adjusted: u128,
    predicted: u128,
}

impl<'a> Checker<'a> {
    fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            problem: &plan.problem,
            faults: Vec::new(),
            moments: Moments::of(plan),
            one_off: 0,
            risk_adjusted: 0,
            predicted: 0,
        }
    }

    fn run(plan: &'a Plan) -> Vec<Fault> {
        let mut checker = Self::new(plan);
        // Without a cover there is no order of steps to replay.
        if checker.cover() {
            for (position, step) in plan.steps.iter().enumerate() {
                checker.permission(position, step.candidate);
                checker.step_figures(position);
            }
            checker.labels();
            checker.setups();
            checker.carried();
            let values = checker.replay();
            checker.capacity(&values);
            checker.timeline();
            checker.totals();
        }
        checker.faults
    }

    #[cold]
    fn fault(&mut self, kind: FaultKind, message: String) {
        self.faults.push(Fault { kind, message });
    }

    fn figure(&mut self, what: fmt::Arguments<'_>, stated: u64, actual: u128) {
        if u128::from(stated) != actual {
            self.fault(
                FaultKind::Cost,
                format!("{what} is {stated}, but the problem gives {actual}"),
            );
        }
    }

    fn cover(&mut self) -> bool {
        let mut next = 0;
        for (position, step) in self.plan.steps.iter().enumerate() {
            let Some(candidate) = self.problem.candidates().get(step.candidate.index()) else {
                let id = step.candidate.index();
                self.fault(
                    FaultKind::Cover,
                    format!("step {position} names candidate {id}, which does not exist"),
                );
                next = step.region.index().saturating_add(step.span as usize);
                continue;
            };
            let first = candidate.region.index();
            if first != next {
                let message = format!("step {position} starts at region {first}, but region {next} is next");
                self.fault(FaultKind::Cover, message);
            }
            next = candidate.regions().end;
        }
        let regions = self.problem.regions().len();
        if next != regions {
            self.fault(
                FaultKind::Cover,
                format!("the steps end after {next} of the {regions} regions"),
            );
        }
        self.faults.is_empty()
    }

    /// What a plan holds only for its readers must agree with the rest.
    fn labels(&mut self) {
        let (plan, problem) = (self.plan, self.problem);
        let differs =
            |stated: &Option<Name>, actual: Option<&Name>| stated.is_some() && stated.as_ref() != actual;
        for (position, step) in plan.steps.iter().enumerate() {
            let candidate = &problem[step.candidate];
            if differs(&step.name, Some(&problem[candidate.region].name)) {
                self.fault(
                    FaultKind::Cover,
                    format!("step {position} has another name than its region"),
                );
            }
            let (times, span) = (step.regions_measured_ns.len(), candidate.regions().len());
            if times != 0 && times != span {
                self.fault(
                    FaultKind::Cover,
                    format!("step {position} has measured times for {times} of its {span} regions"),
                );
            }
        }
        let memory = |id: MemoryId| problem.memories().get(id.index()).map(|memory| &memory.name);
        for (position, transfer) in plan.transfers.iter().enumerate() {
            let value = problem
                .values()
                .get(transfer.value.index())
                .map(|value| &value.name);
            if differs(&transfer.name, value)
                || differs(&transfer.from_name, memory(transfer.from))
                || differs(&transfer.to_name, memory(transfer.to))
            {
                self.fault(
                    FaultKind::Transfer,
                    format!("transfer {position} has a name that its ids do not stand for"),
                );
            }
        }
    }

    fn is_lost(&self, memory: MemoryId) -> bool {
        let mut users = self
            .problem
            .devices()
            .iter()
            .filter(|device| device.memory == memory)
            .peekable();
        memory != MemoryId::HOST && users.peek().is_some() && users.all(|device| device.lost)
    }

    fn permission(&mut self, position: usize, id: CandidateId) {
        let problem = self.problem;
        let candidate = &problem[id];
        let mut causes = Vec::new();
        if let Some(reason) = &candidate.ruled_out {
            causes.push(format!("is ruled out: {reason:?}"));
        }
        if problem[candidate.device].lost {
            causes.push(format!(
                "runs on {:?}, which is lost",
                problem[candidate.device].name
            ));
        }
        for memory in candidate
            .writes
            .with(candidate.reads)
            .iter()
            .filter(|&memory| self.is_lost(memory))
        {
            causes.push(format!(
                "uses the memory {:?}, which is lost",
                problem[memory].name
            ));
        }
        for region in &problem.regions()[candidate.regions()] {
            let honoured = region.pin.is_none_or(|pin| match pin {
                Pin::Device(device) => device == candidate.device,
                Pin::Candidate(pinned) => pinned == id,
            });
            if !honoured {
                causes.push(format!("goes against the pin of region {:?}", region.name));
            }
        }
        for cause in causes {
            self.fault(
                FaultKind::Forbidden,
                format!("step {position} ({:?}) {cause}", candidate.identity),
            );
        }
    }

    fn step_figures(&mut self, position: usize) {
        let problem = self.problem;
        let step = &self.plan.steps[position];
        let candidate = &problem[step.candidate];
        let device = &problem[candidate.device].name;
        if (step.region, step.span, step.kind, &step.device)
            != (candidate.region, candidate.span, candidate.kind, device)
        {
            let message = format!(
                "step {position} misdescribes its candidate, which is a {} on {device:?} for regions {:?}",
                candidate.kind,
                candidate.regions()
            );
            self.fault(FaultKind::Cover, message);
        }
        let executions = u128::from(problem[candidate.region].executions);
        let all_executions = |once: Option<u64>| u128::from(once.unwrap_or(u64::MAX)) * executions;
        let predicted = all_executions(candidate.cost.total_ns());
        self.figure(
            format_args!("predicted_ns of step {position}"),
            step.predicted_ns,
            predicted,
        );
        self.predicted += predicted;
        self.risk_adjusted += all_executions(candidate.cost.risk_adjusted_ns());
    }

    fn share_of_one_call(&self, one_off_ns: u64) -> u128 {
        self.problem
            .expected_calls()
            .map_or(0, |calls| (one_off_ns / calls).into())
    }

    fn setups(&mut self) {
        let (plan, problem) = (self.plan, self.problem);
        let mut unlisted = vec![false; problem.setups().len()];
        for setup in plan.steps.iter().flat_map(|step| &problem[step.candidate].setups) {
            unlisted[setup.index()] = true;
        }
        for paid in &plan.setups {
            let id = paid.setup.index();
            if !unlisted.get_mut(id).is_some_and(std::mem::take) {
                self.fault(
                    FaultKind::Setup,
                    format!("set-up {id} is listed twice, or no step needs it"),
                );
                continue;
            }
            let share = self.share_of_one_call(problem[paid.setup].cost_ns);
            self.figure(
                format_args!("objective_ns of set-up {id}"),
                paid.objective_ns,
                share,
            );
            self.one_off += share;
        }
        for (setup, _) in problem
            .setups()
            .iter()
            .zip(unlisted)
            .filter(|(_, unlisted)| *unlisted)
        {
            self.fault(
                FaultKind::Setup,
                format!("a step needs the set-up {:?}, which is not listed", setup.name),
            );
        }
    }

    fn totals(&mut self) {
        let Plan {
            objective_ns,
            lower_bound_ns,
            predicted_ns,
            stop,
            ..
        } = *self.plan;
        self.figure(
            format_args!("objective_ns"),
            objective_ns,
            self.risk_adjusted.saturating_add(self.one_off),
        );
        self.figure(format_args!("predicted_ns"), predicted_ns, self.predicted);
        if lower_bound_ns > objective_ns {
            let message =
                format!("lower_bound_ns is {lower_bound_ns}, above the objective of {objective_ns}");
            self.fault(FaultKind::Cost, message);
        } else if stop == StopReason::Optimal && lower_bound_ns < objective_ns {
            let message =
                format!("the plan is called optimal, but its bound {lower_bound_ns} is below {objective_ns}");
            self.fault(FaultKind::Cost, message);
        }
    }
}
