//! Who writes and reads each value, and which candidates cover each region.

use rustc_hash::{FxHashMap, FxHashSet};

use super::validate::{Verdict, place, require};
use super::{CandidateId, Lifetime, Parts, ProblemError, RegionId, ValueId};
use crate::lists::Lists;

pub(super) struct Index {
    pub producers: Vec<Option<RegionId>>,
    pub readers: Lists<RegionId>,
    pub candidates: Lists<CandidateId>,
    /// For each carried input, its output.
    pub carried_from: FxHashMap<ValueId, ValueId>,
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
        let mut index = Self {
            producers,
            readers: Lists::grouped(parts.values.len(), reads.iter().copied()),
            candidates: Lists::grouped(parts.regions.len(), covers),
            carried_from: FxHashMap::default(),
        };
        let mut overwritten = FxHashSet::default();
        for (id, value) in (0..).map(ValueId::new).zip(&parts.values) {
            let refuse = |cause| ProblemError::new(place("value", id.index(), &value.name), cause);
            if let Some(input) = value.carried_to {
                index.add_carry(parts, id, input).map_err(refuse)?;
            }
            if let Some(input) = value.overwrites {
                index.check_overwrite(parts, id, input).map_err(refuse)?;
                require(
                    overwritten.insert(input),
                    "overwrites a value that another does too",
                )
                .map_err(refuse)?;
            }
        }
        Ok(index)
    }

    fn add_carry(&mut self, parts: &Parts, output: ValueId, input: ValueId) -> Verdict {
        require(
            self.producers[output.index()].is_some(),
            "is carried, but no region writes it",
        )?;
        require(
            self.producers[input.index()].is_none() && !parts.values[input.index()].is_weight(),
            "is carried to a value that is no input, or is a weight",
        )?;
        require(
            self.carried_from.insert(input, output).is_none(),
            "is carried to an input that another value is carried to",
        )
    }

    fn check_overwrite(&self, parts: &Parts, output: ValueId, input: ValueId) -> Verdict {
        let (producer, value) = (self.producers[output.index()], &parts.values[input.index()]);
        require(
            producer.is_some() && producer == self.readers.get(input.index()).last().copied(),
            "overwrites a value that its producer is not the last to read",
        )?;
        require(
            !value.is_output() && !value.is_weight(),
            "overwrites an output or a weight",
        )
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
