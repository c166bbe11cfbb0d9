//! RunMat's placement contract, as `runmat-execution` 0.6.2 defines it.
//!
//! [`Request`], [`Feedback`] and [`Invalidation`] read RunMat's JSON, directly or through serde, and a
//! [`Decision`] is written as its `PlacementDecision`. A [`Session`](crate::Session) takes all three.

mod lower;
mod objective;
pub(crate) mod session;
mod signature;
mod wire;

use serde::{Deserialize, Deserializer, Serialize};

use lower::Lowering;
use objective::Rules;
pub use session::{Feedback, Invalidation};
pub(crate) use signature::Digest;
use signature::Signature;
use wire::Candidate;

use crate::{CandidateKind, FormatError, Name, SolveError, Solver, json, solver};

/// A consistent `PlacementPlanRequest`.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    wire: wire::Request,
    has_device_margin: bool,
}

/// A `PlacementDecision`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Decision {
    signature: Signature,
    /// The choice for each node, in order.
    pub selections: Vec<Selection>,
    /// The selections' total under RunMat's objective.
    pub predicted_total_ns: u64,
    /// Whether a session kept its earlier selections.
    pub from_cache: bool,
    /// These three describe RunMat's own search, and are always false and zero.
    used_local_fallback: bool,
    explored_states: u32,
    pruned_states: u32,
}

/// The candidate chosen for a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Selection {
    /// The node's identity.
    pub node: Name,
    /// The candidate's identity.
    pub candidate: Name,
    /// The candidate's kind.
    pub kind: CandidateKind,
}

impl Decision {
    /// Writes it in RunMat's format.
    pub fn to_json(&self) -> String {
        json::write(self)
    }
}

/// A candidate's position for each node, and their total.
type Picks = (Vec<u32>, u64);

impl Request {
    /// Reads a request, and refuses what RunMat's `validate` does, except for its size limits.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, FormatError> {
        let wire: wire::Request = json::read(json.as_ref(), "RunMat request")?;
        wire.validate()?;
        Ok(Self {
            wire,
            has_device_margin: false,
        })
    }

    /// Turns on RunMat's rule that a plan with a device in it must beat the best plan on the host by the
    /// larger of 5 µs and 2.5%.
    #[must_use]
    pub fn with_device_margin(self) -> Self {
        Self {
            has_device_margin: true,
            ..self
        }
    }

    /// Finds the cheapest selections that it can within the solver's budget, and checks them.
    pub fn solve(&self, solver: &Solver<'_>) -> Result<Decision, SolveError> {
        Ok(self.decision(&self.choose(solver, &|_| true)?))
    }

    fn choose(&self, solver: &Solver<'_>, admits: &dyn Fn(&Candidate) -> bool) -> Result<Picks, SolveError> {
        if self.wire.resources.cancellation_requested {
            return Err(SolveError::Cancelled);
        }
        let rules = Rules::new(&self.wire);
        let is_on_host = |candidate: &Candidate| !candidate.descriptor.kind.is_provider();
        let on_host = self
            .has_device_margin
            .then(|| cheapest(&rules, solver, &is_on_host).ok())
            .flatten();
        let best = cheapest(&rules, solver, admits)?;
        let is_close = |(_, host_ns): &Picks| best.1 + host_ns.div_ceil(40).max(5_000) > *host_ns;
        Ok(on_host.filter(is_close).unwrap_or(best))
    }

    fn decision(&self, (picks, total_ns): &Picks) -> Decision {
        let selections = self.wire.graph.nodes.iter().zip(picks).map(|(node, &pick)| {
            let descriptor = &node.candidates[pick as usize].descriptor;
            Selection {
                node: node.identity.clone(),
                candidate: descriptor.identity.clone(),
                kind: descriptor.kind,
            }
        });
        Decision {
            signature: self.wire.signature.clone(),
            selections: selections.collect(),
            predicted_total_ns: *total_ns,
            from_cache: false,
            used_local_fallback: false,
            explored_states: 0,
            pruned_states: 0,
        }
    }
}

fn cheapest(
    rules: &Rules<'_>,
    solver: &Solver<'_>,
    admits: &dyn Fn(&Candidate) -> bool,
) -> Result<Picks, SolveError> {
    let lowering = Lowering::new(rules, admits)?;
    let mut found = solver::solve(&lowering.network, solver, || lowering.explain_infeasible(solver))?;
    found.labels.truncate(rules.last_readers.len());
    // Evenly spaced evictions are rounded up, so the true total may lie below the network's bound.
    found.bound = 0;
    let total_ns = found.confirm(rules.evaluate(&found.labels))?;
    Ok((found.labels, total_ns))
}

impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let wire = wire::Request::deserialize(deserializer)?;
        wire.validate().map_err(serde::de::Error::custom)?;
        Ok(Self {
            wire,
            has_device_margin: false,
        })
    }
}
