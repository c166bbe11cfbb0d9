//! Which primitives can be written so that an execution provider gives the reference's result.

use placewise_program::graph::{BinaryOp, Graph, MapOp, Node, Primitive, ReduceOp, UnaryOp};
use placewise_program::region::Region;
use placewise_program::tensor::DType;

use super::linear::can_pool;
use crate::contract::Unsupported;
use crate::ort::ExecutionProvider;

/// Says why not, if a region cannot be written for the target.
pub fn check_support(region: &Region, target: ExecutionProvider) -> Result<(), Unsupported> {
    let graph = &*region.graph;
    region
        .nodes
        .iter()
        .try_for_each(|&node| check_node(graph, &graph[node], target))?;
    if !target.has_every_type()
        && region
            .inputs
            .iter()
            .all(|&input| graph[input].constant().is_some())
    {
        return Err(Unsupported(
            "the execution provider takes no work on constants alone".into(),
        ));
    }
    Ok(())
}

fn check_node(graph: &Graph, node: &Node, target: ExecutionProvider) -> Result<(), Unsupported> {
    if matches!(node.primitive, Primitive::Opaque(_)) {
        return Err(Unsupported("only its owner can run an opaque operator".into()));
    }
    let (read, written) = (
        node.operands[node.operands.len() - 1].dtype,
        graph[node.result()].dtype,
    );
    let has_bf16 = written == DType::BF16 || node.operands.iter().any(|operand| operand.dtype == DType::BF16);
    let is_supported =
        !has_bf16 && has_kernel(node, written) && (target.has_every_type() || is_portable(node, written));
    if is_supported {
        return Ok(());
    }
    let work = match &node.primitive {
        Primitive::Map(MapOp::Cast) => format!("a cast to {written}"),
        Primitive::Map(MapOp::Unary(op)) => format!("{op:?}"),
        Primitive::Map(MapOp::Binary(op)) => format!("{op:?}"),
        Primitive::Reduce { op, .. } => format!("a {op:?} reduction"),
        primitive => format!("this {}", primitive.name()),
    };
    let dtype = if matches!(
        node.primitive,
        Primitive::Gather { .. } | Primitive::Scatter { .. }
    ) {
        written
    } else {
        read
    };
    Err(Unsupported(
        format!("{} has no exact form of {work} on {dtype}", target.device_name()).into(),
    ))
}

/// For ONNX Runtime's own CPU kernels.
fn has_kernel(node: &Node, written: DType) -> bool {
    use BinaryOp::{Add, And, Equal, Mul, Or, Pow, Sub, Xor};
    use UnaryOp::{Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Erf, Neg, Not, Sinh, Tan};
    let read = node.operands[0].dtype;
    match &node.primitive {
        // `U64` is carried in `I64`, which serves only where the sign does not matter.
        Primitive::Map(MapOp::Unary(op)) if read == DType::U64 => matches!(op, Neg | Not),
        Primitive::Map(MapOp::Binary(op)) if read == DType::U64 => {
            matches!(op, Add | Sub | Mul | And | Or | Xor | Equal)
        }
        Primitive::Map(MapOp::Unary(
            Erf | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh,
        )) => read == DType::F32,
        // ONNX Runtime works these out in floats.
        Primitive::Map(MapOp::Binary(Pow))
        | Primitive::Reduce {
            op: ReduceOp::Product,
            ..
        } => read.is_float(),
        Primitive::Reduce {
            op: ReduceOp::Min | ReduceOp::Max,
            ..
        } => read != DType::U64,
        Primitive::Conv { .. } => written == DType::F32,
        Primitive::Pool { window, .. } => {
            written == DType::F32 && can_pool(window, &node.operands[0].shape()[2..])
        }
        Primitive::Scatter { combine: Some(_), .. } => written != DType::Bool,
        Primitive::ArgSort { .. } => !matches!(read, DType::F64 | DType::U64),
        _ => true,
    }
}

/// The other execution providers narrow `F64` and wide integers without saying so, and keep no order among equal
/// keys or writes to one place. Integers may only come in, as indices or to be converted.
fn is_portable(node: &Node, written: DType) -> bool {
    let is_plain = |dtype| matches!(dtype, DType::F32 | DType::F16 | DType::Bool);
    let read = node.operands[0].dtype;
    is_plain(written)
        && match &node.primitive {
            Primitive::Map(MapOp::Cast) => read != DType::F64,
            Primitive::Gather { .. } => true,
            Primitive::Map(MapOp::Binary(BinaryOp::Rem)) | Primitive::Scatter { .. } => false,
            _ => node.operands.iter().all(|operand| is_plain(operand.dtype)),
        }
}
