//! Decides which group each node joins.

use smallvec::SmallVec;

use super::FusionOptions;
use super::group::{Group, Request, is_fusable, reduced_len, takes_epilogue};
use crate::graph::{BinaryOp, Graph, MapOp, Node, NodeId, Operand, Origin, Primitive};

/// A smaller value stays in cache, so storing it costs less than working it out twice.
const RECOMPUTED_FROM: usize = 1 << 16;

/// One read of a value.
#[derive(Clone, Copy)]
struct Read {
    group: u32,
    /// The member and its operand, if the value could be worked out in place for it.
    by: Option<(u16, u16)>,
}

struct Grouper<'a> {
    graph: &'a Graph,
    options: FusionOptions<'a>,
    groups: Vec<Group>,
    /// By value.
    reads: Vec<SmallVec<[Read; 2]>>,
    is_output: Vec<bool>,
    /// By node: the row length of the reduction that it is, or follows through maps.
    reduced_lens: Vec<Option<usize>>,
    /// By node: the matmul or convolution that it is, or follows through maps.
    heads: Vec<Option<NodeId>>,
}

/// The groups, last first.
pub(super) fn group_nodes<'a>(graph: &'a Graph, options: FusionOptions<'a>) -> Vec<Group> {
    let mut grouper = Grouper {
        graph,
        options,
        groups: Vec::new(),
        reads: vec![SmallVec::new(); graph.values.len()],
        is_output: vec![false; graph.values.len()],
        reduced_lens: reduced_lens(graph),
        heads: heads(graph),
    };
    graph
        .outputs
        .iter()
        .for_each(|output| grouper.is_output[output.index()] = true);
    for id in (0..graph.nodes.len() as u32).rev().map(NodeId) {
        if grouper
            .recompute_in_each_reader(id)
            .or_else(|| grouper.join_earliest_reader(id))
            .is_none()
        {
            grouper.groups.push(Group::new(graph, id));
            grouper.note_reads(grouper.groups.len() as u32 - 1, id, true);
        }
    }
    grouper.groups
}

impl Grouper<'_> {
    fn join_earliest_reader(&mut self, id: NodeId) -> Option<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let reads = &self.reads[node.result().index()];
        let earliest = reads.iter().map(|read| read.group).max()?;
        let is_stored =
            self.is_output[node.result().index()] || reads.iter().any(|read| read.group != earliest);
        let request = self.request(earliest, id, is_stored)?;
        let group = &mut self.groups[earliest as usize];
        if is_fusable(&node.primitive) {
            // A convolution or matmul that cannot join the group is better stored narrow, by an epilogue of its own.
            if let Some(head) = self.heads[id.index()].filter(|_| is_narrowing(graph, node))
                && !group.could_anchor(graph, head)
            {
                return None;
            }
            let admission = group.has_room(node).then(|| group.admit(graph, id, request))??;
            group.accept(graph, admission);
        } else {
            group.try_anchor(graph, id, &request).then_some(())?;
        }
        self.note_reads(earliest, id, true);
        Some(())
    }

    /// Each group that reads a large, cheap map of an input works it out for itself, and it is never stored.
    fn recompute_in_each_reader(&mut self, id: NodeId) -> Option<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        (!self.is_output[node.result().index()] && is_cheap_to_recompute(graph, node)).then_some(())?;
        let mut readers: Vec<_> = self.reads[node.result().index()]
            .iter()
            .map(|read| read.group)
            .collect();
        readers.sort_unstable();
        readers.dedup();
        (2..=8).contains(&readers.len()).then_some(())?;
        let admit = |&reader: &u32| {
            let group = Some(&self.groups[reader as usize]).filter(|group| group.has_room(node))?;
            group.admit(graph, id, self.request(reader, id, false)?)
        };
        let admissions: Vec<_> = readers.iter().map(admit).collect::<Option<_>>()?;
        for (reader, admission) in readers.into_iter().zip(admissions) {
            self.groups[reader as usize].accept(graph, admission);
            self.note_reads(reader, id, false);
        }
        Some(())
    }

    /// How a group reads a node, if all its reads are the same and could be served in place.
    fn request(&self, reader: u32, id: NodeId, is_stored: bool) -> Option<Request> {
        let (graph, group) = (self.graph, &self.groups[reader as usize]);
        self.options
            .may_share(graph[id].source, graph[group.root].source)
            .then_some(())?;
        let (mut position, mut by_element) = (None, false);
        for read in self.reads[graph[id].result().index()]
            .iter()
            .filter(|read| read.group == reader)
        {
            let (member, operand) = read.by?;
            let member = &group.members[usize::from(member)];
            let view = &member.reads[usize::from(operand)];
            (*position.get_or_insert(view) == view).then_some(())?;
            by_element |=
                !group.is_row_level(graph, member) || reduced_len(graph, &graph[member.node]).is_some();
        }
        Some(Request {
            position: position?.clone(),
            by_element,
            is_stored,
            reduced_len: self.reduced_lens[id.index()],
        })
    }

    /// Records the reads of the node that a group has just taken.
    fn note_reads(&mut self, group: u32, id: NodeId, may_fuse: bool) {
        let node = &self.graph[id];
        let member = self.groups[group as usize].members.len().wrapping_sub(1) as u16;
        for (position, operand) in node.operands.iter().enumerate() {
            let is_table = position == 0 && matches!(node.primitive, Primitive::Gather { .. });
            let by =
                (may_fuse && is_fusable(&node.primitive) && !is_table).then_some((member, position as u16));
            if self.graph[operand.value].producer().is_some() {
                self.reads[operand.value.index()].push(Read { group, by });
            }
        }
    }
}

