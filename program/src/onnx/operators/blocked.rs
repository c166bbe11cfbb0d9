//! Weights that are quantised by blocks, which stay packed until a kernel reads them.

use super::{Attributes, Defined, Family, Parsed, Refusal, single};
use crate::graph::{Operand, Quantization, QuantizedWeight};
use crate::lower::{Blocks, Context, Lowered, Memo, Quantized, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Tensor};

pub(super) const FAMILY: Family = Family {
    name: "Weights quantised by blocks",
    primitives: &["quantized_matmul", "gather", "map", "concat"],
    rows: &[
        ("com.microsoft.MatMulNBits", 0, matmul_n_bits),
        ("com.microsoft.GatherBlockQuantized", 0, gather),
    ],
};

fn read_bits(node: &Attributes<'_>) -> Parsed<u8> {
    match node.int("bits", 4) {
        bits @ (4 | 8) => Ok(bits as u8),
        bits => Err(Refusal::Form(format!("with {bits} bits"))),
    }
}

/// One level in each byte, with `count` along the last axis.
fn unpacked(cx: &Context<'_>, packed: &Operand, bits: u8, count: usize) -> Lowered {
    if packed.dtype != DType::U8 || packed.rank() == 0 {
        invalid!(
            "packed levels are u8 along an axis, not {} {:?}",
            packed.dtype,
            packed.shape()
        );
    }
    let levels = if bits == 4 {
        cx.nibbles(packed)?
    } else {
        packed.clone()
    };
    cx.narrow(&levels, levels.rank() - 1, 0, count)
}

fn matmul_n_bits<'a>(node: &Attributes<'a>) -> Defined<'a> {
    const GROUP_INDICES: usize = 4;
    if node
        .node
        .inputs
        .get(GROUP_INDICES)
        .is_some_and(|name| !name.is_empty())
    {
        return Err(Refusal::Form("with `g_idx`".into()));
    }
    if node.flag("weight_prepacked", false) {
        return Err(Refusal::Form("with a prepacked weight".into()));
    }
    let size = |name| Parsed::Ok(to_size(node.require(name, Attributes::optional_int)?)?);
    let (k, n, group_size) = (size("K")?, size("N")?, size("block_size")?);
    if group_size < 16 || !group_size.is_power_of_two() {
        return Err(Refusal::invalid(format!(
            "its block_size is {group_size}, and must be a power of two from 16"
        )));
    }
    let format = Quantization {
        bits: read_bits(node)?,
        group_size,
        allows_int8_left: node.int("accuracy_level", 0) == 4,
    };
    let (groups, memo) = (k.div_ceil(group_size), Memo::default());
    single(move |cx| {
        let x = cx.input(0)?;
        if x.shape().last() != Some(&k) {
            invalid!("its first input must have rows of K = {k}");
        }
        cx.keep_rows(1, x.rank() - 1)?;
        let zero_points = |zeros: &Operand| {
            if zeros.dtype.is_float() {
                return cx.reshape(zeros, &[n, groups]);
            }
            cx.remembered(&memo, &[Some(zeros)], &|| {
                let rows = cx.reshape(zeros, &[n, groups.div_ceil(8 / usize::from(format.bits))])?;
                cx.dense(&unpacked(cx, &rows, format.bits, groups)?)
            })
        };
        let weight = QuantizedWeight {
            packed: cx.reshape(cx.input(1)?, &[n, groups, format.group_bytes()])?,
            scales: cx.reshape(cx.input(2)?, &[n, groups])?,
            zero_points: cx.optional(3).map(zero_points).transpose()?,
            format,
        };
        let sums = if weight
            .zero_points
            .as_ref()
            .is_some_and(|zeros| zeros.dtype.is_float())
        {
            cx.in_wide(x, |x| cx.dot(x, &cx.transpose(&cx.dequantized(&weight, k)?)?))?
        } else {
            cx.quantized_matmul(x, &weight)?
        };
        cx.optional(5).map_or(Ok(sums.clone()), |bias| {
            cx.add(&sums, &cx.broadcast(bias, sums.shape())?)
        })
    })
}

/// Dequantises only the rows that it picks.
fn gather<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (gather_axis, quantize_axis) = (node.int("gather_axis", 0), node.int("quantize_axis", 1));
    let size = to_size(node.int("block_size", 128))?;
    if size == 0 {
        return Err(Refusal::Form("with no blocks".into()));
    }
    let (bits, is_packed) = (read_bits(node)?, !node.reads_int4);
    single(move |cx| {
        let (data, indices) = (cx.input(0)?, cx.input(1)?);
        let (picked, axis) = (
            resolve_axis(gather_axis, data.rank())?,
            resolve_axis(quantize_axis, data.rank())?,
        );
        let last = data.rank() - 1;
        if is_packed && bits == 4 && (axis != last || picked == last) {
            invalid!("packed data is quantised along its last axis, and gathered along another");
        }
        if [cx.optional(2), cx.optional(3)]
            .iter()
            .flatten()
            .any(|parameter| parameter.rank() != data.rank())
        {
            invalid!("its scales and zero points need as many axes as its data");
        }
        let pick = |x: &Operand| {
            if picked == axis {
                Ok(x.clone())
            } else {
                cx.take(x, picked, indices)
            }
        };
        let (mut levels, scale) = (pick(data)?, pick(cx.input(2)?)?);
        let mut zero = cx.optional(3).map(pick).transpose()?;
        if is_packed {
            levels = unpacked(
                cx,
                &levels,
                bits,
                levels.shape()[levels.rank() - 1] * usize::from(8 / bits),
            )?;
            zero = Some(match &zero {
                Some(zero) => unpacked(cx, zero, bits, scale.shape()[scale.rank() - 1])?,
                None => cx.literal(DType::U8, f64::from(1u8 << (bits - 1))),
            });
        }
        let blocks = Blocks {
            axis: if axis > picked {
                axis + indices.rank() - 1
            } else {
                axis
            },
            size,
        };
        for parameter in [&scale].into_iter().chain(&zero) {
            blocks.check(parameter, &levels)?;
        }
        let floats = cx.dequantize(&Quantized {
            blocks: Some(blocks),
            ..Quantized::new(levels, scale, zero)
        })?;
        if picked == axis {
            cx.take(&floats, picked, indices)
        } else {
            Ok(floats)
        }
    })
}

