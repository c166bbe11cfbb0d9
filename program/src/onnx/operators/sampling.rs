//! Operators that read an image between its pixels.

use std::sync::Arc;

use super::shapes::sizes;
use super::{Attributes, Defined, Definition, Family, single};
use crate::graph::{IndexedAxis, Operand, ReduceOp, UnaryOp};
use crate::lower::{self, Begun, Context, Lowered, invalid, to_size, to_sizes};
use crate::tensor::{DType, Scalar, Shape, Tensor, View};

pub(super) const FAMILY: Family = Family {
    name: "Sampling",
    primitives: &["gather", "map", "reduce", "matmul", "concat"],
    rows: &[
        ("GridSample", 16, grid_sample),
        ("AffineGrid", 20, affine_grid),
        ("RoiAlign", 10, roi_align),
    ],
};

/// Each sample reads this many pixels at most, as cubic interpolation in three axes does.
const MOST_TAPS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Interpolation {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Zeros,
    Edge,
    Reflection,
}

/// One of the pixels that a sample reads, along one axis or along several.
#[derive(Clone, Default)]
struct Tap {
    /// For each axis, a position inside it.
    indices: Vec<(Operand, IndexedAxis)>,
    weight: Option<Operand>,
    is_inside: Option<Operand>,
}

impl Tap {
    /// `position` is a whole number as a float. Outside the axis, the nearest pixel is read.
    fn at(
        cx: &Context<'_>,
        position: &Operand,
        (extent, stride): (usize, isize),
        weight: Option<Operand>,
    ) -> Lowered<Self> {
        let nearest = cx.max(
            &cx.min(position, &cx.sized(position.dtype, extent as f64 - 1.0))?,
            0.0,
        )?;
        Ok(Self {
            indices: vec![(cx.cast(&nearest, DType::I32)?, IndexedAxis { extent, stride })],
            weight,
            is_inside: Some(cx.equal(&nearest, position)?),
        })
    }

    /// Each tap of some axes with each of another.
    fn pairs(cx: &Context<'_>, taps: &[Self], more: &[Self]) -> Lowered<Vec<Self>> {
        let both = |a: &Option<Operand>,
                    b: &Option<Operand>,
                    join: &dyn Fn(&Operand, &Operand) -> Lowered| match (a, b) {
            (Some(a), Some(b)) => join(a, b).map(Some),
            _ => Ok(a.clone().or(b.clone())),
        };
        let mut pairs = Vec::new();
        for tap in taps {
            for other in more {
                pairs.push(Self {
                    indices: [&tap.indices[..], &other.indices].concat(),
                    weight: both(&tap.weight, &other.weight, &|a, b| cx.mul(a, b))?,
                    is_inside: both(&tap.is_inside, &other.is_inside, &|a, b| cx.and(a, b))?,
                });
            }
        }
        Ok(pairs)
    }

    /// The weighted pixel. `base` is a view of the image with the result's shape.
    fn read(&self, cx: &Context<'_>, base: &Operand, dtype: DType) -> Lowered {
        let mut value = cx.cast(&cx.gather(base, &self.indices)?, dtype)?;
        if let Some(weight) = &self.weight {
            value = cx.mul(&value, weight)?;
        }
        self.is_inside
            .as_ref()
            .map_or(Ok(value.clone()), |is_inside| cx.choose(is_inside, &value, 0.0))
    }
}

/// The weight of each pixel around a point, by its distance from the pixel before the point.
fn weights(
    cx: &Context<'_>,
    interpolation: Interpolation,
    fraction: &Operand,
) -> Lowered<Vec<(f64, Operand)>> {
    const A: f64 = -0.75;
    let rest = cx.sub(1.0, fraction)?;
    if interpolation == Interpolation::Linear {
        return Ok(vec![(0.0, rest), (1.0, fraction.clone())]);
    }
    let near = |t: &Operand| {
        cx.add(
            &cx.mul(&cx.mul(&cx.sub(&cx.mul(t, A + 2.0)?, A + 3.0)?, t)?, t)?,
            1.0,
        )
    };
    let far = |t: &Operand, other: &Operand| cx.mul(&cx.mul(&cx.mul(t, A)?, other)?, other);
    Ok(vec![
        (-1.0, far(fraction, &rest)?),
        (0.0, near(fraction)?),
        (1.0, near(&rest)?),
        (2.0, far(&rest, fraction)?),
    ])
}

