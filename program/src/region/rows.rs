//! Divides a region whose rows are independent, so that its parts can run apart.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Region;
use crate::fuse;
use crate::graph::{Graph, Node, NodeId, Operand, Origin, Primitive, Value, ValueId};

/// A region whose outputs each consist of `count` equal blocks of bytes, of which each depends only on the same block
/// of the divided inputs, and on the other inputs whole.
pub struct Rows<'a> {
    region: &'a Region,
    pub count: usize,
    /// For each value that the region's nodes read or write, whether it is divided.
    is_divided: FxHashMap<ValueId, bool>,
}

/// The same work for fewer rows. The region has a graph of its own.
#[derive(Clone, Debug)]
pub struct FewerRows {
    pub region: Region,
    /// For each of its inputs and outputs, the position of the whole region's that it stands for.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

impl Region {
    /// `None` if its rows depend on each other, or there is only one.
    pub fn rows(&self) -> Option<Rows<'_>> {
        let (mut count, mut is_divided) = (0, FxHashMap::default());
        let mut agree =
            |value, divided| (*is_divided.entry(value).or_insert(divided) == divided).then_some(());
        for node in self.nodes.iter().map(|&node| &self.graph[node]) {
            let (axis, size) = leading_axis(&self.graph, node)?;
            count = greatest_common_divisor(count, size);
            agree(node.result(), true)?;
            for (position, operand) in node.operands.iter().enumerate() {
                let value = &self.graph[operand.value];
                let divided = has_axis(node, axis, position)? && operand.view.strides[axis] != 0;
                (!divided || is_in_blocks(operand, axis, value)).then_some(())?;
                agree(operand.value, divided)?;
            }
        }
        (count > 1).then_some(Rows {
            region: self,
            count,
            is_divided,
        })
    }
}

impl Rows<'_> {
    pub fn divides(&self, value: ValueId) -> bool {
        self.is_divided.get(&value) == Some(&true)
    }

    /// `None` if so few rows are not fused as the whole is.
    pub fn fewer(&self, rows: usize) -> Option<FewerRows> {
        let (whole, scale) = (&*self.region.graph, |size: usize| size / self.count * rows);
        let mut graph = Graph {
            values: Vec::new(),
            nodes: Vec::new(),
            inputs: Vec::new(),
            donated: Vec::new(),
            extents: Vec::new(),
            outputs: Vec::new(),
            output_shapes: Vec::new(),
            sources: whole.sources.clone(),
            folds: whole.folds.clone(),
        };
        // For each new value, the old one.
        let mut originals: Vec<ValueId> = Vec::new();
        let new_id = |originals: &[ValueId], old| {
            originals
                .iter()
                .position(|&known| known == old)
                .map(|at| ValueId(at as u32))
        };
        for old in self.region.nodes.iter().map(|&node| &whole[node]) {
            let (axis, _) = leading_axis(whole, old)?;
            let mut node = old.clone();
            for (position, operand) in node.operands.iter_mut().enumerate() {
                if has_axis(old, axis, position)? {
                    operand.view.shape[axis] = scale(operand.view.shape[axis]);
                }
                if !originals.contains(&operand.value) {
                    let mut value = whole[operand.value].clone();
                    if self.divides(operand.value) {
                        value.shape = [scale(value.len())][..].into();
                    }
                    if value.constant().is_none() {
                        value.origin = Origin::Input(graph.inputs.len());
                        graph.inputs.push(ValueId(originals.len() as u32));
                    }
                    graph.values.push(value);
                    originals.push(operand.value);
                }
                operand.value = new_id(&originals, operand.value)?;
            }
            let mut result = whole[old.result()].clone();
            result.shape[axis] = scale(result.shape[axis]);
            result.origin = Origin::Node(NodeId(graph.nodes.len() as u32));
            node.results[0] = ValueId(originals.len() as u32);
            graph.values.push(result);
            originals.push(old.result());
            graph.nodes.push(node);
        }
        for &output in &self.region.outputs {
            let id = new_id(&originals, output)?;
            graph.output_shapes.push(graph[id].shape.clone());
            graph.outputs.push(id);
        }
        let [region] = <[Region; 1]>::try_from(fuse::partition(Arc::new(graph))).ok()?;
        let positions = |own: &[ValueId], among: &[ValueId]| -> Option<Vec<usize>> {
            own.iter()
                .map(|id| among.iter().position(|&old| old == originals[id.index()]))
                .collect()
        };
        Some(FewerRows {
            inputs: positions(&region.inputs, &self.region.inputs)?,
            outputs: positions(&region.outputs, &self.region.outputs)?,
            region,
        })
    }
}

/// The outermost axis of a node's result that is longer than 1, and its size.
fn leading_axis(graph: &Graph, node: &Node) -> Option<(usize, usize)> {
    let [result] = node.results[..] else { return None };
    graph[result]
        .shape
        .iter()
        .copied()
        .enumerate()
        .find(|&(_, size)| size > 1)
}

/// Whether an operand has the result's axis, at the same place. `None` if the node cannot be divided along that axis.
fn has_axis(node: &Node, axis: usize, operand: usize) -> Option<bool> {
    let rank = node.operands[0].rank();
    match &node.primitive {
        Primitive::Map(_) | Primitive::Reduce { .. } => Some(true),
        Primitive::MatMul if axis + 2 < rank => Some(true),
        Primitive::MatMul | Primitive::QuantizedMatMul(_) if axis + 2 == rank => Some(operand == 0),
        Primitive::Conv(_) | Primitive::Pool { .. } if axis == 0 => Some(operand == 0),
        _ => None,
    }
}

/// Whether each index along an axis of the operand reads only within its own block of a value that is no constant.
fn is_in_blocks(operand: &Operand, axis: usize, value: &Value) -> bool {
    let view = &operand.view;
    let block = usize::try_from(view.strides[axis]).unwrap_or(0);
    value.constant().is_none()
        && block * view.shape[axis] == value.len()
        && view.sliced(axis, 0, 1, 1).fits(block)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
