//! Fourier transforms, with their windows and filters. Short frames are a matmul of overlapping views with a basis.

use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, PoisonError};

use smallvec::smallvec;

use super::fourier::{LONGEST_TRANSFORM, Transform};
use super::shapes::sizes;
use super::{Attributes, Defined, Definition, Family, single};
use crate::ProgramError;
use crate::graph::Operand;
use crate::lower::{Begun, Context, Lowered, Outputs, Staged, Stop, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Scalar, Tensor, View};

pub(super) const FAMILY: Family = Family {
    name: "Signals",
    primitives: &["matmul", "map"],
    rows: &[
        ("DFT", 17, |node| {
            Ok(Definition::Staged(Arc::new(DiscreteTransform {
                axis: if node.opset < 20 { node.int("axis", 1) } else { -2 },
                is_inverse: node.flag("inverse", false),
                is_one_sided: node.flag("onesided", false),
            })))
        }),
        ("STFT", 17, |node| {
            Ok(Definition::Staged(Arc::new(ShortTimeTransform {
                is_one_sided: node.flag("onesided", true),
                last_basis: Mutex::default(),
            })))
        }),
        ("MelWeightMatrix", 17, mel_weights),
        ("HannWindow", 17, |node| cosine_window(node, [0.5, 0.5, 0.0])),
        ("HammingWindow", 17, |node| {
            let level = if node.opset < 29 { 25.0 / 46.0 } else { 0.54 };
            cosine_window(
                node,
                [node.float("alpha", level), node.float("beta", 1.0 - level), 0.0],
            )
        }),
        ("BlackmanWindow", 17, |node| {
            cosine_window(node, [0.42, 0.5, 0.08])
        }),
    ],
};

/// A longer frame is transformed by the FFT, since its basis would grow with the square of its length.
const LONGEST_BASIS: usize = 1024;

struct ShortTimeTransform {
    is_one_sided: bool,
    last_basis: Mutex<Option<Tensor>>,
}

impl ShortTimeTransform {
    /// `[batch, frames, samples, parts]`, multiplied by the window.
    fn frames(cx: &Context<'_>) -> Lowered {
        let (given, window) = (cx.input(0)?, cx.optional(2));
        let signal = cx.widened(&if given.rank() == 2 {
            cx.unsqueeze(given, 2)
        } else {
            given.clone()
        })?;
        let [batch, samples, parts] = sizes(&signal)?;
        let hop = to_size(cx.number(1)?.to_i128() as i64)?;
        let len = match (cx.optional(3), window) {
            (Some(_), _) => to_size(cx.number(3)?.to_i128() as i64)?,
            (None, window) => window.map_or(samples, |window| window.view.len()),
        };
        if hop == 0
            || !(1..=samples.min(LONGEST_TRANSFORM)).contains(&len)
            || !(1..=2).contains(&parts)
            || !signal.dtype.is_float()
        {
            invalid!("frames of {len} samples, {hop} apart, do not fit the signal");
        }
        let strides = &signal.view.strides;
        let axes = [
            (batch, strides[0]),
            ((samples - len) / hop + 1, strides[1] * hop.min(samples) as isize),
            (len, strides[1]),
            (parts, strides[2]),
        ];
        let frames = signal.with_view(View::from_axes(signal.view.offset, axes));
        window.map_or(Ok(frames.clone()), |window| {
            cx.mul(&frames, &cx.reshape(&cx.widened(window)?, &[len, 1])?)
        })
    }
}

impl Staged for ShortTimeTransform {
    fn begin(&self, cx: &Context<'_>) -> Lowered<Begun> {
        let frames = Self::frames(cx)?;
        let ([batch, count, len, parts], is_one_sided) = (sizes(&frames)?, self.is_one_sided);
        if len > LONGEST_BASIS {
            let transform = Transform {
                len,
                is_inverse: false,
                is_one_sided,
            };
            return Begun::on_host([frames], move |frames| Ok(vec![transform.apply(&frames[0])?]));
        }
        let bins = if is_one_sided { len / 2 + 1 } else { len };
        let shape = [len, parts, bins, 2];
        let mut last_basis = self.last_basis.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = last_basis
            .take()
            .filter(|basis| basis.shape() == shape && basis.dtype() == frames.dtype);
        let basis = last_basis
            .insert(kept.map_or_else(|| basis(frames.dtype, shape), Ok)?)
            .clone();
        let basis = cx.reshape(&cx.constant(basis), &[len * parts, bins * 2])?;
        let spectra = cx.matmul(&cx.reshape(&frames, &[batch, count, len * parts])?, &basis)?;
        self.resume(cx, &[cx.reshape(&spectra, &[batch, count, bins, 2])?])
            .map(Begun::Done)
    }

    fn resume(&self, cx: &Context<'_>, spectra: &[Operand]) -> Lowered<Outputs> {
        Ok(smallvec![cx.cast(&spectra[0], cx.input(0)?.dtype)?])
    }
}

struct DiscreteTransform {
    /// Unless an input gives it.
    axis: i64,
    is_inverse: bool,
    is_one_sided: bool,
}

