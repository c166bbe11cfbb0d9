//! Nodes that share one iteration space, and the rules for taking in another.

use smallvec::SmallVec;

use super::space::{self, Cuts};
use crate::graph::{Graph, Node, NodeId, Operand, Origin, Primitive, ValueId};
use crate::region::Kernel;
use crate::tensor::View;

pub(super) struct Group {
    /// The last node, where the group runs.
    pub root: NodeId,
    /// Maps, gathers and reductions, last first.
    pub members: Vec<Member>,
    /// The one node of another primitive: a matmul whose epilogue the members are, or a node that stands alone.
    pub anchor: Option<NodeId>,
    pub elements: usize,
    /// 1 while there are no rows. It is set by the first node that is worked out once a row, which may come before
    /// the reduction that it follows has joined.
    pub row_len: usize,
    pub has_reduction: bool,
    cuts: Cuts,
    /// The distinct loads and parameters that the members need so far.
    loads: SmallVec<[(ValueId, View); 4]>,
    stores: usize,
}

pub(super) struct Member {
    pub node: NodeId,
    /// Which of the node's results belongs to each position of the space. Coalesced, as are `reads`.
    pub position: View,
    /// What each operand reads at each position.
    pub reads: SmallVec<[View; 2]>,
    pub is_stored: bool,
}

/// How a group reads a node that might join it.
pub(super) struct Request {
    pub position: View,
    /// Whether a reader needs it at each element, and not once a row.
    pub by_element: bool,
    pub is_stored: bool,
    /// The row length of the reduction that the node is, or follows.
    pub reduced_len: Option<usize>,
}

/// A node that may join, with the space as it would then be.
pub(super) struct Admission {
    member: Member,
    cuts: Cuts,
    row_len: usize,
    /// Whether each position so far becomes a row.
    widens: bool,
}

pub(super) fn is_fusable(primitive: &Primitive) -> bool {
    matches!(
        primitive,
        Primitive::Map(_) | Primitive::Gather { .. } | Primitive::Reduce { .. }
    )
}

pub(super) fn takes_epilogue(primitive: &Primitive) -> bool {
    matches!(
        primitive,
        Primitive::MatMul | Primitive::QuantizedMatMul(_) | Primitive::Conv(_)
    )
}

/// The row length of a reduction.
pub(super) fn reduced_len(graph: &Graph, node: &Node) -> Option<usize> {
    let is_reduction = matches!(node.primitive, Primitive::Reduce { .. });
    is_reduction.then(|| node.operands[0].view.len() / graph[node.result()].len())
}

impl Group {
    pub fn new(graph: &Graph, root: NodeId) -> Self {
        let node = &graph[root];
        let mut group = Self {
            root,
            members: Vec::new(),
            anchor: Some(root),
            elements: 1,
            row_len: 1,
            has_reduction: false,
            cuts: Cuts::default(),
            loads: SmallVec::new(),
            stores: 0,
        };
        if is_fusable(&node.primitive) {
            (group.anchor, group.elements) = (None, graph[node.result()].len());
            group.cuts.add(group.elements);
            let position = View::dense(&[group.elements]).coalesced();
            let request = Request {
                position,
                by_element: true,
                is_stored: true,
                reduced_len: None,
            };
            let admission = group
                .admit(graph, root, request)
                .expect("a node's own views fit its own space");
            group.accept(graph, admission);
        }
        group
    }

    /// Whether the node would keep the kernel within its bounds.
    pub fn has_room(&self, node: &Node) -> bool {
        self.members.len() < Kernel::MOST_PRIMITIVES
            && self.loads.len() + self.stores + node.operands.len() <= Kernel::MOST_ACCESSES
    }

