//! Changing an array's element type when its values allow it.

use placewise::DType;

use super::{Array, Number};
use crate::failure::{Failure, Result};

impl Array {
    /// Floats may be rounded to other floats, but not overflow. Every other conversion must be exact.
    pub fn converted(&self, dtype: DType) -> Result<Self> {
        let mut result = Self::zeros(dtype, &self.shape)?;
        let elements = result.bytes_mut().chunks_exact_mut(dtype.size());
        for (position, (number, element)) in self.view().numbers().zip(elements).enumerate() {
            number.write(dtype, element);
            if !number.survives_as(Number::read(dtype, element)) {
                let (index, found) = (self.index_of(position), self.dtype);
                let number = match number {
                    Number::Float(value) => format!("{value:?}"),
                    Number::Integer(value) => value.to_string(),
                };
                return Err(Failure::refused(format!(
                    "the model takes {dtype}, and this {found} array holds {number} at {index:?}, which {dtype} cannot hold"
                )));
            }
        }
        Ok(result)
    }

    fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = vec![0; self.shape.len()];
        for (coordinate, size) in index.iter_mut().zip(&self.shape).rev() {
            (*coordinate, position) = (position % size, position / size);
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_keep_values_or_name_the_first_that_does_not_fit() {
        use {DType::*, Number::*};
        let cases = [
            (F64, Float(0.1), F32, Some(Float(0.1f32.into()))),
            (F64, Float(f64::NEG_INFINITY), F16, Some(Float(f64::NEG_INFINITY))),
            (F64, Float(1e39), F32, None),
            (F32, Float(7e4), F16, None),
            (F64, Float(3.0), I64, Some(Integer(3))),
            (F64, Float(3.5), I64, None),
            (F64, Float(f64::NAN), I32, None),
            (F64, Float(2f64.powi(63)), I64, None),
            (I32, Integer(-7), I64, Some(Integer(-7))),
            (I64, Integer(1 << 31), I32, None),
            (I64, Integer(-1), U64, None),
            (U64, Integer(u64::MAX.into()), I64, None),
            (I64, Integer(1 << 24), F32, Some(Float(16_777_216.0))),
            (I64, Integer((1 << 24) + 1), F32, None),
            (I64, Integer(2), Bool, None),
            (Bool, Integer(1), I16, Some(Integer(1))),
        ];
        for (from, number, to, expected) in cases {
            let mut array = Array::zeros(from, &[2, 3]).unwrap();
            number.write(from, &mut array.bytes_mut()[5 * from.size()..]);
            match array.converted(to) {
                Ok(converted) => assert_eq!(converted.view().numbers().last(), expected, "{number} to {to}"),
                Err(failure) => {
                    assert!(
                        expected.is_none() && failure.to_string().contains("at [1, 2]"),
                        "{failure}"
                    )
                }
            }
        }
    }
}
