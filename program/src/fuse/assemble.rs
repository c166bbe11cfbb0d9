//! Makes a region of a group.

use std::sync::Arc;

use smallvec::SmallVec;

use super::emit;
use super::group::Group;
use crate::graph::{Graph, Node, Operand, Primitive, ValueId};
use crate::region::{Access, Body, Conv, Kernel, MatMul, QuantizedMatMul, Region, Slot, SoftmaxAttention};
use crate::tensor::{DType, View};

/// The values that a region reads and writes, in the order in which they are met.
#[derive(Default)]
pub(super) struct Boundary {
    pub inputs: SmallVec<[ValueId; 4]>,
    pub outputs: SmallVec<[ValueId; 2]>,
}

impl Boundary {
    pub fn input(&mut self, value: ValueId) -> Slot {
        let position = self
            .inputs
            .iter()
            .position(|&input| input == value)
            .unwrap_or_else(|| {
                self.inputs.push(value);
                self.inputs.len() - 1
            });
        Slot::Input(position as u32)
    }

    pub fn output(&mut self, value: ValueId) -> Slot {
        self.outputs.push(value);
        Slot::Output(self.outputs.len() as u32 - 1)
    }

    pub fn read(&mut self, operand: &Operand) -> Access {
        Access {
            slot: self.input(operand.value),
            dtype: operand.dtype,
            view: operand.view.clone(),
        }
    }
}

pub(super) fn region(graph: &Arc<Graph>, group: &Group) -> Region {
    let mut boundary = Boundary::default();
    let body = match group.anchor {
        Some(anchor) => anchored(graph, &graph[anchor], group, &mut boundary),
        None => Body::Fused(emit::kernel(graph, group, &mut boundary)),
    };
    let nodes = group
        .anchor
        .into_iter()
        .chain(group.members.iter().rev().map(|member| member.node))
        .collect();
    Region {
        graph: graph.clone(),
        nodes,
        inputs: boundary.inputs,
        outputs: boundary.outputs,
        body,
        is_in_place: false,
    }
}

fn anchored(graph: &Graph, node: &Node, group: &Group, boundary: &mut Boundary) -> Body {
    if group.members.is_empty() {
        boundary.outputs.extend_from_slice(&node.results);
    }
    let epilogue =
        |boundary: &mut Boundary| (!group.members.is_empty()).then(|| emit::kernel(graph, group, boundary));
    match &node.primitive {
        Primitive::MatMul => {
            let (left, right) = (boundary.read(&node.operands[0]), boundary.read(&node.operands[1]));
            let matmul = MatMul {
                left,
                right,
                dtype: graph[node.result()].dtype,
            };
            Body::MatMul {
                matmul,
                epilogue: epilogue(boundary),
            }
        }
        Primitive::QuantizedMatMul(format) => {
            let matmul = Box::new(QuantizedMatMul {
                left: boundary.read(&node.operands[0]),
                packed: boundary.read(&node.operands[1]),
                scales: boundary.read(&node.operands[2]),
                zero_points: node.operands.get(3).map(|zeros| boundary.read(zeros)),
                format: *format,
            });
            Body::QuantizedMatMul {
                matmul,
                epilogue: epilogue(boundary),
            }
        }
        Primitive::Attention(softmax) => {
            let read: Vec<_> = node
                .operands
                .iter()
                .map(|operand| boundary.read(operand))
                .collect();
            let result = &graph[node.result()];
            Body::SoftmaxAttention(Box::new(SoftmaxAttention {
                queries: read[0].clone(),
                keys: read[1].clone(),
                values: read[2].clone(),
                bias: read.get(3).filter(|bias| bias.dtype.is_float()).cloned(),
                length: read.iter().find(|access| access.dtype == DType::I64).cloned(),
                result: Access {
                    slot: Slot::Output(0),
                    dtype: result.dtype,
                    view: View::dense(&result.shape),
                },
                softmax: *softmax,
            }))
        }
        Primitive::Conv(params) => {
            let (input, weights) = (boundary.read(&node.operands[0]), boundary.read(&node.operands[1]));
            let conv = Box::new(Conv {
                input,
                weights,
                window: params.window.clone(),
                groups: params.groups,
                dtype: graph[node.result()].dtype,
                input_zero_point: params.input_zero_point,
                layout: params.layout,
            });
            Body::Conv {
                conv,
                epilogue: epilogue(boundary),
            }
        }
        Primitive::Concat { axis } => Body::Concat(copies(graph, node, *axis, boundary)),
        primitive => {
            let operands = node
                .operands
                .iter()
                .map(|operand| boundary.read(operand))
                .collect();
            Body::Single {
                primitive: primitive.clone(),
                operands,
            }
        }
    }
}

fn copies(graph: &Graph, node: &Node, axis: usize, boundary: &mut Boundary) -> Vec<Kernel> {
    let (whole, mut start) = (View::dense(&graph[node.result()].shape), 0);
    let copy = |part: &Operand| {
        let target = whole.sliced(axis, start, part.shape()[axis], 1);
        start += part.shape()[axis];
        emit::copy(graph, part, Slot::Output(0), &target, boundary)
    };
    node.operands.iter().map(copy).collect()
}
