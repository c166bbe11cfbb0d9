//! RunMat's own objective: what is allowed, what an edge costs, and the total of a selection.

use std::collections::HashMap;

use super::wire::{Candidate, Edge, Location, Provider, Request, Residency};

/// A request with its providers at hand by id.
pub(super) struct Rules<'a> {
    pub request: &'a Request,
    providers: HashMap<u32, &'a Provider>,
    /// For each node, the last node that reads it, or itself.
    pub last_readers: Vec<usize>,
}

/// The bytes that a memory has free, and those that it has after evicting all that it can.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub free: u64,
    pub most: u64,
}

pub(super) fn eviction_ns(bytes: u64) -> u64 {
    if bytes == 0 { 0 } else { 50_000 + bytes.div_ceil(8) }
}

pub(super) fn transfer_ns(edge: &Edge, producer: &Candidate, consumer: &Candidate) -> u64 {
    let residency = producer.descriptor.output_residency;
    let target = consumer.descriptor.execution_location;
    match (residency, target) {
        _ if residency != Residency::Unknown && producer.holders().any(|holder| holder == target) => 0,
        (_, Location::Host) => edge.provider_to_host_ns,
        (Residency::Host, _) => edge.host_to_provider_ns,
        _ => edge.cross_provider_ns,
    }
}

impl Candidate {
    /// The memories that its output is counted in. An unknown residency counts on the host.
    pub fn holders(&self) -> impl Iterator<Item = Location> + use<> {
        let (on_host, device) = match self.descriptor.output_residency {
            Residency::Host | Residency::Unknown => (true, None),
            Residency::Provider { device_id } => (false, Some(device_id)),
            Residency::Mirrored { device_id } => (true, Some(device_id)),
        };
        on_host
            .then_some(Location::Host)
            .into_iter()
            .chain(device.map(|device_id| Location::Provider { device_id }))
    }

    /// The memories that it runs in or writes, each once.
    pub fn touched(&self) -> impl Iterator<Item = Location> + use<> {
        let own = self.descriptor.execution_location;
        self.holders().filter(move |&holder| holder != own).chain([own])
    }

    pub fn retained_in(&self, memory: Location) -> u64 {
        if self.holders().any(|holder| holder == memory) {
            self.resources.retained_bytes
        } else {
            0
        }
    }

    pub fn scratch_in(&self, memory: Location) -> u64 {
        if self.descriptor.execution_location == memory {
            self.resources.scratch_bytes
        } else {
            0
        }
    }
}

impl<'a> Rules<'a> {
    pub fn new(request: &'a Request) -> Self {
        let mut last_readers: Vec<usize> = (0..request.graph.nodes.len()).collect();
        for edge in &request.graph.edges {
            last_readers[edge.from as usize] = last_readers[edge.from as usize].max(edge.to as usize);
        }
        let providers = request
            .resources
            .providers
            .iter()
            .map(|provider| (provider.device_id, provider))
            .collect();
        Self {
            request,
            providers,
            last_readers,
        }
    }

    /// `None` for a memory with no limit.
    pub fn room(&self, memory: Location) -> Option<Room> {
        let Location::Provider { device_id } = memory else {
            return self
                .request
                .resources
                .memory_available_bytes
                .map(|free| Room { free, most: free });
        };
        let provider = self.providers.get(&device_id)?;
        let free = provider.capacity_bytes? - provider.live_bytes;
        Some(Room {
            free,
            most: free + provider.reclaimable_bytes,
        })
    }

    /// Why a candidate cannot be used, whatever the other nodes do.
    pub fn obstacle(&self, candidate: &Candidate) -> Option<&'static str> {
        let needs = candidate.resources;
        let is_gone = |memory| matches!(memory, Location::Provider { device_id } if self.providers.get(&device_id).is_none_or(|provider| provider.lost));
        if candidate.touched().any(is_gone) {
            return Some("needs a device that is lost or not listed");
        }
        let Location::Provider { device_id } = candidate.descriptor.execution_location else {
            return (needs.cpu_millicores > self.request.resources.cpu_millicores_available)
                .then_some("needs too many millicores");
        };
        let provider = self.providers[&device_id];
        let open_slots = provider
            .queue_limit
            .zip(provider.queue_depth)
            .map(|(limit, depth)| limit - depth);
        if open_slots.is_some_and(|open| needs.queue_slots > open) {
            Some("needs too many queue slots")
        } else if provider
            .scratch_available_bytes
            .is_some_and(|available| needs.scratch_bytes > available)
        {
            Some("needs too much scratch")
        } else {
            (self.request.require_transactional_results && !candidate.transactional_results)
                .then_some("is not transactional")
        }
    }

    /// The total of a candidate for each node, or `None` if they are not valid or it overflows.
    pub fn evaluate(&self, picks: &[u32]) -> Option<u64> {
        let graph = &self.request.graph;
        let chosen: Vec<&Candidate> = graph
            .nodes
            .iter()
            .zip(picks)
            .map(|(node, &pick)| &node.candidates[pick as usize])
            .collect();
        let mut releases: Vec<usize> = (0..chosen.len()).collect();
        releases.sort_by_key(|&node| self.last_readers[node]);
        let mut releases = releases.into_iter().peekable();
        let mut held: HashMap<Location, u128> = HashMap::new();
        let mut total = 0u64;
        for (node, candidate) in chosen.iter().enumerate() {
            if self.obstacle(candidate).is_some() {
                return None;
            }
            total = total.checked_add(candidate.descriptor.cost.risk_adjusted_ns()?)?;
            for memory in candidate.touched() {
                let held = held.entry(memory).or_default();
                *held += u128::from(candidate.retained_in(memory));
                if let Some(room) = self.room(memory) {
                    let peak = u64::try_from(*held + u128::from(candidate.scratch_in(memory)))
                        .ok()
                        .filter(|&peak| peak <= room.most)?;
                    total = total.checked_add(eviction_ns(peak.saturating_sub(room.free)))?;
                }
            }
            while let Some(done) = releases.next_if(|&done| self.last_readers[done] == node) {
                for memory in chosen[done].holders() {
                    *held.entry(memory).or_default() -= u128::from(chosen[done].resources.retained_bytes);
                }
            }
        }
        let mut transfers = graph
            .edges
            .iter()
            .map(|edge| transfer_ns(edge, chosen[edge.from as usize], chosen[edge.to as usize]));
        transfers.try_fold(total, u64::checked_add)
    }
}
