//! Branches, loops and gradients.

use super::{ProgramBuilder, built};
use crate::{Result, Var};

impl ProgramBuilder {
    /// Runs `then` if the one `bool` of `condition` holds, and `otherwise` if not. Both give as many values, of the
    /// same types and ranks. They may read earlier values, and what they make leaves only by being returned.
    pub fn if_else(
        &mut self,
        condition: Var,
        then: impl FnOnce(&mut Self) -> Result<Vec<Var>>,
        otherwise: impl FnOnce(&mut Self) -> Result<Vec<Var>>,
    ) -> Result<Vec<Var>> {
        let mut branch = built(self.inner.open_branch(condition))?;
        let results = then(self)?;
        built(self.inner.switch_branch(&mut branch, &results))?;
        let results = otherwise(self)?;
        built(self.inner.close_branch(branch, &results))
    }

    /// Replaces the carried values by what `body` makes of them, for as long as `condition` gives a true `bool` for
    /// them, and returns the last. The body is planned once, and the values stay on its device.
    ///
    /// ```
    /// use placewise::{DType, Engine, Program};
    ///
    /// let mut builder = Program::builder();
    /// let (x, limit) = (builder.input("x", DType::F64, &[])?, builder.number(DType::F64, 100.0));
    /// let last = builder.while_loop(&[x], |b, v| b.less(v[0], limit), |b, v| Ok(vec![b.add(v[0], v[0])?]))?;
    /// builder.output("y", last[0])?;
    /// let outputs = Engine::cpu().compile(&builder.finish()?)?.run(&[3.0.into()])?;
    /// assert_eq!(outputs[0].as_slice::<f64>()?, [192.0]);
    /// # Ok::<(), placewise::Error>(())
    /// ```
    pub fn while_loop(
        &mut self,
        initial: &[Var],
        mut condition: impl FnMut(&mut Self, &[Var]) -> Result<Var>,
        body: impl FnOnce(&mut Self, &[Var]) -> Result<Vec<Var>>,
    ) -> Result<Vec<Var>> {
        let starts = condition(self, initial)?;
        let open = built(self.inner.open_loop(starts, initial))?;
        let next = body(self, open.carried())?;
        // Closing the loop refuses a wrong number of values, which `condition` must not meet first.
        let goes_on = if next.len() == initial.len() {
            condition(self, &next)?
        } else {
            starts
        };
        built(self.inner.close_loop(open, goes_on, &next))
    }

    /// The gradient of `y`, or of the sum of its elements, with respect to each of these floats. They may be inputs,
    /// parameters or values in between. The backward pass is fused and placed like any other work.
    ///
    /// A call fails, naming the operator, if one on the way has no gradient, as a loop that data ends has not.
    ///
    /// ```
    /// use placewise::{DType, Engine, Program};
    ///
    /// let mut builder = Program::builder();
    /// let x = builder.input("x", DType::F64, &[])?;
    /// let square = builder.mul(x, x)?;
    /// let slopes = builder.gradients(square, &[x])?;
    /// builder.output("slope", slopes[0])?;
    /// let outputs = Engine::cpu().compile(&builder.finish()?)?.run(&[3.0.into()])?;
    /// assert_eq!(outputs[0].as_slice::<f64>()?, [6.0]);
    /// # Ok::<(), placewise::Error>(())
    /// ```
    pub fn gradients(&mut self, y: Var, with_respect_to: &[Var]) -> Result<Vec<Var>> {
        built(self.inner.gradients(y, None, with_respect_to))
    }

    /// The same with an upstream gradient, which weights the elements of `y`: a vector-Jacobian product.
    pub fn gradients_from(&mut self, y: Var, upstream: Var, with_respect_to: &[Var]) -> Result<Vec<Var>> {
        built(self.inner.gradients(y, Some(upstream), with_respect_to))
    }
}
