//! A solved placement: what runs where, what moves, and what it costs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::{self, FormatError, Version};
use crate::problem::{is_default, is_one, one};
use crate::{CandidateId, CandidateKind, LinkId, MemoryId, Name, Problem, RegionId, SetupId, ValueId};

/// A placement of every region, with the copies and set-ups that it needs and the problem that it solves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The version of this format.
    pub(crate) version: Version<2>,
    /// What the planner minimises: the time of a call, with each candidate's premium for uncertainty, plus one-off
    /// costs divided by the expected calls.
    pub objective_ns: u64,
    /// No valid plan has a lower objective.
    pub lower_bound_ns: u64,
    /// The expected time of a warm call: no premium and no one-off cost.
    pub predicted_ns: u64,
    /// The measured time of a call, if the plan has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_ns: Option<u64>,
    /// Why the search ended.
    pub stop: StopReason,
    /// Remarks for people, such as the profile that the costs came from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Name>,
    /// What runs, in order. Together the steps cover each region once.
    pub steps: Vec<Step>,
    /// What is copied, in an order that can be followed.
    pub transfers: Vec<Transfer>,
    /// The one-off work that the steps need, in the order of its ids.
    pub setups: Vec<PaidSetup>,
    /// Where each carried input lies between calls, in the order of their ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<Carried>,
    /// The problem that it solves.
    pub problem: Problem,
    /// Its name, for a program that is planned in stages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Name>,
    /// The plans of the program's other stages. The totals above leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_stages: Vec<Plan>,
    /// How often the call ran this stage, as a loop runs its body. The stage's own times are those of one run.
    #[serde(default = "one::<u64>", skip_serializing_if = "is_one")]
    pub runs: u64,
    /// Whether the program has later stages that are left out, because they are planned only when they run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    /// What the call was measured to do between its stages. Only its first stage lists it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unplanned: Vec<UnplannedWork>,
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The plan is proved best: its lower bound equals its objective.
    Optimal,
    /// The budget of work was spent.
    WorkLimit,
    /// The caller asked it to stop, as a time limit does.
    Interrupted,
    /// A session kept or tried this plan, although the estimates favour another.
    Session,
}

/// One chosen candidate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Step {
    /// The name of its first region, after [`Plan::add_names`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The candidate, which the problem describes in full.
    pub candidate: CandidateId,
    /// The first region that it covers.
    pub region: RegionId,
    /// How many consecutive regions it covers.
    #[serde(default = "one::<u32>", skip_serializing_if = "is_one")]
    pub span: u32,
    /// The candidate's kind.
    pub kind: CandidateKind,
    /// The name of the candidate's device.
    pub device: Name,
    /// The expected time of all its executions in one call.
    pub predicted_ns: u64,
    /// When it is expected to start, if the problem is concurrent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_ns: Option<u64>,
    /// The measured time of all its executions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_ns: Option<u64>,
    /// The same for each of its regions, if it covers several and they were timed one by one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regions_measured_ns: Vec<u64>,
}

/// One copy of a value over one link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Transfer {
    /// The value's name, after [`Plan::add_names`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The name of the memory `from`, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_name: Option<Name>,
    /// The name of the memory `to`, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_name: Option<Name>,
    /// The value.
    pub value: ValueId,
    /// The value's size.
    pub bytes: u64,
    /// The memory that it is read from.
    pub from: MemoryId,
    /// The memory that it is written to.
    pub to: MemoryId,
    /// The link that carries it.
    pub link: LinkId,
    /// The position of the step that it is issued before, or the number of steps. That is the first step to need it,
    /// unless it is a prefetch or frees memory.
    pub before_step: usize,
    /// How often a warm call makes it: more than once in a loop, and never for a resident weight.
    #[serde(default = "one::<u64>", skip_serializing_if = "is_one")]
    pub count: u64,
    /// The expected time of `count` copies.
    pub predicted_ns: u64,
    /// What it adds to the plan's objective, unless other work overlaps it.
    pub objective_ns: u64,
    /// When it is expected to start, if the problem is concurrent and a warm call makes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_ns: Option<u64>,
    /// The measured time of `count` copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_ns: Option<u64>,
}

/// A set-up that a plan needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PaidSetup {
    /// The set-up.
    pub setup: SetupId,
    /// What it adds to the plan's objective: its cost divided by the expected calls, rounded down.
    pub objective_ns: u64,
}

/// An input that an output of the call before is carried to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Carried {
    /// The input.
    pub value: ValueId,
    /// The memory that it starts each call in, and that its output ends in.
    pub memory: MemoryId,
    /// What it adds to the plan's objective: the time to bring it there once, divided by the expected calls.
    pub objective_ns: u64,
}

/// Work between a program's stages, which no problem states: an operator that the host runs by itself, or the copies
/// that bring values to where the next stage wants them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UnplannedWork {
    /// The operator, or what is copied.
    pub name: Name,
    /// The device, or for copies the two memories, as in `host → cuda:0`.
    pub place: Name,
    /// How often the call did it.
    pub count: u64,
    /// The bytes of all the copies, or 0 for an operator.
    pub bytes: u64,
    /// The time of all of it.
    pub measured_ns: u64,
}

impl UnplannedWork {
    /// Work that has not been done yet.
    pub fn new(name: impl Into<Name>, place: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            place: place.into(),
            count: 0,
            bytes: 0,
            measured_ns: 0,
        }
    }
}

impl Plan {
    /// Gives a valid plan's steps and transfers the names that their ids stand for, so that its JSON can be read by
    /// itself. That takes version 2 of the format.
    pub fn add_names(&mut self) {
        self.version = Version(2);
        for step in &mut self.steps {
            step.name = Some(self.problem[step.region].name.clone());
        }
        for transfer in &mut self.transfers {
            transfer.name = Some(self.problem[transfer.value].name.clone());
            transfer.from_name = Some(self.problem[transfer.from].name.clone());
            transfer.to_name = Some(self.problem[transfer.to].name.clone());
        }
    }

    /// Reads a plan. Its problem is validated; pass the plan to [`check`](crate::check) before using it.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, FormatError> {
        json::read_versioned(json.as_ref(), "plan", 2)
    }

    /// Writes the plan with its problem.
    pub fn to_json(&self) -> String {
        json::write(self)
    }

    /// This plan, and the plans of its program's other stages.
    pub fn stages(&self) -> Vec<&Self> {
        let others = self.other_stages.iter().flat_map(Self::stages);
        std::iter::once(self).chain(others).collect()
    }

    /// The JSON Schema of a plan.
    pub fn json_schema() -> String {
        json::schema::<Self>()
    }

    /// How many things a warm call is expected to do at once, on average. It is 1 unless the problem is concurrent.
    pub(crate) fn overlap(&self) -> f64 {
        let steps = self.steps.iter().map(|step| step.predicted_ns);
        let parts = steps.chain(self.transfers.iter().map(|transfer| transfer.predicted_ns));
        parts.fold(0, u64::saturating_add).max(1) as f64 / self.predicted_ns.max(1) as f64
    }

    /// Whether one of its transfers fetches a weight on every call.
    pub fn streams(&self, transfer: &Transfer) -> bool {
        let value = self.problem.values().get(transfer.value.index());
        transfer.count > 0 && value.is_some_and(|value| value.is_weight())
    }

    /// The position of the step that covers a region.
    pub fn step_of(&self, region: RegionId) -> usize {
        self.steps
            .partition_point(|step| step.region <= region)
            .saturating_sub(1)
    }
}
