//! The fast Fourier transform, on the host and in `f64`.

use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use crate::ProgramError;
use crate::tensor::{DType, Scalar, Shape, Tensor};

/// The longest transform, so that its tables are refused before they take the memory.
pub(super) const LONGEST_TRANSFORM: usize = 1 << 27;

#[derive(Clone, Copy)]
pub(super) struct Transform {
    /// A longer signal is cut to this, and a shorter one is padded with zeros.
    pub len: usize,
    pub is_inverse: bool,
    /// Whether the spectrum is that of a real signal, and holds only its first half.
    pub is_one_sided: bool,
}

impl Transform {
    /// `signals` is `[.., samples, parts]` of `F32` or `F64`, with one part for a real number and two for a complex one.
    pub fn apply(self, signals: &Tensor) -> Result<Tensor, ProgramError> {
        let (outer, &[samples, parts]) = signals
            .shape()
            .split_last_chunk()
            .expect("its caller has checked the axes");
        let (kept, kept_parts) = match (self.is_one_sided, self.is_inverse) {
            (true, false) => (self.len / 2 + 1, 2),
            (true, true) => (self.len, 1),
            (false, _) => (self.len, 2),
        };
        let mut planner = FftPlanner::new();
        let fft = if self.is_inverse {
            planner.plan_fft_inverse(self.len)
        } else {
            planner.plan_fft_forward(self.len)
        };
        let scale = if self.is_inverse {
            1.0 / self.len as f64
        } else {
            1.0
        };
        let mut numbers = vec![Complex64::ZERO; self.len];
        let mut scratch = vec![Complex64::ZERO; fft.get_inplace_scratch_len()];
        let shape: Shape = outer.iter().copied().chain([kept, kept_parts]).collect();
        let row_bytes = kept * kept_parts * signals.dtype().size();
        Tensor::build(signals.dtype(), &shape, |bytes| {
            for (row, result) in bytes.chunks_exact_mut(row_bytes).enumerate() {
                numbers.fill(Complex64::ZERO);
                for (sample, number) in numbers.iter_mut().take(samples).enumerate() {
                    let at = (row * samples + sample) * parts;
                    *number = Complex64::new(
                        read(signals, at),
                        if parts == 2 { read(signals, at + 1) } else { 0.0 },
                    );
                }
                if self.is_inverse && self.is_one_sided {
                    for bin in self.len / 2 + 1..self.len {
                        numbers[bin] = numbers[self.len - bin].conj();
                    }
                }
                fft.process_with_scratch(&mut numbers, &mut scratch);
                let elements = numbers[..kept]
                    .iter()
                    .flat_map(|number| [number.re, number.im].into_iter().take(kept_parts));
                for (at, element) in elements.enumerate() {
                    write(signals.dtype(), result, at, element * scale);
                }
            }
            Ok(())
        })
    }
}

fn read(tensor: &Tensor, at: usize) -> f64 {
    match tensor.dtype() {
        DType::F32 => f32::from_ne_bytes(tensor.bytes().as_chunks().0[at]).into(),
        _ => tensor.get(at).to_f64(),
    }
}

fn write(dtype: DType, bytes: &mut [u8], at: usize, number: f64) {
    match dtype {
        DType::F32 => bytes.as_chunks_mut().0[at] = (number as f32).to_ne_bytes(),
        _ => Scalar::from_f64(dtype, number).write(bytes, at),
    }
}
