//! The attributes that convolutions and pools share, and the window that they give for an input.

use super::{Attributes, Parsed, Refusal};
use crate::graph::{Operand, Window};
use crate::lower::{Lowered, invalid};
use crate::tensor::Shape;

/// No size, step or pad is larger, so that arithmetic on them cannot overflow.
const LARGEST: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Padding {
    Explicit,
    /// Enough to keep the size, with an odd position going after the input.
    SameUpper,
    SameLower,
}

pub(super) struct Geometry {
    pub kernel: Option<Shape>,
    pub padding: Padding,
    strides: Option<Shape>,
    dilations: Option<Shape>,
    pads: Option<Shape>,
    rounds_up: bool,
}

/// One spatial axis, with the pads as they were written.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub input: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Axis {
    /// How far the window reaches.
    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }
}

impl Padding {
    /// The share of `total` that goes before the input.
    pub fn before(self, total: usize) -> usize {
        if self == Self::SameUpper {
            total / 2
        } else {
            total - total / 2
        }
    }
}

/// A list of sizes. An empty one says nothing.
pub(super) fn size_list(node: &Attributes<'_>, name: &str) -> Parsed<Option<Shape>> {
    let size = |&size: &i64| {
        let out_of_range = || Refusal::invalid(format!("its {name} cannot hold {size}"));
        usize::try_from(size)
            .ok()
            .filter(|&size| size <= LARGEST)
            .ok_or_else(out_of_range)
    };
    node.ints(name)
        .filter(|list| !list.is_empty())
        .map(|list| list.iter().map(size).collect())
        .transpose()
}

impl Geometry {
    pub fn read(node: &Attributes<'_>) -> Parsed<Self> {
        let choices = [
            ("NOTSET", Padding::Explicit),
            ("", Padding::Explicit),
            ("VALID", Padding::Explicit),
            ("SAME_UPPER", Padding::SameUpper),
            ("SAME_LOWER", Padding::SameLower),
        ];
        Ok(Self {
            kernel: size_list(node, "kernel_shape")?,
            padding: node.choice("auto_pad", &choices)?,
            strides: size_list(node, "strides")?,
            dilations: size_list(node, "dilations")?,
            pads: size_list(node, "pads")?.filter(|_| node.text("auto_pad").as_deref() != Some("VALID")),
            rounds_up: node.flag("ceil_mode", false),
        })
    }

    /// The spatial axes of `x`, for a kernel of this size.
    pub fn axes(&self, x: &Operand, kernel: &[usize]) -> Lowered<Vec<Axis>> {
        let rank = kernel.len();
        let has = |list: &Option<Shape>, len| list.as_ref().is_none_or(|list| list.len() == len);
        let lists_fit = has(&self.strides, rank) && has(&self.dilations, rank) && has(&self.pads, 2 * rank);
        if rank == 0
            || x.rank() != rank + 2
            || !lists_fit
            || self.kernel.as_ref().is_some_and(|own| own[..] != *kernel)
        {
            invalid!(
                "its kernel {kernel:?}, strides, dilations and pads do not fit an input of shape {:?}",
                x.shape()
            );
        }
        let entry = |list: &Option<Shape>, at: usize, default| list.as_ref().map_or(default, |list| list[at]);
        let axis = |at: usize| {
            let axis = Axis {
                input: x.shape()[at + 2],
                kernel: kernel[at],
                stride: entry(&self.strides, at, 1),
                dilation: entry(&self.dilations, at, 1),
                before: entry(&self.pads, at, 0),
                after: entry(&self.pads, rank + at, 0),
            };
            if [axis.kernel, axis.stride, axis.dilation].contains(&0)
                || axis.input.max(axis.kernel) > i32::MAX as usize
            {
                invalid!("a kernel size, stride or dilation is 0, or an axis is too long");
            }
            Ok(axis)
        };
        (0..rank).map(axis).collect()
    }

    /// The window that slides over `x`, and its axes with their pads worked out.
    pub fn window(&self, x: &Operand, kernel: &[usize]) -> Lowered<(Window, Vec<Axis>)> {
        let mut axes = self.axes(x, kernel)?;
        let output = axes
            .iter_mut()
            .map(|axis| self.positions(axis))
            .collect::<Lowered<_>>()?;
        Ok((window_of(&axes, output), axes))
    }

    fn positions(&self, axis: &mut Axis) -> Lowered<usize> {
        if self.padding != Padding::Explicit {
            let count = axis.input.div_ceil(axis.stride);
            let total = (count.saturating_sub(1) * axis.stride + axis.span()).saturating_sub(axis.input);
            axis.before = self.padding.before(total);
            axis.after = total - axis.before;
            return Ok(count);
        }
        let padded = axis.before + axis.input + axis.after;
        let slack = if self.rounds_up { axis.stride - 1 } else { 0 };
        let Some(travel) = (padded + slack + axis.stride).checked_sub(axis.span()) else {
            invalid!(
                "a window of {} does not fit in a padded axis of {padded}",
                axis.span()
            )
        };
        let count = travel / axis.stride;
        let last_starts_in_padding =
            self.rounds_up && count > 0 && (count - 1) * axis.stride >= axis.before + axis.input;
        Ok(count - usize::from(last_starts_in_padding))
    }
}

pub(super) fn window_of(axes: &[Axis], output: Shape) -> Window {
    let each = |field: fn(&Axis) -> usize| axes.iter().map(field).collect();
    Window {
        size: each(|axis| axis.kernel),
        strides: each(|axis| axis.stride),
        dilations: each(|axis| axis.dilation),
        pads_before: each(|axis| axis.before),
        output,
    }
}
