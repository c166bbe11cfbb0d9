//! Finds the masks that hide an axis from some length on, as lowering puts them around padding.

use crate::graph::{BinaryOp, Graph, MapOp, Node, Operand, Primitive};
use crate::tensor::{DType, View};

/// `select(position < length, kept, fill)`.
pub(super) struct LengthMask {
    pub kept: Operand,
    /// One `I64`, which lowering has guarded to be from 1 to the axis's size.
    pub length: Operand,
}

impl LengthMask {
    /// A node that masks its last axis.
    pub fn of_select(graph: &Graph, node: &Node, fill: f64) -> Option<Self> {
        let last = node.operands[0].rank().checked_sub(1)?;
        Self::of_parts(graph, &node.operands, last, fill)
            .filter(|_| node.primitive == Primitive::Map(MapOp::Select))
    }

    /// The mask that made an operand, along one of the operand's axes.
    pub fn behind(graph: &Graph, operand: &Operand, axis: usize, fill: f64) -> Option<Self> {
        let (MapOp::Select, parts) = graph.map_behind(operand)? else {
            return None;
        };
        Self::of_parts(graph, &parts, axis, fill)
    }

    fn of_parts(graph: &Graph, parts: &[Operand], axis: usize, fill: f64) -> Option<Self> {
        let [condition, kept, otherwise] = parts else {
            return None;
        };
        let (MapOp::Binary(BinaryOp::Less), compared) = graph.map_behind(condition)? else {
            return None;
        };
        let (positions, length) = (&compared[0], &compared[1]);
        let table = graph[positions.value].constant()?;
        let size = positions.shape()[axis];
        let counts_up = positions.view.distinct_len() == size
            && (positions.view.offset, positions.view.strides[axis]) == (0, 1)
            && (0..size).all(|at| table.get(at).to_i128() == at as i128);
        let is_extent = length.dtype == DType::I64 && graph.extents.contains(&length.value);
        (counts_up && is_extent && graph.number(otherwise) == Some(fill)).then(|| Self {
            kept: kept.clone(),
            length: length.with_view(View::dense(&[])),
        })
    }
}
