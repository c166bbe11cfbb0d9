//! Who writes and reads each value, and which candidates cover each region.

use super::validate::place;
use super::{CandidateId, Lifetime, Parts, ProblemError, RegionId};
use crate::lists::Lists;

pub(super) struct Index {
    pub producers: Vec<Option<RegionId>>,
    pub readers: Lists<RegionId>,
    pub candidates: Lists<CandidateId>,
}

impl Index {
    /// Indexes parts whose ids are in range, and refuses a flow of values that cannot run in order.
    pub fn new(parts: &Parts) -> Result<Self, ProblemError> {
        let producers = producers(parts)?;
        let mut latest_reader = vec![usize::MAX; parts.values.len()];
        let mut reads = Vec::with_capacity(parts.regions.len() * 2);
        for (position, region) in parts.regions.iter().enumerate() {
            for value in region.inputs.iter().map(|value| value.index()) {
                if let Some(producer) = producers[value].filter(|producer| producer.index() >= position) {
                    let cause = format!(
                        "reads {}, which {} has not written yet: the regions form a cycle or are out of order",
                        place("value", value, &parts.values[value].name),
                        place("region", producer.index(), &parts.regions[producer.index()].name),
                    );
                    return Err(ProblemError::new(place("region", position, &region.name), cause));
                }
                if std::mem::replace(&mut latest_reader[value], position) != position {
                    reads.push((value, RegionId::new(position)));
                }
            }
        }
        let covers = parts
            .candidates
            .iter()
            .enumerate()
            .flat_map(|(position, candidate)| {
                candidate
                    .regions()
                    .map(move |region| (region, CandidateId::new(position)))
            });
        Ok(Self {
            producers,
            readers: Lists::grouped(parts.values.len(), reads.iter().copied()),
            candidates: Lists::grouped(parts.regions.len(), covers),
        })
    }
}

fn producers(parts: &Parts) -> Result<Vec<Option<RegionId>>, ProblemError> {
    let refuse = |value: usize, cause: &str| {
        ProblemError::new(place("value", value, &parts.values[value].name), cause)
    };
    let mut producers = vec![None; parts.values.len()];
    for (position, region) in parts.regions.iter().enumerate() {
        for value in &region.outputs {
            if let Some(earlier) = producers[value.index()].replace(RegionId::new(position)) {
                let cause = format!("is written twice, by regions {} and {position}", earlier.index());
                return Err(refuse(value.index(), &cause));
            }
        }
    }
    for (position, (value, producer)) in parts.values.iter().zip(&producers).enumerate() {
        let cause = match (producer.is_some(), value.starts_in.is_empty()) {
            (true, false) => "starts in a memory and is also written by a region",
            (false, true) => "starts in no memory and is written by no region",
            (true, true) if value.lifetime == Lifetime::Weight => "is a weight, but a region writes it",
            _ => continue,
        };
        return Err(refuse(position, cause));
    }
    Ok(producers)
}
