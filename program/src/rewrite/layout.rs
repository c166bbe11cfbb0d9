//! The channels-last form of a graph.

use super::rewriter::{Built, Operands, Rewriter, permuted};
use crate::graph::{Graph, Layout, Node, Operand, Primitive};
use crate::tensor::{Shape, View};

/// Every convolution and pool writes its channels last, and maps and concatenations keep their operands' layout. Other
/// readers follow by their strides, so a run of convolutions converts once at each end.
pub fn channels_last(graph: &Graph) -> Option<Graph> {
    let is_convolution = |node: &Node| matches!(node.primitive, Primitive::Conv(_));
    if !graph.nodes.iter().any(is_convolution) {
        return None;
    }
    Rewriter::run(graph, rewrite_node).ok()
}

fn rewrite_node(rewriter: &mut Rewriter<'_>, node: &Node) -> Built<Option<Operand>> {
    let result = &rewriter.old[node.result()];
    let layout = Layout::ChannelsLast;
    let mut primitive = node.primitive.clone();
    let (operands, order) = match &mut primitive {
        Primitive::Conv(params) if params.layout != layout => {
            params.layout = layout;
            (rewriter.operands(node)?, layout.order(result.shape.len()))
        }
        Primitive::Pool { layout: own, .. } if *own != layout => {
            *own = layout;
            (rewriter.operands(node)?, layout.order(result.shape.len()))
        }
        Primitive::Map(_) | Primitive::Concat { .. } => {
            let operands = rewriter.operands(node)?;
            let Some(order) = moved_order(rewriter, node, &operands) else {
                return Ok(None);
            };
            if let Primitive::Concat { axis } = &mut primitive {
                *axis = order.iter().take_while(|other| *other != axis).count();
            }
            (
                operands.iter().map(|operand| permuted(operand, &order)).collect(),
                order,
            )
        }
        _ => return Ok(None),
    };
    let stored: Shape = order.iter().map(|&axis| result.shape[axis]).collect();
    let made = rewriter.new.add_node(primitive, operands, result.dtype, &stored);
    Ok(Some(made.with_view(View::stored_as(&result.shape, &order))))
}

/// The axes, outermost in memory first, of the first operand that has been moved and repeats nothing.
fn moved_order(rewriter: &mut Rewriter<'_>, node: &Node, operands: &Operands) -> Option<Shape> {
    for (old, new) in node.operands.iter().zip(operands) {
        let is_moved = !rewriter.value(old.value).view.is_contiguous();
        // The model may have transposed a value to channels last by itself.
        let is_channels_last = new.rank() > 2
            && rewriter.old[old.value].producer().is_some()
            && !new.view.is_contiguous()
            && permuted(new, &Layout::ChannelsLast.order(new.rank()))
                .view
                .is_contiguous();
        if (is_moved || is_channels_last) && new.view.distinct_len() == new.view.len() {
            let mut order: Shape = (0..new.rank()).collect();
            // An axis of size 1 has any stride, so it goes outermost.
            order.sort_by_key(|&axis| (new.shape()[axis] > 1, -new.view.strides[axis].abs()));
            return Some(order);
        }
    }
    None
}
