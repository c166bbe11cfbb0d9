//! A region as a sequence of plain regions, for a provider that has no kernel for its types or its layout.

use super::Region;
use crate::fuse::partition;
use crate::graph::ValueId;

/// Where a part finds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// This input of the whole region.
    Input(u32),
    /// This output of the whole region.
    Output(u32),
    Scratch {
        offset: usize,
        bytes: usize,
    },
}

/// A region that has only plain primitives, with the locations of its inputs and outputs.
#[derive(Clone, Debug)]
pub struct Part {
    pub region: Region,
    pub inputs: Vec<Location>,
    pub outputs: Vec<Location>,
}

/// The parts of [`Region::expanded`], in the order in which they run.
#[derive(Clone, Debug)]
pub struct Parts {
    pub parts: Vec<Part>,
    /// What the values between the parts take. It is a multiple of the alignment.
    pub scratch_bytes: usize,
}

impl Parts {
    /// `None` if the region is plain already. Each value in the scratch starts at a multiple of `alignment`.
    pub fn of(region: &Region, alignment: usize) -> Option<Self> {
        let expanded = region.expanded()?;
        let inputs = expanded.inputs.iter().copied().zip((0..).map(Location::Input));
        let outputs = expanded.outputs.iter().copied().zip((0..).map(Location::Output));
        let mut locations: rustc_hash::FxHashMap<ValueId, Location> = inputs.chain(outputs).collect();
        let mut whole = Self {
            parts: Vec::new(),
            scratch_bytes: 0,
        };
        for region in partition(expanded.graph.clone()) {
            for &output in &region.outputs {
                let (offset, bytes) = (whole.scratch_bytes, region.graph[output].bytes());
                locations.entry(output).or_insert_with(|| {
                    whole.scratch_bytes = offset.saturating_add(bytes.next_multiple_of(alignment));
                    Location::Scratch { offset, bytes }
                });
            }
            whole.parts.push(Part {
                inputs: region.inputs.iter().map(|value| locations[value]).collect(),
                outputs: region.outputs.iter().map(|value| locations[value]).collect(),
                region,
            });
        }
        Some(whole)
    }

    /// The position of the part that does most of the work: the first matmul, convolution, attention or pool.
    pub fn main(&self) -> usize {
        let is_main =
            |part: &Part| !matches!(part.region.body, super::Body::Fused(_) | super::Body::Concat(_));
        self.parts.iter().position(is_main).unwrap_or(0)
    }
}
