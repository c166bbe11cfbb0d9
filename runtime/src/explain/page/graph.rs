//! A plan as the rows and edges that the page draws: inputs, copies, regions and outputs, in running order.

use std::collections::{HashMap, HashSet};

use placewise_placement::{Lifetime, MemoryId, Name, RegionId, Transfer, ValueId};
use serde::Serialize;

use super::timeline::{Interval, Timeline};
use crate::explain::{Account, Depth, Detail};
use crate::text;

#[derive(Serialize)]
pub struct Node<'a> {
    kind: &'static str,
    label: String,
    /// Shown after the label, and never cut.
    suffix: String,
    /// Searched, like the label.
    operators: &'a [Name],
    lane: usize,
    from_lane: usize,
    /// `None` for an input or an output.
    interval: Option<Interval>,
    predicted: String,
    measured: String,
    detail: Detail,
}

/// Resident weights and their copies are left out: they would outnumber the rest, and cost a warm call nothing.
pub struct Graph<'a> {
    account: &'a Account<'a>,
    timeline: &'a Timeline,
    pub nodes: Vec<Node<'a>>,
    pub edges: Vec<(usize, usize)>,
    pub region_nodes: Vec<usize>,
    pub transfer_nodes: Vec<Option<usize>>,
    /// The node that makes each value, and the one that brings it to each other memory.
    origins: HashMap<ValueId, usize>,
    copies: HashMap<(ValueId, MemoryId), usize>,
}

impl<'a> Graph<'a> {
    /// The regions in `reasoned` say why they are on no other device.
    pub fn new(account: &'a Account<'a>, timeline: &'a Timeline, reasoned: &HashSet<RegionId>) -> Self {
        let mut graph = Self {
            account,
            timeline,
            nodes: Vec::new(),
            edges: Vec::new(),
            region_nodes: Vec::new(),
            transfer_nodes: vec![None; account.plan.transfers.len()],
            origins: HashMap::new(),
            copies: HashMap::new(),
        };
        let mut transfers: Vec<_> = account
            .plan
            .transfers
            .iter()
            .enumerate()
            .filter(|(_, transfer)| transfer.count > 0)
            .collect();
        transfers.sort_by_key(|(_, transfer)| transfer.before_step);
        let mut transfers = transfers.into_iter().peekable();
        for position in 0..=account.plan.steps.len() {
            while let Some((index, transfer)) =
                transfers.next_if(|(_, transfer)| transfer.before_step <= position)
            {
                graph.transfer_nodes[index] = Some(graph.add_transfer(index, transfer));
            }
            let covered = account
                .plan
                .steps
                .get(position)
                .map(|step| account.problem[step.candidate].regions());
            for region in covered.unwrap_or_default().map(RegionId::new) {
                graph.add_region(
                    region,
                    if reasoned.contains(&region) {
                        Depth::Devices
                    } else {
                        Depth::Nothing
                    },
                );
            }
        }
        (0..account.problem.values().len())
            .map(ValueId::new)
            .for_each(|value| graph.add_output(value));
        graph
    }

    fn add(&mut self, node: Node<'a>, sources: impl IntoIterator<Item = usize>) -> usize {
        let index = self.nodes.len();
        self.nodes.push(node);
        self.edges
            .extend(sources.into_iter().map(|source| (source, index)));
        index
    }

    /// The node from which `memory` has the value. An input gets its node when it is first needed.
    fn source(&mut self, value: ValueId, memory: MemoryId) -> Option<usize> {
        if let Some(&node) = self.copies.get(&(value, memory)).or(self.origins.get(&value)) {
            return Some(node);
        }
        let input = Some(&self.account.problem[value]).filter(|input| input.lifetime != Lifetime::Weight)?;
        let node = self.add(
            self.value_node("input", value, input.starts_in.iter().next()?),
            None,
        );
        self.origins.insert(value, node);
        Some(node)
    }

    fn value_node(&self, kind: &'static str, id: ValueId, memory: MemoryId) -> Node<'a> {
        let (value, lane) = (&self.account.problem[id], lane_of(self.account, memory));
        Node {
            kind,
            label: text::clipped(&value.name, 200),
            suffix: text::bytes(value.bytes),
            operators: &[],
            lane,
            from_lane: lane,
            interval: None,
            predicted: String::new(),
            measured: String::new(),
            detail: Detail::of_value(self.account, id),
        }
    }

    fn add_transfer(&mut self, index: usize, transfer: &Transfer) -> usize {
        let source = self.source(transfer.value, transfer.from);
        let node = Node {
            from_lane: lane_of(self.account, transfer.from),
            interval: self.timeline.transfers[index],
            predicted: text::time(transfer.predicted_ns),
            measured: transfer.measured_ns.map(text::time).unwrap_or_default(),
            detail: Detail::of_transfer(self.account, transfer),
            ..self.value_node("transfer", transfer.value, transfer.to)
        };
        let node = self.add(node, source);
        self.copies.insert((transfer.value, transfer.to), node);
        node
    }

    fn add_region(&mut self, id: RegionId, depth: Depth) {
        let account = self.account;
        let (region, chosen, ns) = (
            &account.problem[id],
            account.chosen(id),
            account.region_ns[id.index()],
        );
        let sources: Vec<_> = region
            .inputs
            .iter()
            .filter_map(|&value| self.source(value, chosen.reads))
            .collect();
        let node = Node {
            kind: "region",
            label: text::clipped(&region.name, 200),
            suffix: if region.operators.len() > 1 {
                format!("{} ops", region.operators.len())
            } else {
                String::new()
            },
            operators: &region.operators,
            lane: chosen.device.index(),
            from_lane: chosen.device.index(),
            interval: Some(self.timeline.regions[id.index()]),
            predicted: text::time(ns),
            measured: account.measured_ns(id).map(text::time).unwrap_or_default(),
            detail: Detail::of_region(account, id, depth),
        };
        let node = self.add(node, sources);
        self.origins
            .extend(region.outputs.iter().map(|&value| (value, node)));
        self.region_nodes.push(node);
    }

    fn add_output(&mut self, value: ValueId) {
        for memory in self.account.problem[value].ends_in.iter() {
            let source = self.source(value, memory);
            self.add(self.value_node("output", value, memory), source);
        }
    }
}

/// A memory is drawn in the lane of its first device.
pub fn lane_of(account: &Account<'_>, memory: MemoryId) -> usize {
    account
        .problem
        .devices()
        .iter()
        .position(|device| device.memory == memory)
        .unwrap_or(0)
}
