//! Seeded stand-ins for inputs that were not given.

use placewise::DType;

use super::{Array, Number};
use crate::failure::Result;

impl Array {
    /// Floats in (0, 1], which logarithms and divisions take. Integers are 0 or 1, which suits both masks
    /// and indices.
    pub fn random(dtype: DType, shape: &[usize], seed: u64) -> Result<Self> {
        const STEPS: u32 = 1 << 24;
        let mut generator = fastrand::Rng::with_seed(seed);
        let mut array = Self::zeros(dtype, shape)?;
        for element in array.bytes_mut().chunks_exact_mut(dtype.size()) {
            let drawn = generator.u32(..) % STEPS;
            let number = if dtype.is_float() {
                Number::Float(f64::from(drawn + 1) / f64::from(STEPS))
            } else {
                Number::Integer((drawn % 2).into())
            };
            number.write(dtype, element);
        }
        Ok(array)
    }
}
