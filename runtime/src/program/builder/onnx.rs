//! ONNX's operators by name, and whole programs.

use placewise_program::builder::OnnxCall;

use super::{ProgramBuilder, built, refusal};
use crate::{Attribute, DType, Dim, Program, Result, Var};

impl ProgramBuilder {
    /// Applies the newest version of an ONNX operator, such as `"Gelu"` or `"com.microsoft.FusedMatMul"`. `None` leaves
    /// an optional input out. A call fails if a result is not of the type and sizes that are declared for it here, in
    /// which any size may be [`Dim::Unknown`].
    ///
    /// ```
    /// use placewise::{Attribute, DType, Program};
    ///
    /// let (mut builder, dims) = (Program::builder(), ["n".into()]);
    /// let x = builder.input("x", DType::F32, &dims)?;
    /// let y = builder.onnx("LeakyRelu", &[("alpha", Attribute::Float(0.1))], &[Some(x)], &[(DType::F32, &dims)])?;
    /// builder.output("y", y[0])?;
    /// # Ok::<(), placewise::Error>(())
    /// ```
    pub fn onnx(
        &mut self,
        operator: &str,
        attributes: &[(&str, Attribute)],
        inputs: &[Option<Var>],
        results: &[(DType, &[Dim])],
    ) -> Result<Vec<Var>> {
        let declared = self.standard(operator, attributes, inputs, results)?;
        declared
            .into_iter()
            .map(|result| built(self.inner.checked(operator, result)))
            .collect()
    }

    /// Runs a loaded or built program as a part of this one, and gives its outputs in order. `inputs` names each of its
    /// inputs. It may name parameters too, whose places those values then take: that is how to train them.
    ///
    /// The program may have no [`Operator`](crate::Operator)s. Its outputs' symbolic sizes become [`Dim::Unknown`].
    pub fn call(&mut self, program: &Program, inputs: &[(&str, Var)]) -> Result<Vec<Var>> {
        if let Some(operator) = program.operators().first() {
            let cause = format_args!("the program has an operator of your own, {}", operator.name());
            return Err(refusal("Call", cause));
        }
        built(self.inner.call(program.source(), inputs))
    }

    /// An operator whose results this crate has worked out, so that they need no check.
    pub(super) fn standard(
        &mut self,
        operator: &str,
        attributes: &[(&str, Attribute)],
        inputs: &[Option<Var>],
        results: &[(DType, &[Dim])],
    ) -> Result<Vec<Var>> {
        built(self.inner.onnx(
            OnnxCall {
                operator,
                attributes,
                inputs,
                seeds: &[],
            },
            results,
        ))
    }

    /// The same for one result, of its first input's type.
    pub(super) fn standard_one(
        &mut self,
        operator: &str,
        attributes: &[(&str, Attribute)],
        inputs: &[Var],
        dims: &[Dim],
    ) -> Result<Var> {
        let (dtype, inputs) = (
            self.dtype(inputs[0])?,
            inputs.iter().copied().map(Some).collect::<Vec<_>>(),
        );
        Ok(self.standard(operator, attributes, &inputs, &[(dtype, dims)])?[0])
    }

    /// A value's shape, as a list of `i64`.
    pub(super) fn shape(&mut self, x: Var) -> Result<Var> {
        let dims = [self.dims(x)?.len().into()];
        Ok(self.standard("Shape", &[], &[Some(x)], &[(DType::I64, &dims)])?[0])
    }
}

pub(super) fn axis_attribute(axis: usize) -> (&'static str, Attribute) {
    ("axis", Attribute::Int(axis as i64))
}

pub(super) fn flag(name: &str, is_set: bool) -> (&str, Attribute) {
    (name, Attribute::Int(is_set.into()))
}