/// A matmul's weight that `DequantizeLinear` gives by blocks, repacked once in the order that kernels read.
#[derive(Default)]
pub(super) struct BlockedWeight {
    packed: Memo,
    scales: Memo,
    zero_points: Memo,
}

impl BlockedWeight {
    /// `None` unless the weight is a constant matrix of bytes in blocks along K.
    pub fn multiply(&self, cx: &Context<'_>, left: &Operand, weight: &Quantized) -> Lowered<Option<Operand>> {
        let (Some(Blocks { axis: 0, size }), &[k, n]) = (weight.blocks, weight.levels.shape()) else {
            return Ok(None);
        };
        let parts = [Some(&weight.levels), weight.zero.as_ref()];
        let is_constant_bytes =
            |part: &&Operand| part.dtype == weight.levels.dtype && cx.buffer_of(part).is_some();
        let fits = matches!(weight.levels.dtype, DType::U8 | DType::I8)
            && parts.iter().flatten().all(is_constant_bytes)
            && size.is_multiple_of(16)
            && size <= k
            && left.shape().last() == Some(&k)
            && left.dtype == weight.dtype
            && ![left.dtype, weight.scale.dtype].contains(&DType::F64);
        if !fits {
            return Ok(None);
        }
        let groups = k.div_ceil(size);
        let packed = cx.remembered(&self.packed, &parts, &|| {
            let is_narrow = |part: &&Operand| unsigned_levels(cx, part, 4).all(|level| level < 16);
            pack(
                cx,
                &weight.levels,
                if parts.iter().flatten().all(is_narrow) {
                    4
                } else {
                    8
                },
                size,
            )
        })?;
        let format = Quantization {
            bits: (packed.shape()[2] * 8 / size) as u8,
            group_size: size,
            allows_int8_left: false,
        };
        let by_columns = |parameter: &Operand| cx.transpose(&cx.broadcast(parameter, &[groups, n])?);
        let scales = cx.remembered(&self.scales, &[Some(&weight.scale)], &|| {
            cx.dense(&by_columns(&weight.scale)?)
        })?;
        let zero_points = || {
            let zero = weight
                .zero
                .clone()
                .unwrap_or_else(|| cx.literal(weight.levels.dtype, 0.0));
            let levels: Vec<_> = unsigned_levels(cx, &by_columns(&zero)?, format.bits).collect();
            Ok(cx.constant(Tensor::from_slice(&[n, groups], &levels)))
        };
        let is_symmetric = weight.zero.is_none() && weight.levels.dtype == DType::I8;
        let zero_points = (!is_symmetric)
            .then(|| cx.remembered(&self.zero_points, &parts, &zero_points))
            .transpose()?;
        cx.quantized_matmul(
            left,
            &QuantizedWeight {
                packed,
                scales,
                zero_points,
                format,
            },
        )
        .map(Some)
    }
}

/// A constant's bytes, with signed ones moved up by half the range of `bits`.
fn unsigned_levels(cx: &Context<'_>, constant: &Operand, bits: u8) -> impl Iterator<Item = u8> + use<> {
    let shift = if constant.dtype == DType::I8 {
        1 << (bits - 1)
    } else {
        0
    };
    let buffer = cx.buffer_of(constant);
    constant
        .view
        .offsets()
        .filter_map(move |at| Some(buffer.as_ref()?.bytes()[at].wrapping_add(shift)))
}

/// Constant levels `[k, n]` as `[n, groups, group bytes]`.
fn pack(cx: &Context<'_>, levels: &Operand, bits: u8, group_size: usize) -> Lowered {
    let (k, n, width) = (levels.shape()[0], levels.shape()[1], usize::from(bits));
    let (groups, group_bytes) = (k.div_ceil(group_size), group_size * width / 8);
    let mut by_columns = unsigned_levels(cx, &cx.transpose(levels)?, bits);
    let fill = |bytes: &mut [u8]| {
        for column in bytes.chunks_exact_mut(groups * group_bytes) {
            for (at, level) in by_columns.by_ref().take(k).enumerate() {
                column[at * width / 8] |= level << (at * width % 8);
            }
        }
        Lowered::Ok(())
    };
    Ok(cx.constant(Tensor::build(DType::U8, &[n, groups, group_bytes], fill)?))
}