/// Mirrors a pixel's position into an axis, about its end pixels' centres or about their outer edges.
fn reflected(cx: &Context<'_>, position: &Operand, extent: usize, aligns_corners: bool) -> Lowered {
    let (margin, span) = if aligns_corners {
        (0.0, extent.max(2) - 1)
    } else {
        (0.5, extent)
    };
    let span = cx.sized(position.dtype, span as f64);
    let phase = cx.rem(&cx.abs(&cx.add(position, margin)?)?, &cx.mul(&span, 2.0)?)?;
    cx.sub(&cx.sub(&span, &cx.abs(&cx.sub(&phase, &span)?)?)?, margin)
}

fn grid_sample<'a>(node: &Attributes<'a>) -> Defined<'a> {
    use Interpolation::{Cubic, Linear, Nearest};
    let modes = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let borders = [
        ("zeros", Border::Zeros),
        ("border", Border::Edge),
        ("reflection", Border::Reflection),
    ];
    let (interpolation, border) = (
        node.choice("mode", &modes)?,
        node.choice("padding_mode", &borders)?,
    );
    let aligns_corners = node.flag("align_corners", false);
    single(move |cx| {
        let (x, grid) = (cx.input(0)?, cx.widened(cx.input(1)?)?);
        let rank = x.rank().saturating_sub(2);
        if rank == 0
            || grid.rank() != x.rank()
            || grid.shape()[rank + 1] != rank
            || grid.shape()[0] != x.shape()[0]
            || !grid.dtype.is_float()
        {
            invalid!(
                "a grid of shape {:?} does not fit an input of shape {:?}",
                grid.shape(),
                x.shape()
            );
        }
        let mut taps = vec![Tap::default()];
        // The grid lists its coordinates with the last axis first.
        for (listed, axis) in x.view.axes().skip(2).rev().enumerate() {
            let coordinate = cx.add(&cx.unsqueeze(&cx.pick(&grid, rank + 1, listed)?, 1), 1.0)?;
            let size = cx.sized(grid.dtype, axis.0 as f64 - f64::from(aligns_corners));
            let point = cx.mul(
                &cx.sub(&cx.mul(&coordinate, &size)?, f64::from(!aligns_corners))?,
                0.5,
            )?;
            let tap = |position: &Operand, weight| {
                let position = if border == Border::Reflection {
                    reflected(cx, position, axis.0, aligns_corners)?
                } else {
                    position.clone()
                };
                let tap = Tap::at(cx, &position, axis, weight)?;
                Ok(Tap {
                    is_inside: tap.is_inside.filter(|_| border == Border::Zeros),
                    ..tap
                })
            };
            let own = if interpolation == Nearest {
                vec![tap(&cx.unary(UnaryOp::Round, &point)?, None)?]
            } else {
                let before = cx.unary(UnaryOp::Floor, &point)?;
                let around = weights(cx, interpolation, &cx.sub(&point, &before)?)?.into_iter();
                around
                    .map(|(step, weight)| tap(&cx.add(&before, step)?, Some(weight)))
                    .collect::<Lowered<_>>()?
            };
            if taps.len() * own.len() > MOST_TAPS {
                invalid!("each sample would read more than {MOST_TAPS} pixels, which is the limit");
            }
            taps = Tap::pairs(cx, &taps, &own)?;
        }
        let samples = grid.shape()[1..=rank].iter().map(|&size| (size, 0));
        let base = x.with_view(View::from_axes(
            x.view.offset,
            x.view.axes().take(2).chain(samples),
        ));
        let dtype = if interpolation == Nearest {
            x.dtype
        } else if x.dtype == DType::F64 {
            DType::F64
        } else {
            grid.dtype
        };
        let mut values = taps.into_iter().map(|tap| {
            let weight = tap
                .weight
                .as_ref()
                .map(|weight| cx.cast(weight, dtype))
                .transpose()?;
            Tap { weight, ..tap }.read(cx, &base, dtype)
        });
        let first = values.next().expect("there is a tap")?;
        cx.cast(
            &values.try_fold(first, |sum, value| cx.add(&sum, &value?))?,
            x.dtype,
        )
    })
}