    pub fn admit(&self, graph: &Graph, id: NodeId, request: Request) -> Option<Admission> {
        let node = &graph[id];
        let repeats = space::repeats(&request.position, graph[node.result()].len())?;
        let own_row = reduced_len(graph, node);
        let widens = own_row.is_some() && repeats == 1;
        let row_len = own_row
            .or((repeats > 1).then_some(repeats))
            .unwrap_or(self.row_len);
        let fits = if widens {
            self.row_len == 1 && self.anchor.is_none()
        } else {
            repeats == 1
                || repeats == row_len && self.takes_row_value(graph, &request, row_len, own_row.is_some())
        };
        if !fits {
            return None;
        }
        let mut cuts = if widens {
            self.cuts.widened(row_len)
        } else {
            self.cuts.clone()
        };
        let position = if widens {
            space::along_rows(&request.position, row_len)
        } else {
            request.position
        };
        let rows = own_row.map(|row_len| space::into_rows(&position, row_len));
        let mut reads = SmallVec::new();
        for operand in &node.operands {
            let read = space::compose(rows.as_ref().unwrap_or(&position), &operand.view)?;
            cuts.add_view(&read).then(|| reads.push(read))?;
        }
        let member = Member {
            node: id,
            position,
            reads,
            is_stored: request.is_stored,
        };
        cuts.add(row_len).then_some(Admission {
            member,
            cuts,
            row_len,
            widens,
        })
    }

    fn takes_row_value(&self, graph: &Graph, request: &Request, row_len: usize, is_reduction: bool) -> bool {
        let sets_rows = self.row_len == 1
            && request.reduced_len == Some(row_len)
            && self
                .anchor
                .is_none_or(|anchor| matmul_row_len(graph, &graph[anchor]) == Some(row_len));
        // Should the reduction never join, a stored row value would be written once for each element.
        let may_store = !request.is_stored || is_reduction || self.has_reduction;
        let may_revisit = !request.by_element || row_len <= Kernel::LONGEST_REVISITED_ROW;
        (self.row_len == row_len || sets_rows) && may_store && may_revisit
    }

    pub fn accept(
        &mut self,
        graph: &Graph,
        Admission {
            member,
            cuts,
            row_len,
            widens,
        }: Admission,
    ) {
        if widens {
            self.elements *= row_len;
            let views = self
                .members
                .iter_mut()
                .flat_map(|member| member.reads.iter_mut().chain([&mut member.position]));
            views
                .chain(self.loads.iter_mut().map(|(_, view)| view))
                .for_each(|view| *view = space::along_rows(view, row_len));
        }
        let node = &graph[member.node];
        (self.cuts, self.row_len) = (cuts, row_len);
        self.has_reduction |= matches!(node.primitive, Primitive::Reduce { .. });
        self.stores += usize::from(member.is_stored);
        self.loads.retain(|(value, _)| *value != node.result());
        for (operand, read) in node.operands.iter().zip(&member.reads) {
            let is_known = |(value, view): &(ValueId, View)| *value == operand.value && view == read;
            if !is_literal(graph, operand) && !self.loads.iter().any(is_known) {
                self.loads.push((operand.value, read.clone()));
            }
        }
        self.members.push(member);
    }

    /// Makes the members the epilogue of a matmul, if they read it in order and nothing else reads it.
    pub fn try_anchor(&mut self, graph: &Graph, id: NodeId, request: &Request) -> bool {
        let fits = self.could_anchor(graph, id)
            && !request.is_stored
            && request.position.is_whole(graph[graph[id].result()].len());
        if fits {
            self.anchor = Some(id);
        }
        fits
    }

    /// Whether the members could be a node's epilogue, as far as the group's own state goes.
    pub fn could_anchor(&self, graph: &Graph, id: NodeId) -> bool {
        takes_epilogue(&graph[id].primitive)
            && self.anchor.is_none()
            && (self.row_len == 1 || matmul_row_len(graph, &graph[id]) == Some(self.row_len))
    }

    /// Whether a member is worked out once a row.
    pub fn is_row_level(&self, graph: &Graph, member: &Member) -> bool {
        graph[graph[member.node].result()].len() < self.elements
    }
}

fn matmul_row_len(graph: &Graph, node: &Node) -> Option<usize> {
    graph[node.result()]
        .shape
        .last()
        .copied()
        .filter(|_| matches!(node.primitive, Primitive::MatMul | Primitive::QuantizedMatMul(_)))
}

fn is_literal(graph: &Graph, operand: &Operand) -> bool {
    matches!(
        graph[operand.value].origin,
        Origin::Constant { varies: false, .. }
    ) && operand.view.distinct_len() == 1
}
