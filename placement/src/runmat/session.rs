//! RunMat's `plan`, `observe` and `invalidate` on a session.

use serde::{Deserialize, Serialize};

use super::objective::Rules;
use super::signature::{Digest, Program, Signature};
use super::wire::{Candidate, Node};
use super::{Decision, Picks, Request};
use crate::problem::validate::identity;
use crate::session::learned::{Learned, Subject};
use crate::{FormatError, Name, Session, SessionOptions, SolveError, json};

/// A consistent `PlacementFeedback`: the time, or the failure, of the candidates with one identity.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Report")]
pub struct Feedback(Report);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Report {
    signature: Signature,
    candidate: Name,
    total_elapsed_ns: u64,
    succeeded: bool,
}

impl TryFrom<Report> for Feedback {
    type Error = String;

    fn try_from(report: Report) -> Result<Self, String> {
        report
            .signature
            .validate()
            .map_err(|cause| format!("the signature {cause}"))?;
        identity(&report.candidate).map_err(|cause| format!("the candidate {cause}"))?;
        Ok(Self(report))
    }
}

/// A `PlacementInvalidation`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Invalidation(Scope);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
enum Scope {
    All,
    Program { revision: Program },
    Provider { digest: Digest },
    Policy { digest: Digest },
    Signature { key: Digest },
}

impl Feedback {
    /// Reads it in RunMat's format.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, FormatError> {
        json::read(json.as_ref(), "RunMat feedback")
    }
}

impl Invalidation {
    /// Reads it in RunMat's format.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, FormatError> {
        json::read(json.as_ref(), "RunMat invalidation")
    }
}

/// What a session keeps for one signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub signature: Signature,
    learned: Learned,
    /// The identity chosen for each node.
    selection: Vec<Name>,
    /// The corrected request that was last solved, if nothing has failed since.
    #[serde(skip)]
    solved: Option<Request>,
}

impl Entry {
    fn corrected(&self, request: &Request) -> Request {
        let mut request = request.clone();
        for candidate in request
            .wire
            .graph
            .nodes
            .iter_mut()
            .flat_map(|node| &mut node.candidates)
        {
            let descriptor = &mut candidate.descriptor;
            let samples = self
                .learned
                .samples(&Subject::Identity(descriptor.identity.clone()));
            descriptor.cost = samples
                .and_then(|samples| samples.correct(&descriptor.cost))
                .unwrap_or(descriptor.cost);
        }
        request
    }

    fn admits(&self, candidate: &Candidate) -> bool {
        let descriptor = &candidate.descriptor;
        !(descriptor.kind.is_provider()
            && self
                .learned
                .is_disabled(&Subject::Identity(descriptor.identity.clone())))
    }

    /// The last selection, if it is still valid.
    fn incumbent(&self, request: &Request) -> Option<Picks> {
        let nodes = Some(&request.wire.graph.nodes).filter(|nodes| nodes.len() == self.selection.len())?;
        let pick = |(node, identity): (&Node, &Name)| {
            let is_it =
                |candidate: &Candidate| candidate.descriptor.identity == *identity && self.admits(candidate);
            node.candidates.iter().position(is_it).map(|pick| pick as u32)
        };
        let picks: Vec<u32> = nodes
            .iter()
            .zip(&self.selection)
            .map(pick)
            .collect::<Option<_>>()?;
        Rules::new(&request.wire)
            .evaluate(&picks)
            .map(|total_ns| (picks, total_ns))
    }

    fn plan(&mut self, request: &Request, options: &SessionOptions) -> Result<Decision, SolveError> {
        if request.wire.resources.cancellation_requested {
            return Err(SolveError::Cancelled);
        }
        let request = self.corrected(request);
        let kept = |picks: &Picks| Decision {
            from_cache: true,
            ..request.decision(picks)
        };
        let decision = match self.incumbent(&request) {
            Some(incumbent) if options.frozen || self.solved.as_ref() == Some(&request) => kept(&incumbent),
            incumbent => {
                let best = request.choose(&options.solver(), &|candidate| self.admits(candidate))?;
                let samples = self
                    .selection
                    .iter()
                    .filter_map(|identity| self.learned.samples(&Subject::Identity(identity.clone())));
                let margin = options.clear_gain + samples.map(|samples| samples.noise()).fold(0.0, f64::max);
                let is_near = |(_, kept_ns): &Picks| best.1 as f64 >= *kept_ns as f64 * (1.0 - margin);
                incumbent
                    .filter(is_near)
                    .map_or_else(|| request.decision(&best), |incumbent| kept(&incumbent))
            }
        };
        self.selection = decision
            .selections
            .iter()
            .map(|selection| selection.candidate.clone())
            .collect();
        self.solved = Some(request);
        Ok(decision)
    }
}

impl Session {
    /// RunMat's `plan`: the decision for a request, with measured times in the place of its estimates. The
    /// earlier decision stands unless another is a clear gain. There are no trials.
    pub fn plan_runmat(&mut self, request: &Request) -> Result<Decision, SolveError> {
        let options = self.options.clone();
        self.runmat_entry(&request.wire.signature).plan(request, &options)
    }

    /// RunMat's `observe`. A provider's candidate that fails three times in a row is disabled.
    pub fn observe_runmat(&mut self, Feedback(report): &Feedback) {
        let is_frozen = self.options.frozen;
        let entry = self.runmat_entry(&report.signature);
        let subject = Subject::Identity(report.candidate.clone());
        if !report.succeeded {
            entry.learned.record_failure(subject);
            entry.solved = None;
        } else if is_frozen {
            entry.learned.record_success(&subject);
        } else {
            entry.learned.record(subject, report.total_elapsed_ns);
        }
    }

    /// RunMat's `invalidate`. It forgets only what came from RunMat's requests and feedback.
    pub fn invalidate_runmat(&mut self, Invalidation(scope): &Invalidation) {
        self.runmat.retain(|own_key, entry| {
            let own = &entry.signature.revision;
            match scope {
                Scope::All => false,
                Scope::Program { revision } => own.program.as_ref() != Some(revision),
                Scope::Provider { digest } => own.provider != *digest,
                Scope::Policy { digest } => own.policy != *digest,
                Scope::Signature { key } => own_key != key,
            }
        });
    }

    pub(crate) fn runmat_entry(&mut self, signature: &Signature) -> &mut Entry {
        let new = || Entry {
            signature: signature.clone(),
            learned: Learned::default(),
            selection: Vec::new(),
            solved: None,
        };
        let key = signature.key();
        crate::session::make_room(&mut self.runmat, &key, self.options.capacity);
        self.runmat.get_or_insert_mut(key, new)
    }
}
