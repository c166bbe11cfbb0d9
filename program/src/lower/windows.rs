//! Sliding windows as views.

use super::{Context, Lowered};
use crate::graph::{Operand, Window};
use crate::tensor::{Shape, View};

/// `[batch, channels, space..]` with as much padding as the windows reach.
pub(crate) fn padded_sizes(shape: &[usize], window: &Window) -> Shape {
    let mut padded = Shape::from_slice(shape);
    for (at, size) in padded[2..].iter_mut().enumerate() {
        let last_start = window.output[at].saturating_sub(1) * window.strides[at];
        let reach = last_start + (window.size[at] - 1) * window.dilations[at] + 1;
        *size = reach.max(window.pads_before[at] + *size);
    }
    padded
}

/// `[batch, channels, output.., kernel..]`: the windows of a view that has its padding already.
pub(crate) fn windows_of(padded: &View, window: &Window) -> View {
    let steps = |counts: &Shape, steps: &Shape| -> Vec<_> {
        let strides = padded.strides[2..].iter().zip(steps);
        let strides = strides.map(|(stride, &step)| stride.saturating_mul(step as isize));
        counts.iter().copied().zip(strides).collect()
    };
    let axes = padded
        .axes()
        .take(2)
        .chain(steps(&window.output, &window.strides));
    View::from_axes(padded.offset, axes.chain(steps(&window.size, &window.dilations)))
}

impl Context<'_> {
    /// [`windows_of`] `x`, with `fill` for padding.
    pub fn unfold(&self, x: &Operand, window: &Window, fill: &Operand) -> Lowered {
        let (mut padded, sizes) = (x.clone(), padded_sizes(x.shape(), window));
        for (axis, &before) in (2..).zip(&window.pads_before) {
            padded = self.pad(
                &padded,
                axis,
                before,
                sizes[axis] - before - x.shape()[axis],
                fill,
            )?;
        }
        let view = windows_of(&padded.view, window);
        self.broadcast(&padded.with_view(view.clone()), &view.shape)
    }
}
