//! Resampling: gathers at positions, and with weights, that are worked out when the plan is made.

use super::padding::axes_or_all;
use super::{Attributes, Defined, Family, Parsed, single};
use crate::graph::{IndexedAxis, Operand, UnaryOp};
use crate::lower::{Context, Ints, Lowered, invalid, to_sizes};
use crate::tensor::{DType, Scalar};

pub(super) const FAMILY: Family = Family {
    name: "Resampling",
    primitives: &["gather", "map", "reduce"],
    rows: &[("Resize", 10, define), ("Upsample", 7, define)],
};

/// A sum of this many gathers fuses into one map. More are added by a reduction.
const MOST_UNROLLED_TAPS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// How a position of the result maps to one of the input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    Crop,
}

type Rounding = fn(f64) -> f64;
/// Picks one scale for all axes from two candidates.
type Policy = fn(f64, f64) -> f64;

struct Resize {
    mode: Mode,
    mapping: Mapping,
    /// `None` before opset 11, which rounds down when it enlarges and up when it shrinks.
    rounding: Option<Rounding>,
    policy: Option<Policy>,
    axes: Option<Ints>,
    listed_scales: Option<Vec<f64>>,
    cubic_coefficient: f64,
    extrapolation: f64,
    excludes_outside: bool,
    antialiases: bool,
}

/// One axis that is resized.
struct Stretch {
    axis: usize,
    input: usize,
    output: usize,
    scale: f64,
    /// The part of the axis that is read, as fractions of it.
    region: [f64; 2],
}

fn define<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let resize = Resize::read(node)?;
    single(move |cx| resize.lower(cx))
}

impl Resize {
    fn read(node: &Attributes<'_>) -> Parsed<Self> {
        let mappings = [
            ("half_pixel", Mapping::HalfPixel),
            ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
            ("pytorch_half_pixel", Mapping::PytorchHalfPixel),
            ("align_corners", Mapping::AlignCorners),
            ("asymmetric", Mapping::Asymmetric),
            ("tf_half_pixel_for_nn", Mapping::HalfPixelForNearest),
            ("tf_crop_and_resize", Mapping::Crop),
        ];
        let roundings: [(_, Rounding); 4] = [
            ("round_prefer_floor", |x| (x - 0.5).ceil()),
            ("round_prefer_ceil", |x| (x + 0.5).floor()),
            ("floor", f64::floor),
            ("ceil", f64::ceil),
        ];
        let policies: [(_, Option<Policy>); 3] = [
            ("stretch", None),
            ("not_larger", Some(f64::min)),
            ("not_smaller", Some(f64::max)),
        ];
        let is_old = node.opset < 11 || node.node.operator == "Upsample";
        Ok(Self {
            mode: node.choice(
                "mode",
                &[
                    ("nearest", Mode::Nearest),
                    ("linear", Mode::Linear),
                    ("cubic", Mode::Cubic),
                ],
            )?,
            mapping: if is_old {
                Mapping::Asymmetric
            } else {
                node.choice("coordinate_transformation_mode", &mappings)?
            },
            rounding: if is_old {
                None
            } else {
                Some(node.choice("nearest_mode", &roundings)?)
            },
            policy: node.choice("keep_aspect_ratio_policy", &policies)?,
            axes: node.ints("axes"),
            listed_scales: node.floats("scales"),
            cubic_coefficient: node.float("cubic_coeff_a", -0.75),
            extrapolation: node.float("extrapolation_value", 0.0),
            excludes_outside: node.flag("exclude_outside", false),
            antialiases: node.flag("antialias", false),
        })
    }

