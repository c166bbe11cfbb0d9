//! Means and softmax, as maps and reductions that fuse.

use super::{Context, Lowered};
use crate::graph::{Operand, ReduceOp};

impl Context<'_> {
    pub fn sum(&self, x: &Operand, axes: &[usize], keep_axes: bool) -> Lowered {
        self.reduce(ReduceOp::Sum, x, axes, keep_axes)
    }

    pub fn mean(&self, x: &Operand, axes: &[usize], keep_axes: bool) -> Lowered {
        self.in_wide(x, |x| {
            let total = self.sum(x, axes, keep_axes)?;
            let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
            self.div(&total, &self.sized(x.dtype, count as f64))
        })
    }

    /// `x` less its greatest element along the axes, which keeps the exponential finite. What is made from it must
    /// not change with a shift of `x`.
    pub fn below_peak(&self, x: &Operand, axes: &[usize]) -> Lowered {
        let peak = self.reduce(ReduceOp::Max, x, axes, true)?;
        // Along axes of size 1, the peak is `x` itself.
        if peak.view.len() < x.view.len() {
            self.graph.borrow_mut().detach(peak.value);
        }
        self.sub(x, &peak)
    }

    pub fn softmax(&self, x: &Operand, axes: &[usize]) -> Lowered {
        self.in_wide(x, |x| {
            let weights = self.exp(&self.below_peak(x, axes)?)?;
            // One division for each row, not for each element.
            self.mul(&weights, &self.div(1.0, &self.sum(&weights, axes, true)?)?)
        })
    }

    pub fn log_softmax(&self, x: &Operand, axes: &[usize]) -> Lowered {
        self.in_wide(x, |x| {
            let shifted = self.below_peak(x, axes)?;
            self.sub(&shifted, &self.log(&self.sum(&self.exp(&shifted)?, axes, true)?)?)
        })
    }
}
