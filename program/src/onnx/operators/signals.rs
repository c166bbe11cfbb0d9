//! The short-time Fourier transform, as a product of overlapping views with a basis, and its windows.

use std::f64::consts::TAU;
use std::sync::{Mutex, PoisonError};

use super::shapes::sizes;
use super::{Attributes, Defined, Family, single};
use crate::ProgramError;
use crate::lower::{invalid, to_size};
use crate::onnx::limits::LONGEST_FRAME;
use crate::tensor::{DType, Scalar, Tensor, View};

pub(super) const FAMILY: Family = Family {
    name: "Signals",
    primitives: &["matmul", "map"],
    rows: &[
        ("STFT", 17, short_time_transform),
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

fn short_time_transform<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let is_one_sided = node.flag("onesided", true);
    let last_basis = Mutex::new(None::<Tensor>);
    single(move |cx| {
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
        if hop == 0 || !(1..=samples.min(LONGEST_FRAME)).contains(&len) || !(1..=2).contains(&parts) {
            invalid!(
                "frames of {len} samples, {hop} apart, do not fit the signal, or are longer than {LONGEST_FRAME}"
            );
        }
        let (count, bins) = (
            (samples - len) / hop + 1,
            if is_one_sided { len / 2 + 1 } else { len },
        );
        let strides = &signal.view.strides;
        let axes = [
            (batch, strides[0]),
            (count, strides[1] * hop.min(samples) as isize),
            (len, strides[1]),
            (parts, strides[2]),
        ];
        let mut frames = signal.with_view(View::from_axes(signal.view.offset, axes));
        if let Some(window) = window {
            frames = cx.mul(&frames, &cx.reshape(&cx.widened(window)?, &[len, 1])?)?;
        }
        let shape = [len, parts, bins, 2];
        let mut last_basis = last_basis.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = last_basis
            .take()
            .filter(|basis| basis.shape() == shape && basis.dtype() == signal.dtype);
        let basis = last_basis
            .insert(kept.map_or_else(|| basis(signal.dtype, shape), Ok)?)
            .clone();
        let basis = cx.reshape(&cx.constant(basis), &[len * parts, bins * 2])?;
        let spectra = cx.matmul(&cx.reshape(&frames, &[batch, count, len * parts])?, &basis)?;
        cx.cast(&cx.reshape(&spectra, &[batch, count, bins, 2])?, given.dtype)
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