    fn lower(&self, cx: &Context<'_>) -> Lowered {
        let x = cx.input(0)?;
        let mut stretches = self.stretches(cx, x)?;
        let mut shape = x.view.shape.clone();
        stretches
            .iter()
            .for_each(|stretch| shape[stretch.axis] = stretch.output);
        if x.view.is_empty() || shape.contains(&0) {
            return cx.filled(Scalar::from_i128(x.dtype, 0), &shape);
        }
        stretches.retain(|stretch| {
            (stretch.input, stretch.scale, stretch.region) != (stretch.output, 1.0, [0.0, 1.0])
        });
        // Shrinking first leaves less to enlarge.
        stretches.sort_by(|a, b| a.scale.total_cmp(&b.scale));
        let result = if self.mode == Mode::Nearest {
            self.nearest(cx, x, &stretches)?
        } else {
            let real = cx.cast(
                x,
                if x.dtype == DType::F64 || x.dtype.size() == 8 {
                    DType::F64
                } else {
                    DType::F32
                },
            )?;
            let blended = stretches
                .iter()
                .try_fold(real, |x, stretch| self.interpolate(cx, &x, stretch))?;
            cx.cast(
                &if x.dtype.is_float() {
                    blended
                } else {
                    cx.unary(UnaryOp::Round, &blended)?
                },
                x.dtype,
            )?
        };
        stretches
            .iter()
            .filter(|_| self.mapping == Mapping::Crop)
            .try_fold(result, |result, stretch| {
                let is_inside =
                    |at| Scalar::of((0.0..=(stretch.input - 1) as f64).contains(&self.source(stretch, at)));
                let is_inside = cx.along(
                    &cx.table(DType::Bool, stretch.output, &is_inside)?,
                    stretch.axis,
                    x.rank(),
                )?;
                cx.choose(&is_inside, &result, self.extrapolation)
            })
    }

    fn stretches(&self, cx: &Context<'_>, x: &Operand) -> Lowered<Vec<Stretch>> {
        let reals = |index| -> Lowered<Vec<f64>> {
            let numbers = cx.optional(index).map(|_| cx.numbers(index)).transpose()?;
            Ok(numbers.iter().flatten().map(|number| number.to_f64()).collect())
        };
        let axes = axes_or_all(self.axes.as_deref(), x.rank())?;
        let inputs: Vec<_> = axes.iter().map(|&axis| x.shape()[axis] as f64).collect();
        let region = if self.mapping == Mapping::Crop {
            reals(1)?
        } else {
            Vec::new()
        };
        let mut scales = self
            .listed_scales
            .clone()
            .map_or_else(|| reals(1 + usize::from(self.rounding.is_some())), Ok)?;
        let mut sizes = to_sizes(&cx.optional_ints(3)?.unwrap_or_default())?;
        if sizes.len().max(scales.len()) != axes.len() || ![0, 2 * axes.len()].contains(&region.len()) {
            invalid!(
                "it needs a scale or a size, and any region's two ends, for each of {} axes",
                axes.len()
            );
        }
        if sizes.len() == axes.len() {
            scales = sizes
                .iter()
                .zip(&inputs)
                .map(|(&size, input)| size as f64 / input)
                .collect();
            if let Some(scale) = self
                .policy
                .and_then(|policy| scales.iter().copied().reduce(policy))
            {
                scales.fill(scale);
                sizes = inputs
                    .iter()
                    .map(|input| (input * scale + 0.5) as usize)
                    .collect();
            }
        } else if scales.iter().all(|scale| scale.is_finite() && *scale > 0.0) {
            // The product is rounded to the scales' own precision, so that 10 × 0.7 is 7.
            sizes = inputs
                .iter()
                .zip(&scales)
                .map(|(input, scale)| {
                    if *scale == 1.0 {
                        *input as usize
                    } else {
                        (input * scale) as f32 as usize
                    }
                })
                .collect();
        } else {
            invalid!("its scales {scales:?} must be positive");
        }
        let stretch = |(at, &axis): (usize, &usize)| {
            let region = if region.is_empty() {
                [0.0, 1.0]
            } else {
                [region[at], region[axes.len() + at]]
            };
            Stretch {
                axis,
                input: x.shape()[axis],
                output: sizes[at],
                scale: scales[at],
                region,
            }
        };
        Ok(axes.iter().enumerate().map(stretch).collect())
    }

    /// The place in the input that a position of the result stands for.
    fn source(&self, stretch: &Stretch, position: usize) -> f64 {
        let (at, input, output, scale) = (
            position as f64,
            stretch.input as f64,
            stretch.output as f64,
            stretch.scale,
        );
        let ([start, end], centred) = (stretch.region, (at + 0.5) / scale - 0.5);
        match (self.mapping, stretch.output) {
            (Mapping::PytorchHalfPixel | Mapping::AlignCorners, 1) => 0.0,
            (Mapping::HalfPixel | Mapping::PytorchHalfPixel, _) => centred,
            (Mapping::HalfPixelSymmetric, _) => centred + input / 2.0 * (1.0 - output / (scale * input)),
            (Mapping::AlignCorners, _) => at * (input - 1.0) / (output - 1.0),
            (Mapping::Asymmetric, _) => at / scale,
            (Mapping::HalfPixelForNearest, _) => (at + 0.5) / scale,
            (Mapping::Crop, 1) => (start + end) / 2.0 * (input - 1.0),
            (Mapping::Crop, _) => start * (input - 1.0) + at * (end - start) * (input - 1.0) / (output - 1.0),
        }
    }