fn affine_grid<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let aligns_corners = node.flag("align_corners", false);
    single(move |cx| {
        let (theta, size) = (cx.widened(cx.input(0)?)?, to_sizes(&cx.ints(1)?)?);
        let [batch, rank, columns] = sizes(&theta)?;
        if size.len() != rank + 2 || columns != rank + 1 {
            invalid!(
                "a matrix of shape {:?} does not fit the size {size:?}",
                theta.shape()
            );
        }
        let mut spread: Shape = smallvec::smallvec![1; rank + 2];
        (spread[0], spread[rank + 1]) = (batch, rank);
        let column = |which| cx.reshape(&cx.pick(&theta, 2, which)?, &spread);
        let mut grid = column(rank)?;
        for (axis, &len) in (1..).zip(&size[2..]) {
            let coordinate = |position: usize| match (aligns_corners, len) {
                (true, 1) => Scalar::of(-1.0),
                (true, _) => Scalar::of(2.0 * position as f64 / (len - 1) as f64 - 1.0),
                (false, _) => Scalar::of((2 * position + 1) as f64 / len as f64 - 1.0),
            };
            let coordinates = cx.along(&cx.table(theta.dtype, len, &coordinate)?, axis, rank + 2)?;
            grid = cx.add(&grid, &cx.mul(&coordinates, &column(rank - axis)?)?)?;
        }
        cx.cast(&grid, cx.input(0)?.dtype)
    })
}

#[derive(Clone, Copy)]
struct RoiAlign {
    /// Rows, then columns.
    bins: [usize; 2],
    /// The samples along each axis of a bin, or 0 for about one in each pixel.
    ratio: usize,
    scale: f64,
    is_half_pixel: bool,
    takes_max: bool,
}

