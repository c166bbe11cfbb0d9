//! `int4` and `uint4` weights. They have no element type here, so each is loaded with a byte for each element, and only
//! if every reader dequantises it. A matmul packs them again.

use rustc_hash::FxHashSet;

use super::Folder;
use super::error::Refusal;
use super::schema::{self, Graph};
use super::types::{check_rank, code_of};
use super::{order, tensors};
use crate::lower::to_sizes;
use crate::tensor::{DType, Tensor, element_count};

const UINT4: i32 = 21;
const INT4: i32 = 22;

/// The names of the graph's 4-bit weights that can be loaded.
pub(super) fn dequantized_weights(graph: &Graph) -> FxHashSet<String> {
    let weights = graph
        .initializers
        .iter()
        .filter(|stored| matches!(stored.element_type, UINT4 | INT4));
    let mut names: FxHashSet<_> = weights.map(|stored| stored.name.clone()).collect();
    if names.is_empty() {
        return names;
    }
    for node in &graph.nodes {
        if !matches!(
            node.operator.as_str(),
            "DequantizeLinear" | "GatherBlockQuantized"
        ) {
            for name in order::names_read(node) {
                names.remove(name);
            }
        }
    }
    names
}

pub(super) fn load(stored: &schema::Tensor, folder: Option<Folder<'_>>) -> Result<Tensor, Refusal> {
    check_rank(stored.dims.len())?;
    let shape = to_sizes(&stored.dims)?;
    let count = element_count(&shape)
        .ok_or_else(|| Refusal::invalid(format!("its shape {shape:?} is too large to address")))?;
    let as_bytes = schema::Tensor {
        element_type: code_of(DType::U8),
        dims: vec![count.div_ceil(2) as i64],
        ..stored.clone()
    };
    let packed = tensors::load(&as_bytes, folder)?;
    let is_signed = stored.element_type == INT4;
    Tensor::build(if is_signed { DType::I8 } else { DType::U8 }, &shape, |bytes| {
        for (at, byte) in bytes.iter_mut().enumerate() {
            let level = packed.bytes()[at / 2] >> (at % 2 * 4) & 0xf;
            *byte = if is_signed && level >= 8 {
                level | 0xf0
            } else {
                level
            };
        }
        Ok(())
    })
}
