//! The rules that each part of a problem must keep.

use super::{Candidate, DeviceId, Link, MemoryId, MemorySet, Parts, Pin, Region, Value};

const MAX_DEVICES: usize = 256;
const MAX_LINKS: usize = 1024;
const MAX_CANDIDATES_OF_REGION: u32 = 1024;
/// The most regions, values or set-ups, and the most regions covered by all candidates together.
const MAX_ITEMS: usize = 1 << 24;
const MAX_IDENTITY_BYTES: usize = 128;

/// A problem that contradicts itself or passes a size limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place} {cause}")]
#[non_exhaustive]
pub struct ProblemError {
    /// The part at fault, such as `region 3 ("softmax")`.
    pub place: String,
    /// What is wrong with it.
    pub cause: String,
}

impl ProblemError {
    pub(crate) fn new(place: impl Into<String>, cause: impl Into<String>) -> Self {
        Self {
            place: place.into(),
            cause: cause.into(),
        }
    }
}

/// Names a part in a message. The name is quoted and escaped, so it cannot steer a terminal.
pub(crate) fn place(noun: &str, position: usize, name: &str) -> String {
    format!("{noun} {position} ({name:?})")
}

/// The cause of a refusal, before its place is known.
pub(crate) type Verdict = Result<(), String>;

pub(crate) fn require(holds: bool, cause: &str) -> Verdict {
    if holds { Ok(()) } else { Err(cause.to_owned()) }
}

pub(crate) fn at_most(count: usize, limit: usize, noun: &str) -> Verdict {
    if count <= limit {
        Ok(())
    } else {
        Err(format!("has {count} {noun}, and the limit is {limit}"))
    }
}

pub(crate) fn exists(noun: &str, position: usize, count: usize) -> Verdict {
    if position < count {
        Ok(())
    } else {
        Err(format!("names {noun} {position}, but there are only {count}"))
    }
}

pub(crate) fn identity(text: &str) -> Verdict {
    if (1..=MAX_IDENTITY_BYTES).contains(&text.len()) && !text.chars().any(char::is_control) {
        return Ok(());
    }
    Err(format!(
        "needs an identity of 1 to {MAX_IDENTITY_BYTES} bytes with no control character"
    ))
}

pub(super) fn parts(parts: &Parts) -> Result<(), ProblemError> {
    whole(parts).map_err(|cause| ProblemError::new("the problem", cause))?;
    for (position, link) in parts.links.iter().enumerate() {
        self::link(parts, link).map_err(|cause| ProblemError::new(format!("link {position}"), cause))?;
    }
    each(
        "device",
        &parts.devices,
        |device| &device.name,
        |_, device| memory(parts, device.memory),
    )?;
    each(
        "set-up",
        &parts.setups,
        |setup| &setup.name,
        |_, setup| memory(parts, setup.memory),
    )?;
    each(
        "value",
        &parts.values,
        |value| &value.name,
        |_, item| value(parts, item),
    )?;
    each(
        "candidate",
        &parts.candidates,
        |item| &item.identity,
        |_, item| candidate(parts, item),
    )?;
    let mut offered = vec![0u32; parts.regions.len()];
    for region in parts.candidates.iter().flat_map(Candidate::regions) {
        offered[region] += 1;
    }
    each(
        "region",
        &parts.regions,
        |item| &item.name,
        |position, item| {
            at_most(
                offered[position] as usize,
                MAX_CANDIDATES_OF_REGION as usize,
                "candidates",
            )?;
            region(parts, position, item)
        },
    )
}

fn each<T>(
    noun: &str,
    items: &[T],
    name: impl Fn(&T) -> &str,
    rule: impl Fn(usize, &T) -> Verdict,
) -> Result<(), ProblemError> {
    items.iter().enumerate().try_for_each(|(position, item)| {
        rule(position, item).map_err(|cause| ProblemError::new(place(noun, position, name(item)), cause))
    })
}