impl DiscreteTransform {
    fn axis(&self, cx: &Context<'_>) -> Lowered<usize> {
        let x = cx.input(0)?;
        let axis = resolve_axis(
            cx.optional_ints(2)?
                .and_then(|given| given.first().copied())
                .unwrap_or(self.axis),
            x.rank(),
        )?;
        if axis + 1 == x.rank() || !matches!(x.shape().last(), Some(1 | 2)) || !x.dtype.is_float() {
            invalid!("it takes floats whose last axis holds one or two parts, and transforms another axis");
        }
        Ok(axis)
    }
}

impl Staged for DiscreteTransform {
    fn begin(&self, cx: &Context<'_>) -> Lowered<Begun> {
        let (x, axis) = (cx.input(0)?, self.axis(cx)?);
        let len = match cx.optional(1) {
            Some(_) => to_size(cx.number(1)?.to_i128() as i64)?,
            None if self.is_inverse && self.is_one_sided => 2 * x.shape()[axis].saturating_sub(1),
            None => x.shape()[axis],
        };
        if !(1..=LONGEST_TRANSFORM).contains(&len) {
            invalid!("its length is {len}, and must be from 1 to {LONGEST_TRANSFORM}");
        }
        let transform = Transform {
            len,
            is_inverse: self.is_inverse,
            is_one_sided: self.is_one_sided,
        };
        let signals = cx.move_axis(&cx.widened(x)?, axis, x.rank() - 2);
        Begun::on_host([signals], move |signals| Ok(vec![transform.apply(&signals[0])?]))
    }

    fn resume(&self, cx: &Context<'_>, spectra: &[Operand]) -> Lowered<Outputs> {
        let x = cx.input(0)?;
        Ok(smallvec![cx.cast(
            &cx.move_axis(&spectra[0], x.rank() - 2, self.axis(cx)?),
            x.dtype
        )?])
    }
}

/// Triangular filters whose peaks are evenly spaced on the mel scale.
fn mel_weights<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let dtype = node.dtype("output_datatype")?.unwrap_or(DType::F32);
    single(move |cx| {
        let count = |index| Ok::<_, Stop>(to_size(cx.number(index)?.to_i128() as i64)?);
        let (filters, len, rate) = (count(0)?, count(1)?, count(2)? as f64);
        let mel = |index| Ok::<_, Stop>(2595.0 * (1.0 + cx.number(index)?.to_f64() / 700.0).log10());
        let (lowest, highest, bins) = (mel(3)?, mel(4)?, len / 2 + 1);
        let peak = |filter: usize| {
            let mel = lowest + filter as f64 * (highest - lowest) / (filters as f64 + 2.0);
            ((len as f64 + 1.0) * 700.0 * (10f64.powf(mel / 2595.0) - 1.0) / rate).floor()
        };
        let weight = |entry: usize| {
            let (bin, filter) = ((entry / filters) as f64, entry % filters);
            let [low, centre, high] = [filter, filter + 1, filter + 2].map(peak);
            Scalar::of(match bin {
                _ if bin == centre => 1.0,
                _ if (low..centre).contains(&bin) => (bin - low) / (centre - low),
                _ if (centre..high).contains(&bin) => (high - bin) / (high - centre),
                _ => 0.0,
            })
        };
        cx.reshape(
            &cx.table(dtype, bins.saturating_mul(filters), &weight)?,
            &[bins, filters],
        )
    })
}

/// What each part of each sample adds to the real and the imaginary part of each bin.
fn basis(dtype: DType, shape: [usize; 4]) -> Result<Tensor, ProgramError> {
    let [len, parts, bins, _] = shape;
    let turns: Vec<_> = (0..len)
        .map(|step| (TAU * step as f64 / len as f64).sin_cos())
        .collect();
    Tensor::build(dtype, &shape, |bytes| {
        for entry in 0..len * parts * bins {
            let (sample, part, bin) = (entry / bins / parts, entry / bins % parts, entry % bins);
            let (sine, cosine) = turns[sample * bin % len];
            let (real, imaginary) = if part == 0 {
                (cosine, -sine)
            } else {
                (sine, cosine)
            };
            Scalar::from_f64(dtype, real).write(bytes, 2 * entry);
            Scalar::from_f64(dtype, imaginary).write(bytes, 2 * entry + 1);
        }
        Ok(())
    })
}

fn cosine_window<'a>(node: &Attributes<'a>, [level, first, second]: [f64; 3]) -> Defined<'a> {
    let (dtype, is_periodic) = (
        node.dtype("output_datatype")?.unwrap_or(DType::F32),
        node.flag("periodic", true),
    );
    single(move |cx| {
        let len = to_size(cx.number(0)?.to_i128() as i64)?;
        let period = len as f64 - f64::from(!is_periodic);
        cx.table(dtype, len, &|position| {
            let angle = TAU * position as f64 / period;
            Scalar::of(level - first * angle.cos() + second * (2.0 * angle).cos())
        })
    })
}
