//! Convolution and pooling.

use placewise_program::graph::{BinaryOp, ReduceOp, Window};
use placewise_program::region::{Access, Conv, Kernel, MatMulSizes, Slot};
use placewise_program::tensor::{DType, View};

use super::kernel::write_element;
use super::matmul::dense;
use super::shader::{Shader, emit};
use super::tiles::Factors;
use super::{Method, Recipe};
use crate::contract::Unsupported;
use crate::gpu::{as_matmul, store_accumulator};

/// Terms are folded in blocks of this many, which keeps long float sums accurate.
pub(super) const BLOCK: usize = 64;

/// Where one term of one result position meets a view that ends in `[channels, space..]`, and whether that is
/// inside it rather than in the padding. Terms count through the channels, and through the window in each.
pub(super) fn meeting(
    shader: &mut Shader,
    input: &View,
    window: &Window,
    base: &str,
    term: &str,
    position: &str,
) -> (String, String) {
    let channel_axis = input.rank() - window.size.len() - 1;
    let term = shader.coordinates(term, &[&[input.shape[channel_axis]], &window.size[..]].concat());
    let position = shader.coordinates(position, &window.output);
    let mut at = format!(
        "{base} + {} * {}",
        term[0],
        shader.stride(input.strides[channel_axis])
    );
    let mut is_inside = String::from("true");
    for (axis, (size, stride)) in input.axes().skip(channel_axis + 1).enumerate() {
        shader.counts_to(
            window.output[axis] * window.strides[axis] + window.size[axis] * window.dilations[axis],
        );
        let [step, dilation, padding, size] = [
            window.strides[axis],
            window.dilations[axis],
            window.pads_before[axis],
            size,
        ]
        .map(|n| shader.number(n));
        // A place in the padding before wraps round to a large one.
        let place = shader.define(&format!(
            "{} * {step} + {} * {dilation} - {padding}",
            position[axis],
            term[axis + 1]
        ));
        at = format!("{at} + {place} * {}", shader.stride(stride));
        is_inside = format!("{is_inside} & ({place} < {size})");
        shader.weight += 5;
    }
    (shader.define(&at), shader.define(&is_inside))
}

/// Folds `terms` values into `total`. `value` writes the code for the one numbered `term`, and may `continue`.
fn fold_terms(
    shader: &mut Shader,
    op: ReduceOp,
    dtype: DType,
    terms: usize,
    value: impl FnOnce(&mut Shader) -> Result<String, Unsupported>,
) -> Result<(), Unsupported> {
    let (identity, terms) = (shader.scalar(op.identity(dtype)), shader.number(terms));
    emit!(shader, "var total = {identity};");
    emit!(
        shader,
        "for (var first = 0u; first < {terms}; first += {BLOCK}u) {{ var block = {identity};"
    );
    emit!(
        shader,
        "for (var term = first; term < min(first + {BLOCK}u, {terms}); term++) {{"
    );
    let value = value(shader)?;
    emit!(
        shader,
        "block = {}; }}",
        shader.binary(op.combiner(), "block", &value, dtype)?
    );
    emit!(
        shader,
        "total = {}; }}",
        shader.binary(op.combiner(), "total", "block", dtype)?
    );
    Ok(())
}

/// The input as `[images, groups, channels in a group, space..]`.
fn grouped(input: &Access, groups: usize) -> Access {
    let View {
        shape,
        strides,
        offset,
    } = &input.view;
    let group_channels = shape[1] / groups;
    let leading = [
        (shape[0], strides[0]),
        (groups, strides[1] * group_channels as isize),
        (group_channels, strides[1]),
    ];
    Access {
        view: View::from_axes(*offset, leading.into_iter().chain(input.view.axes().skip(2))),
        ..input.clone()
    }
}

impl Recipe {
    pub(super) fn convolution(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Result<(), Unsupported> {
        if let Some(matmul) = as_matmul(conv) {
            return self.matmul(&matmul, epilogue);
        }
        let Conv {
            weights,
            window,
            groups,
            ..
        } = conv;
        let (input, dtype) = (grouped(&conv.input, *groups), weights.dtype);
        let (images, filters) = (input.view.shape[0], weights.view.shape[0]);
        let (m, k, n) = (
            filters / groups,
            weights.view.len() / filters,
            window.output.iter().product(),
        );
        let plain = store_accumulator(&dense(Slot::Output(0), dtype, &[images * filters * n]));
        let epilogue = epilogue.unwrap_or(&plain);
        if self.method == Method::Tiled {
            let matrix = weights.view.reshaped(&[*groups, m, k]);
            let view = matrix.and_then(|matrix| matrix.broadcast(&[images, *groups, m, k]));
            let view = view.ok_or(Unsupported("the weights do not lie as a matrix".into()))?;
            let (left, sizes) = (
                Access {
                    view,
                    ..weights.clone()
                },
                MatMulSizes {
                    batch: images * groups,
                    m,
                    k,
                    n,
                },
            );
            return self.tiles(
                &Factors {
                    left: &left,
                    right: &input,
                    window: Some(window),
                    sizes,
                    dtype,
                },
                epilogue,
            );
        }
        let mut shader = self.shader();
        shader.begin_elements(epilogue.elements());
        let place = shader.coordinates("element", &[images, *groups, m, n]);
        let base = shader.position(&input.view, &place[..2]);
        let group_filters = shader.number(m);
        let filter = shader.define(&format!("{} * {group_filters} + {}", place[1], place[2]));
        shader.weight = 0;
        fold_terms(&mut shader, ReduceOp::Sum, dtype, k, |shader| {
            let (at, is_inside) = meeting(shader, &input.view, window, &base, "term", &place[3]);
            emit!(shader, "if !{is_inside} {{ continue; }}");
            let element = shader.load(&input, &at);
            let tap = shader.coordinates("term", &weights.view.shape[1..]);
            let weight = shader.load_at(weights, &[vec![filter], tap].concat());
            shader.binary(BinaryOp::Mul, &element, &weight, dtype)
        })?;
        let bytes = (input.view.distinct_len() + weights.view.len() + epilogue.elements()) * dtype.size();
        let work = shader.work(k + 1, bytes);
        write_element(&mut shader, epilogue, "element", Some("total"))?;
        let trips = (k + k / BLOCK).div_ceil(1 + shader.inner_trips) + 2;
        self.push(shader, trips, work)
    }

    pub(super) fn pool(&mut self, op: ReduceOp, input: &Access, window: &Window) -> Result<(), Unsupported> {
        let (images, channels, dtype) = (input.view.shape[0], input.view.shape[1], input.dtype);
        let (positions, taps): (usize, usize) =
            (window.output.iter().product(), window.size.iter().product());
        let (planes, elements) = (grouped(input, channels), images * channels * positions);
        let mut shader = self.shader();
        shader.begin_elements(elements);
        let place = shader.coordinates("element", &[images, channels, positions]);
        let base = shader.position(&planes.view, &place[..2]);
        shader.weight = 0;
        fold_terms(&mut shader, op, dtype, taps, |shader| {
            let (at, is_inside) = meeting(shader, &planes.view, window, &base, "term", &place[2]);
            emit!(shader, "if !{is_inside} {{ continue; }}");
            Ok(shader.load(&planes, &at))
        })?;
        shader.store(Slot::Output(0), dtype, "element", "total");
        let bytes = (input.view.distinct_len() + elements) * dtype.size();
        self.add(shader, taps + taps / BLOCK + 1, bytes)
    }
}