fn whole(parts: &Parts) -> Verdict {
    at_most(parts.memories.len(), super::Problem::MAX_MEMORIES, "memories")?;
    at_most(parts.devices.len(), MAX_DEVICES, "devices")?;
    at_most(parts.links.len(), MAX_LINKS, "links")?;
    at_most(parts.regions.len(), MAX_ITEMS, "regions")?;
    at_most(parts.values.len(), MAX_ITEMS, "values")?;
    at_most(parts.setups.len(), MAX_ITEMS, "set-ups")?;
    let covered = parts
        .candidates
        .iter()
        .map(|candidate| parts.regions.len().min(candidate.span as usize));
    at_most(
        covered.fold(0, usize::saturating_add),
        MAX_ITEMS,
        "pairs of a region and a candidate",
    )?;
    require(!parts.memories.is_empty(), "needs the host's memory as its first")?;
    let host = parts.devices.first().filter(|host| host.memory == MemoryId::HOST);
    require(
        host.is_some(),
        "needs the host, with memory 0, as its first device",
    )?;
    for (position, device) in parts.devices.iter().enumerate() {
        if parts.devices[..position]
            .iter()
            .any(|earlier| earlier.name == device.name)
        {
            return Err(format!("has two devices named {:?}", device.name));
        }
    }
    require(
        parts.expected_calls != Some(0),
        "expects 0 calls: give at least 1, or none for the steady state",
    )
}

fn memory(parts: &Parts, memory: MemoryId) -> Verdict {
    exists("memory", memory.index(), parts.memories.len())
}

fn memories(parts: &Parts, set: MemorySet) -> Verdict {
    require(
        set.0 >> parts.memories.len() == 0,
        "names a memory that the problem does not have",
    )
}

fn link(parts: &Parts, link: &Link) -> Verdict {
    memory(parts, link.from)?;
    memory(parts, link.to)?;
    memories(parts, link.occupies)?;
    require(link.from != link.to, "joins a memory to itself")?;
    require(link.bytes_per_second > 0, "has no bandwidth")
}

fn value(parts: &Parts, value: &Value) -> Verdict {
    for other in value.carried_to.into_iter().chain(value.overwrites) {
        exists("value", other.index(), parts.values.len())?;
    }
    memories(parts, value.starts_in.union(value.ends_in))
}

fn region(parts: &Parts, position: usize, region: &Region) -> Verdict {
    require(region.executions > 0, "has an execution count of 0")?;
    for value in region.inputs.iter().chain(&region.outputs) {
        exists("value", value.index(), parts.values.len())?;
    }
    for unsupported in &region.unsupported {
        exists("device", unsupported.device.index(), parts.devices.len())?;
    }
    match region.pin {
        None => Ok(()),
        Some(Pin::Device(device)) => exists("device", device.index(), parts.devices.len()),
        Some(Pin::Candidate(candidate)) => {
            exists("candidate", candidate.index(), parts.candidates.len())?;
            let covers = parts.candidates[candidate.index()].regions().contains(&position);
            require(covers, "is pinned to a candidate that does not cover it")
        }
    }
}

fn candidate(parts: &Parts, candidate: &Candidate) -> Verdict {
    identity(&candidate.identity)?;
    require(candidate.span > 0, "covers no region")?;
    let regions = candidate.regions();
    exists("region", regions.end - 1, parts.regions.len())?;
    let covered = &parts.regions[regions.clone()];
    let executions = covered[0].executions;
    require(
        covered.iter().all(|region| region.executions == executions),
        "covers regions with different execution counts",
    )?;
    exists("device", candidate.device.index(), parts.devices.len())?;
    match (candidate.kind.is_provider(), candidate.device == DeviceId::HOST) {
        (true, true) => {
            return Err(format!(
                "is of kind {}, which cannot run on the host",
                candidate.kind
            ));
        }
        (false, false) => {
            return Err(format!(
                "is of kind {}, which runs only on the host",
                candidate.kind
            ));
        }
        _ => {}
    }
    memory(parts, candidate.reads)?;
    memories(parts, candidate.writes)?;
    require(!candidate.writes.is_empty(), "writes no memory")?;
    let cost = candidate
        .cost
        .risk_adjusted_ns()
        .and_then(|cost| cost.checked_mul(executions));
    require(cost.is_some(), "has a cost that overflows 64 bits")?;
    for setup in &candidate.setups {
        exists("set-up", setup.index(), parts.setups.len())?;
    }
    require(
        candidate.guards.is_sorted_by(|a, b| a < b),
        "has guards that are not sorted and unique",
    )?;
    let own = candidate
        .guards
        .iter()
        .all(|guard| regions.contains(&guard.region.index()));
    require(own, "has a guard about a region that it does not cover")
}
