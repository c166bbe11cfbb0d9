//! Divides a graph into regions.
//!
//! Nodes are visited from last to first. Each joins the earliest group that reads it if that group can work it
//! out in place, and otherwise starts a group. A group runs where its last node stood, so the groups cannot form a
//! cycle, and the whole division takes linear time.

mod assemble;
mod attention;
mod emit;
mod group;
mod grouping;
mod in_place;
mod space;

use std::sync::Arc;

use crate::graph::{Graph, SourceId};
use crate::region::Region;
use group::Group;

/// What may share a region.
#[derive(Clone, Copy, Default)]
pub struct FusionOptions<'a> {
    /// Gives every primitive a region of its own.
    pub keep_separate: bool,
    /// Operators of different classes never share a region, so that they can be pinned to different devices.
    pub class_of: Option<&'a dyn Fn(SourceId) -> u32>,
}

/// The graph's regions, in an order in which they can run.
pub fn partition(graph: Arc<Graph>) -> Vec<Region> {
    partition_with(graph, FusionOptions::default())
}

pub fn partition_with(graph: Arc<Graph>, options: FusionOptions<'_>) -> Vec<Region> {
    let grouped = grouping::group_nodes(&graph, options);
    let mut regions: Vec<_> = grouped
        .iter()
        .rev()
        .map(|group| assemble::region(&graph, group))
        .collect();
    attention::join(&mut regions, options);
    in_place::mark(&graph, &mut regions);
    regions
}

impl FusionOptions<'_> {
    pub(crate) fn may_share(&self, a: SourceId, b: SourceId) -> bool {
        !self.keep_separate && self.class(a) == self.class(b)
    }

    pub(crate) fn class(&self, source: SourceId) -> u32 {
        self.class_of.map_or(0, |class_of| class_of(source))
    }
}

impl Region {
    /// The same work as one region for each primitive. Values that pass between them need scratch memory.
    pub fn operations(&self) -> Vec<Region> {
        self.nodes
            .iter()
            .map(|&node| assemble::region(&self.graph, &Group::new(&self.graph, node)))
            .collect()
    }
}
