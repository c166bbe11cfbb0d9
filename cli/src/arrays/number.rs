//! One element of any type.

use std::fmt;

use bytemuck::{bytes_of, pod_read_unaligned};
use half::{bf16, f16};
use placewise::DType;

/// An element's exact value. A bool is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Float(f64),
    Integer(i128),
}

impl Number {
    /// Decodes the bytes of one element.
    #[inline]
    pub fn read(dtype: DType, element: &[u8]) -> Self {
        match (dtype, dtype.size(), dtype.is_signed()) {
            (DType::F16, ..) => Self::Float(pod_read_unaligned::<f16>(element).into()),
            (DType::BF16, ..) => Self::Float(pod_read_unaligned::<bf16>(element).into()),
            (DType::F32, ..) => Self::Float(pod_read_unaligned::<f32>(element).into()),
            (DType::F64, ..) => Self::Float(pod_read_unaligned(element)),
            (_, 1, true) => Self::Integer(pod_read_unaligned::<i8>(element).into()),
            (_, 2, true) => Self::Integer(pod_read_unaligned::<i16>(element).into()),
            (_, 4, true) => Self::Integer(pod_read_unaligned::<i32>(element).into()),
            (_, _, true) => Self::Integer(pod_read_unaligned::<i64>(element).into()),
            (_, 1, false) => Self::Integer(element[0].into()),
            (_, 2, false) => Self::Integer(pod_read_unaligned::<u16>(element).into()),
            (_, 4, false) => Self::Integer(pod_read_unaligned::<u32>(element).into()),
            (_, _, false) => Self::Integer(pod_read_unaligned::<u64>(element).into()),
        }
    }

    /// Encodes one element, rounding to a float and wrapping to an integer.
    #[inline]
    pub fn write(self, dtype: DType, element: &mut [u8]) {
        match (dtype, dtype.size()) {
            (DType::F16, _) => element.copy_from_slice(bytes_of(&f16::from_f64(self.to_float()))),
            (DType::BF16, _) => element.copy_from_slice(bytes_of(&bf16::from_f64(self.to_float()))),
            (DType::F32, _) => element.copy_from_slice(bytes_of(&(self.to_float() as f32))),
            (DType::F64, _) => element.copy_from_slice(bytes_of(&self.to_float())),
            (DType::Bool, _) => element[0] = u8::from(self.to_integer() != 0),
            (_, 1) => element[0] = self.to_integer() as u8,
            (_, 2) => element.copy_from_slice(bytes_of(&(self.to_integer() as u16))),
            (_, 4) => element.copy_from_slice(bytes_of(&(self.to_integer() as u32))),
            (_, _) => element.copy_from_slice(bytes_of(&(self.to_integer() as u64))),
        }
    }

    /// Whether `converted` stands for this number: a float may be rounded, and anything else must be exact.
    #[inline]
    pub fn survives_as(self, converted: Self) -> bool {
        match (self, converted) {
            (Self::Float(before), Self::Float(after)) => before.is_finite() == after.is_finite(),
            (Self::Integer(before), Self::Integer(after)) => before == after,
            (Self::Float(float), Self::Integer(integer)) | (Self::Integer(integer), Self::Float(float)) => {
                float.fract() == 0.0 && float as i128 == integer
            }
        }
    }

    fn to_float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
        }
    }

    fn to_integer(self) -> i128 {
        match self {
            Self::Float(value) => value as i128,
            Self::Integer(value) => value,
        }
    }
}

/// Floats get five significant digits.
impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(value) => write!(formatter, "{value}"),
            Self::Float(value) => {
                write!(
                    formatter,
                    "{:?}",
                    format!("{value:.4e}").parse::<f64>().unwrap_or(value)
                )
            }
        }
    }
}