fn reduced_lens(graph: &Graph) -> Vec<Option<usize>> {
    let mut lens: Vec<Option<usize>> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let inherited = || {
            let values = node.operands.iter().map(|operand| &graph[operand.value]);
            let mut same_size = values.filter(|value| value.len() == graph[node.result()].len());
            same_size.find_map(|value| lens[value.producer()?.index()])
        };
        let len = if matches!(node.primitive, Primitive::Map(_)) {
            inherited()
        } else {
            reduced_len(graph, node)
        };
        lens.push(len);
    }
    lens
}

fn heads(graph: &Graph) -> Vec<Option<NodeId>> {
    let mut heads: Vec<Option<NodeId>> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in (0..).map(NodeId).zip(&graph.nodes) {
        let inherited = |operand: &Operand| {
            let value = &graph[operand.value];
            heads[value
                .producer()
                .filter(|_| operand.view.is_whole(value.len()))?
                .index()]
        };
        let head = match node.primitive {
            Primitive::Map(_) => node.operands.iter().filter_map(inherited).max(),
            _ => takes_epilogue(&node.primitive).then_some(id),
        };
        heads.push(head);
    }
    heads
}

/// Whether the node casts floats to a smaller type.
fn is_narrowing(graph: &Graph, node: &Node) -> bool {
    let from = node.operands[0].dtype;
    node.primitive == Primitive::Map(MapOp::Cast)
        && from.is_float()
        && graph[node.result()].dtype.size() < from.size()
}

/// Whether the node is one cheap operation that reads no more than its own result would take to read.
fn is_cheap_to_recompute(graph: &Graph, node: &Node) -> bool {
    let result = &graph[node.result()];
    let is_cheap = matches!(
        node.primitive,
        Primitive::Map(MapOp::Cast | MapOp::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul))
    );
    if !is_cheap || result.len() < RECOMPUTED_FROM {
        return false;
    }
    let mut large = node
        .operands
        .iter()
        .filter(|operand| operand.view.distinct_len() > result.len() / 16);
    let is_plain_input = large.next().is_none_or(|operand| {
        matches!(graph[operand.value].origin, Origin::Input(_))
            && operand.view.is_contiguous()
            && operand.dtype.size() <= result.dtype.size()
    });
    is_plain_input && large.next().is_none()
}
