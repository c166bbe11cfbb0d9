//! RunMat's request as it is written, and the rules that it must keep.

use std::collections::HashSet;

use serde::Deserialize;

use super::signature::{Region, Signature};
use crate::problem::validate::{Verdict, identity, place, require};
use crate::{CandidateKind, Confidence, Cost, Name, Preparation, ProblemError};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    pub signature: Signature,
    pub graph: Graph,
    limits: Limits,
    pub resources: Resources,
    deterministic: bool,
    pub require_transactional_results: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Node {
    pub identity: Name,
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Candidate {
    pub descriptor: Descriptor,
    pub resources: Needs,
    pub transactional_results: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Descriptor {
    pub identity: Name,
    region: Option<Region>,
    pub kind: CandidateKind,
    pub execution_location: Location,
    preparation: Preparation,
    #[serde(deserialize_with = "as_cost")]
    pub cost: Cost,
    pub output_residency: Residency,
    guards: Vec<Guard>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(super) enum Location {
    Host,
    Provider { device_id: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(super) enum Residency {
    Host,
    Provider { device_id: u32 },
    Mirrored { device_id: u32 },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
struct Guard {
    region: Region,
    ordinal: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Needs {
    pub cpu_millicores: u32,
    pub retained_bytes: u64,
    pub scratch_bytes: u64,
    pub queue_slots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Edge {
    pub from: u32,
    pub to: u32,
    bytes: u64,
    pub host_to_provider_ns: u64,
    pub provider_to_host_ns: u64,
    pub cross_provider_ns: u64,
}

/// These bound RunMat's own search, and not ours.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    max_nodes: u32,
    max_candidates_per_node: u32,
    max_edges: u32,
    max_providers: u32,
    max_frontier_states: u32,
    max_expansions: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resources {
    pub cpu_millicores_available: u32,
    pub memory_available_bytes: Option<u64>,
    pub cancellation_requested: bool,
    pub providers: Vec<Provider>,
    epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Provider {
    pub device_id: u32,
    pub capacity_bytes: Option<u64>,
    pub live_bytes: u64,
    pub reclaimable_bytes: u64,
    pub scratch_available_bytes: Option<u64>,
    pub queue_depth: Option<u32>,
    pub queue_limit: Option<u32>,
    pub lost: bool,
    epoch: u64,
}

fn as_cost<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Cost, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Estimate {
        components: Components,
        scratch_bytes: u64,
        confidence: Confidence,
        #[serde(rename = "source")]
        _source: Source,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Components {
        compile_or_prepare_ns: u64,
        upload_ns: u64,
        allocation_ns: u64,
        queue_ns: u64,
        execution_ns: u64,
        synchronization_ns: u64,
        download_ns: u64,
        downstream_ns: u64,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Source {
        StaticPrior,
        Calibration,
        Observation,
        Compiler,
        Provider,
        Synthetic,
    }
    let Estimate {
        components: parts,
        scratch_bytes,
        confidence,
        ..
    } = Estimate::deserialize(deserializer)?;
    let mut cost = Cost::execution(parts.execution_ns)
        .with_scratch(scratch_bytes)
        .with_confidence(confidence);
    cost.prepare_ns = parts.compile_or_prepare_ns;
    cost.upload_ns = parts.upload_ns;
    cost.allocation_ns = parts.allocation_ns;
    cost.queue_ns = parts.queue_ns;
    cost.synchronization_ns = parts.synchronization_ns;
    cost.download_ns = parts.download_ns;
    cost.downstream_ns = parts.downstream_ns;
    Ok(cost)
}

impl Request {
    pub fn validate(&self) -> Result<(), ProblemError> {
        let at = |place: String| move |cause| ProblemError::new(place, cause);
        self.signature
            .validate()
            .map_err(at("the signature's operation or revision".into()))?;
        require(!self.graph.nodes.is_empty(), "has no node").map_err(at("the graph".into()))?;
        let Limits {
            max_edges,
            max_providers,
            max_frontier_states,
            max_expansions,
            ..
        } = self.limits;
        let is_zero = [max_edges, max_providers, max_frontier_states, max_expansions].contains(&0);
        require(!is_zero, "has a search limit of zero").map_err(at("the request".into()))?;
        let mut identities = HashSet::new();
        for (position, node) in self.graph.nodes.iter().enumerate() {
            require(
                identities.insert(&node.identity),
                "has the identity of an earlier node",
            )
            .and_then(|()| node.validate())
            .map_err(|cause| ProblemError::new(place("node", position, &node.identity), cause))?;
        }
        let mut ends = HashSet::new();
        for (position, edge) in self.graph.edges.iter().enumerate() {
            let is_forward = edge.from < edge.to && (edge.to as usize) < self.graph.nodes.len();
            require(
                is_forward,
                "must run to a later node that exists: the nodes form a cycle or are out of order",
            )
            .and_then(|()| require(ends.insert((edge.from, edge.to)), "repeats an earlier edge"))
            .map_err(|cause| {
                ProblemError::new(format!("edge {position} ({} to {})", edge.from, edge.to), cause)
            })?;
        }
        let mut devices = HashSet::new();
        for provider in &self.resources.providers {
            require(devices.insert(provider.device_id), "is listed twice")
                .and_then(|()| provider.validate())
                .map_err(|cause| ProblemError::new(format!("provider {}", provider.device_id), cause))?;
        }
        Ok(())
    }
}

impl Node {
    fn validate(&self) -> Verdict {
        identity(&self.identity)?;
        let descriptors = self.candidates.iter().map(|candidate| &candidate.descriptor);
        require(
            descriptors
                .clone()
                .any(|descriptor| !descriptor.kind.is_provider()),
            "has no candidate on the host",
        )?;
        let mut identities = HashSet::new();
        descriptors.enumerate().try_for_each(|(position, descriptor)| {
            require(
                identities.insert(&descriptor.identity),
                "has the identity of an earlier one",
            )
            .and_then(|()| descriptor.validate())
            .map_err(|cause| {
                format!(
                    "has {}, which {cause}",
                    place("candidate", position, &descriptor.identity)
                )
            })
        })
    }
}

impl Descriptor {
    fn validate(&self) -> Verdict {
        identity(&self.identity)?;
        require(
            self.cost.total_ns().is_some(),
            "has a cost that overflows 64 bits",
        )?;
        let is_on_host = self.execution_location == Location::Host;
        require(
            self.kind.is_provider() != is_on_host,
            "has a kind that does not match its location",
        )?;
        require(
            self.guards.is_sorted_by(|a, b| a < b),
            "has guards that are not sorted and unique",
        )?;
        let is_own = |guard: &Guard| self.region.is_none_or(|region| region == guard.region);
        require(self.guards.iter().all(is_own), "has a guard of another region")
    }
}

impl Provider {
    fn validate(&self) -> Verdict {
        let capacity = self.capacity_bytes.unwrap_or(u64::MAX);
        require(
            self.live_bytes <= capacity,
            "has more live bytes than its capacity",
        )?;
        require(
            self.scratch_available_bytes <= Some(capacity),
            "has more scratch than its capacity",
        )?;
        require(
            self.reclaimable_bytes <= self.live_bytes,
            "has more reclaimable bytes than live ones",
        )?;
        require(
            self.queue_depth.is_some() == self.queue_limit.is_some(),
            "needs both a queue depth and a limit, or neither",
        )?;
        require(
            self.queue_depth <= self.queue_limit,
            "has a queue deeper than its limit",
        )
    }
}