fn roi_align<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let mut transformations = [("half_pixel", true), ("output_half_pixel", false)];
    if node.opset < 16 {
        transformations.reverse();
    }
    let align = RoiAlign {
        bins: [
            to_size(node.int("output_height", 1))?,
            to_size(node.int("output_width", 1))?,
        ],
        ratio: to_size(node.int("sampling_ratio", 0))?,
        scale: node.float("spatial_scale", 1.0),
        is_half_pixel: node.choice("coordinate_transformation_mode", &transformations)?,
        takes_max: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    Ok(Definition::Selection {
        arity: 3,
        find: Arc::new(move |cx: &Context<'_>| Ok(Begun::Done(smallvec::smallvec![align.most_samples(cx)?]))),
        lowering: lower::single(move |cx| align.lower(cx)),
    })
}

impl RoiAlign {
    /// For each region, along its rows or its columns: where it starts, the size of a bin, and a bin's samples.
    fn bins_along(self, cx: &Context<'_>, axis: usize) -> Lowered<[Operand; 3]> {
        let regions = cx.widened(cx.input(1)?)?;
        if sizes::<2>(&regions)?[1] != 4 {
            invalid!("each region has four coordinates");
        }
        let edge = |column| {
            cx.sub(
                &cx.scaled(&cx.pick(&regions, 1, column)?, self.scale)?,
                f64::from(self.is_half_pixel) / 2.0,
            )
        };
        let start = edge(1 - axis)?;
        let mut size = cx.sub(&edge(3 - axis)?, &start)?;
        if !self.is_half_pixel {
            size = cx.max(&size, 1.0)?;
        }
        let bin = cx.div(&size, self.bins[axis] as f64)?;
        let samples = match self.ratio {
            0 => cx.unary(UnaryOp::Ceil, &bin)?,
            ratio => cx.broadcast(&cx.literal(bin.dtype, ratio as f64), bin.shape())?,
        };
        Ok([start, bin, samples])
    }

    /// The most samples in any region's bin, along each axis.
    fn most_samples(self, cx: &Context<'_>) -> Lowered {
        if self.ratio > 0 {
            return Ok(cx.constant(Tensor::from_slice(&[2], &[self.ratio as i64; 2])));
        }
        let most = |axis| {
            let [_, _, samples] = self.bins_along(cx, axis)?;
            cx.max(
                &cx.reduce(ReduceOp::Max, &cx.cast(&samples, DType::I64)?, &[0], true)?,
                1.0,
            )
        };
        cx.concat(&[most(0)?, most(1)?], 0)
    }

    /// Its values have the axes `[regions, channels, rows, columns, samples down, samples across]`.
    fn lower(self, cx: &Context<'_>) -> Lowered {
        let (x, most) = (cx.input(0)?, to_sizes(&cx.ints(3)?)?);
        let ([_, channels, _, _], [regions, _]) = (sizes(x)?, sizes(cx.input(1)?)?);
        let axes: Vec<_> = x.view.axes().collect();
        let image = (
            cx.along(cx.input(2)?, 0, 6)?,
            IndexedAxis {
                extent: axes[0].0,
                stride: axes[0].1,
            },
        );
        let mut taps = vec![Tap {
            indices: vec![image],
            ..Tap::default()
        }];
        let (mut counts, mut is_taken) = (Vec::new(), Vec::new());
        for axis in 0..2 {
            let [start, bin, samples] = self.bins_along(cx, axis)?.map(|each| cx.along(&each, 0, 6));
            let (start, bin, samples) = (start?, bin?, samples?);
            let numbers = |len, at| cx.along(&cx.cast(&cx.positions(len)?, bin.dtype)?, at, 6);
            let (which_bin, which_sample) = (
                numbers(self.bins[axis], 2 + axis)?,
                numbers(most[axis], 4 + axis)?,
            );
            let within = cx.div(&cx.mul(&cx.add(&which_sample, 0.5)?, &bin)?, &samples)?;
            let point = cx.add(&cx.add(&start, &cx.mul(&which_bin, &bin)?)?, &within)?;
            let extent = cx.sized(bin.dtype, axes[2 + axis].0 as f64);
            is_taken.push(cx.less(&which_sample, &samples)?);
            // A point more than a pixel outside the image counts as 0.
            let is_near = cx.and(
                &cx.less_or_equal(-1.0, &point)?,
                &cx.less_or_equal(&point, &extent)?,
            )?;
            let point = cx.min(&cx.max(&point, 0.0)?, &cx.sub(&extent, 1.0)?)?;
            let before = cx.unary(UnaryOp::Floor, &point)?;
            let mut own = Vec::new();
            for (step, weight) in weights(cx, Interpolation::Linear, &cx.sub(&point, &before)?)? {
                let tap = Tap::at(cx, &cx.add(&before, step)?, axes[2 + axis], Some(weight))?;
                own.push(Tap {
                    is_inside: Some(is_near.clone()),
                    ..tap
                });
            }
            taps = Tap::pairs(cx, &taps, &own)?;
            counts.push(samples);
        }
        let shape = [regions, channels, self.bins[0], self.bins[1], most[0], most[1]];
        let strides = [0, axes[1].1, 0, 0, 0, 0];
        let base = x.with_view(View::from_axes(x.view.offset, shape.into_iter().zip(strides)));
        let op = if self.takes_max {
            ReduceOp::Max
        } else {
            ReduceOp::Sum
        };
        let mut values = taps[0].read(cx, &base, counts[0].dtype)?;
        for tap in &taps[1..] {
            values = cx.binary(op.combiner(), &values, &tap.read(cx, &base, values.dtype)?)?;
        }
        let taken = cx.choose(
            &cx.and(&is_taken[0], &is_taken[1])?,
            &values,
            op.identity(values.dtype).to_f64(),
        )?;
        let pooled = cx.reduce(op, &taken, &[4, 5], true)?;
        let has_samples = cx.less(0.0, &cx.min(&counts[0], &counts[1])?)?;
        let pooled = if self.takes_max {
            pooled
        } else {
            cx.div(&pooled, &cx.mul(&counts[0], &counts[1])?)?
        };
        cx.cast(
            &cx.reshape(&cx.choose(&has_samples, &pooled, 0.0)?, &shape[..4])?,
            x.dtype,
        )
    }
}