    /// One gather, with an index for each resized axis.
    fn nearest(&self, cx: &Context<'_>, x: &Operand, stretches: &[Stretch]) -> Lowered {
        let (mut base, mut indices) = (x.view.clone(), Vec::new());
        for stretch in stretches {
            let rounding = self.rounding.unwrap_or(if stretch.scale < 1.0 {
                f64::ceil
            } else {
                f64::floor
            });
            // Going through `f32` keeps a tie a tie, although the scale is inexact.
            let pick = |at| stretch.clamped(rounding(f64::from(self.source(stretch, at) as f32)));
            let index = cx.along(
                &cx.table(DType::I32, stretch.output, &pick)?,
                stretch.axis,
                x.rank(),
            )?;
            let stride = std::mem::take(&mut base.strides[stretch.axis]);
            base.shape[stretch.axis] = stretch.output;
            indices.push((
                index,
                IndexedAxis {
                    extent: stretch.input,
                    stride,
                },
            ));
        }
        if indices.is_empty() {
            Ok(x.clone())
        } else {
            cx.gather(&x.with_view(base), &indices)
        }
    }

    /// The weight of an element at this distance, before the weights are made to sum to 1.
    fn weight(&self, distance: f64) -> f64 {
        let (d, a) = (distance.abs(), self.cubic_coefficient);
        match self.mode {
            Mode::Cubic if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Mode::Cubic if d < 2.0 => ((d - 5.0) * d + 8.0) * d * a - 4.0 * a,
            _ => (1.0 - d).max(0.0),
        }
    }

    fn interpolate(&self, cx: &Context<'_>, x: &Operand, stretch: &Stretch) -> Lowered {
        let squeeze = if self.antialiases {
            stretch.scale.min(1.0)
        } else {
            1.0
        };
        let reach = (if self.mode == Mode::Cubic { 2.0 } else { 1.0 } / squeeze).ceil();
        let (taps, axis) = ((2.0 * reach) as usize, stretch.axis);
        let place = |at: usize, tap: usize| self.source(stretch, at).floor() - reach + 1.0 + tap as f64;
        let weight = |at, tap| {
            let is_excluded = self.excludes_outside && !(0.0..stretch.input as f64).contains(&place(at, tap));
            if is_excluded {
                0.0
            } else {
                self.weight((place(at, tap) - self.source(stretch, at)) * squeeze)
            }
        };
        let table = |dtype, entry: &dyn Fn(usize, usize) -> Scalar| {
            let flat = cx.table(dtype, stretch.output.saturating_mul(taps), &|flat| {
                entry(flat / taps, flat % taps)
            })?;
            cx.reshape(&flat, &[stretch.output, taps])
        };
        let indices = table(DType::I32, &|at, tap| stretch.clamped(place(at, tap)))?;
        let totals: Vec<f64> = (0..stretch.output)
            .map(|at| (0..taps).map(|tap| weight(at, tap)).sum())
            .collect();
        let weights = table(x.dtype, &|at, tap| Scalar::of(weight(at, tap) / totals[at]))?;
        if taps > MOST_UNROLLED_TAPS {
            let weights = (axis + 1..x.rank()).fold(weights, |weights, _| cx.unsqueeze(&weights, 2));
            return cx.sum(
                &cx.mul(&cx.take(x, axis, &indices)?, &weights)?,
                &[axis + 1],
                false,
            );
        }
        let term = |tap| {
            cx.mul(
                &cx.take(x, axis, &cx.pick(&indices, 1, tap)?)?,
                &cx.along(&cx.pick(&weights, 1, tap)?, axis, x.rank())?,
            )
        };
        (1..taps).try_fold(term(0)?, |total, tap| cx.add(&total, &term(tap)?))
    }
}

impl Stretch {
    fn clamped(&self, place: f64) -> Scalar {
        Scalar::of((place as i64).clamp(0, self.input as i64 - 1))
    }
}
