//! One element of any type, and the rules for converting between types.

use std::fmt;

use half::{bf16, f16};

use super::{DType, Element};

/// One element. Equality and hashing go by its bits, so a NaN equals itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The scalar that holds `value`, in its own type.
    pub fn of<T: Element>(value: T) -> Self {
        Self::read(T::DTYPE, bytemuck::bytes_of(&value), 0)
    }

    /// Rounds to the nearest float; truncates and saturates to an integer, with NaN as 0.
    #[inline]
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::F16 => u64::from(f16::from_f32(rounded_to_odd(value)).to_bits()),
            DType::BF16 => u64::from(bf16::from_f32(rounded_to_odd(value)).to_bits()),
            DType::F32 => u64::from((value as f32).to_bits()),
            DType::F64 => value.to_bits(),
            DType::Bool => u64::from(value != 0.0),
            _ => {
                let (lowest, highest) = integer_range(dtype);
                return Self::from_i128(dtype, (value as i128).clamp(lowest, highest));
            }
        };
        Self { dtype, bits }
    }

    /// Rounds to the nearest float, and wraps to an integer.
    #[inline]
    pub fn from_i128(dtype: DType, value: i128) -> Self {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0),
            // Going through f64 would round twice.
            DType::F32 => u64::from((value as f32).to_bits()),
            DType::F16 | DType::BF16 | DType::F64 => return Self::from_f64(dtype, value as f64),
            _ => value as u64 & (u64::MAX >> (64 - 8 * dtype.size())),
        };
        Self { dtype, bits }
    }

    /// The least value of a type: minus infinity for a float.
    pub fn lowest(dtype: DType) -> Self {
        if dtype == DType::Bool {
            Self::of(false)
        } else {
            Self::from_f64(dtype, f64::NEG_INFINITY)
        }
    }

    /// The greatest value of a type: infinity for a float.
    pub fn highest(dtype: DType) -> Self {
        Self::from_f64(dtype, f64::INFINITY)
    }

    /// Element `index` of a buffer.
    #[inline]
    pub fn read(dtype: DType, bytes: &[u8], index: usize) -> Self {
        fn element<T: bytemuck::Pod + Into<u64>>(bytes: &[u8], index: usize) -> u64 {
            bytemuck::pod_read_unaligned::<T>(&bytes[index * size_of::<T>()..][..size_of::<T>()]).into()
        }
        let bits = match dtype.size() {
            1 => element::<u8>(bytes, index),
            2 => element::<u16>(bytes, index),
            4 => element::<u32>(bytes, index),
            _ => element::<u64>(bytes, index),
        };
        Self { dtype, bits }
    }

    /// Stores this as element `index` of a buffer.
    #[inline]
    pub fn write(self, bytes: &mut [u8], index: usize) {
        match self.dtype.size() {
            1 => bytes[index] = self.bits as u8,
            2 => bytes[index * 2..][..2].copy_from_slice(&(self.bits as u16).to_ne_bytes()),
            4 => bytes[index * 4..][..4].copy_from_slice(&(self.bits as u32).to_ne_bytes()),
            _ => bytes[index * 8..][..8].copy_from_slice(&self.bits.to_ne_bytes()),
        }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The element's bits, with zeros above them.
    pub fn bits(self) -> u64 {
        self.bits
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f64::from(f32::from_bits(self.bits as u32)),
            DType::F64 => f64::from_bits(self.bits),
            dtype if dtype.is_signed() => self.to_i128() as i64 as f64,
            _ => self.bits as f64,
        }
    }

    /// Exact for integers and bools; a float is truncated.
    #[inline]
    pub fn to_i128(self) -> i128 {
        if self.dtype.is_float() {
            self.to_f64() as i128
        } else if self.dtype.is_signed() {
            let unused = 64 - 8 * self.dtype.size();
            i128::from((self.bits << unused) as i64 >> unused)
        } else {
            i128::from(self.bits)
        }
    }

    /// Converts as Rust's `as` does, and to `Bool` by comparing with zero.
    #[inline]
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            self
        } else if self.dtype.is_float() {
            Self::from_f64(dtype, self.to_f64())
        } else {
            Self::from_i128(dtype, self.to_i128())
        }
    }
}

/// An `f32` that rounds to a half type as `value` does: where it is inexact its last bit is set, so it is never a tie.
/// The `half` crate's own conversion from `f64` drops low bits first, and rounds some values the wrong way.
#[inline]
fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}

fn integer_range(dtype: DType) -> (i128, i128) {
    let span = 1i128 << (8 * dtype.size());
    if dtype.is_signed() {
        (-span / 2, span / 2 - 1)
    } else {
        (0, span - 1)
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.dtype.is_float() {
            write!(formatter, "{:?}{}", self.to_f64(), self.dtype)
        } else {
            write!(formatter, "{}{}", self.to_i128(), self.dtype)
        }
    }
}
