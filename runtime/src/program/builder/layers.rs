//! Convolutions, pools, attention, contractions and Fourier transforms.

use super::manipulation::changed;
use super::onnx::flag;
use super::{ProgramBuilder, refusal};
use crate::{Attribute, DType, Dim, Result, Var};

/// How a window slides over the spatial axes of `[batch, channels, space..]`. Each list has an entry for each of those
/// axes, or is empty for the default: steps of 1 and no padding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The distance between windows.
    pub strides: Vec<usize>,
    /// The distance between the elements of one window.
    pub dilations: Vec<usize>,
    /// The positions that are added before and after.
    pub padding: Vec<[usize; 2]>,
}

impl Window {
    /// Sets the strides.
    #[must_use]
    pub fn with_strides(self, strides: &[usize]) -> Self {
        Self {
            strides: strides.into(),
            ..self
        }
    }

    /// Sets the dilations.
    #[must_use]
    pub fn with_dilations(self, dilations: &[usize]) -> Self {
        Self {
            dilations: dilations.into(),
            ..self
        }
    }

    /// Sets the padding.
    #[must_use]
    pub fn with_padding(self, padding: &[[usize; 2]]) -> Self {
        Self {
            padding: padding.into(),
            ..self
        }
    }

    fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        let pads: Vec<_> = (0..2)
            .flat_map(|end| self.padding.iter().map(move |pads| pads[end]))
            .collect();
        vec![
            ("strides", sizes(&self.strides)),
            ("dilations", sizes(&self.dilations)),
            ("pads", sizes(&pads)),
        ]
    }

    /// The sizes of the result, but for its channels.
    fn slide(&self, operator: &str, input: &[Dim], kernel: &[Dim]) -> Result<Vec<Dim>> {
        let (rank, mut dims) = (kernel.len(), input.to_vec());
        let lens = [self.strides.len(), self.dilations.len(), self.padding.len()];
        if rank == 0 || input.len() != rank + 2 || lens.iter().any(|&len| len != 0 && len != rank) {
            return Err(refusal(
                operator,
                format_args!(
                    "a window of {rank} axes and {self:?} do not fit {} axes",
                    input.len()
                ),
            ));
        }
        for (at, dim) in dims[2..].iter_mut().enumerate() {
            let [stride, dilation] =
                [&self.strides, &self.dilations].map(|list| list.get(at).copied().unwrap_or(1));
            let [before, after] = self.padding.get(at).copied().unwrap_or_default();
            *dim = changed(dim, true, |size| {
                let Dim::Fixed(kernel) = kernel[at] else {
                    return None;
                };
                let reach = kernel.checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
                let travel = size.checked_add(before)?.checked_add(after)?.checked_sub(reach)?;
                Some(travel.checked_div(stride)? + 1)
            });
        }
        Ok(dims)
    }
}

fn sizes(list: &[usize]) -> Attribute {
    Attribute::Ints(list.iter().map(|&size| size as i64).collect())
}

impl ProgramBuilder {
    /// Correlates `[batch, channels, space..]` with weights `[filters, channels / groups, window..]`.
    pub fn convolution(&mut self, x: Var, weights: Var, window: &Window, groups: usize) -> Result<Var> {
        let own = self.dims_with("Conv", weights, 2)?;
        let (mut dims, mut attributes) = (
            window.slide("Conv", self.dims(x)?, &own[2..])?,
            window.attributes(),
        );
        dims[1] = own[0].clone();
        attributes.push(("group", Attribute::Int(groups as i64)));
        self.standard_one("Conv", &attributes, &[x, weights], &dims)
    }

    /// The greatest element of each window of this size. Padding takes no part.
    pub fn max_pool(&mut self, x: Var, size: &[usize], window: &Window) -> Result<Var> {
        self.pool("MaxPool", x, size, window)
    }

    /// The mean of each window of this size. Padding takes no part.
    pub fn average_pool(&mut self, x: Var, size: &[usize], window: &Window) -> Result<Var> {
        self.pool("AveragePool", x, size, window)
    }

    /// `softmax(Q Kᵀ / sqrt(width) + mask) V`, for operands of `[batch, heads, positions, width]`. Several heads of
    /// queries may share one of keys and values. A mask of `bool`s says what is seen. Causal attention lets query `i`
    /// see the keys up to `i`.
    pub fn attention(
        &mut self,
        [queries, keys, values]: [Var; 3],
        mask: Option<Var>,
        is_causal: bool,
    ) -> Result<Var> {
        let dtype = self.require("Attention", queries, DType::is_float)?;
        let ([batch, heads, positions, _], [_, _, _, width]) = (self.dims(queries)?, self.dims(values)?)
        else {
            return Err(refusal("Attention", "its operands must have four axes"));
        };
        let dims = [batch, heads, positions, width].map(Dim::clone);
        let inputs = [Some(queries), Some(keys), Some(values), mask];
        Ok(self.standard(
            "Attention",
            &[flag("is_causal", is_causal)],
            &inputs,
            &[(dtype, &dims)],
        )?[0])
    }

    /// A sum of products in Einstein's notation, such as `"ij,jk->ik"`. The result's letters are always written out, and
    /// there is no ellipsis.
    pub fn einsum(&mut self, equation: &str, operands: &[Var]) -> Result<Var> {
        let equation = equation.replace(' ', "");
        let misfit = |cause: &str| refusal("Einsum", format_args!("{equation:?} {cause}"));
        let (terms, result) = equation.split_once("->").ok_or_else(|| misfit("has no arrow"))?;
        let (terms, mut labelled): (Vec<_>, Vec<_>) = (terms.split(',').collect(), Vec::new());
        if terms.len() != operands.len() {
            return Err(misfit("does not have a term for each operand"));
        }
        for (term, &operand) in terms.iter().zip(operands) {
            if term.len() != self.dims(operand)?.len()
                || !term.chars().all(|label| label.is_ascii_alphabetic())
            {
                return Err(misfit("does not have a letter for each axis"));
            }
            labelled.extend(term.chars().zip(self.dims(operand)?));
        }
        // An axis of size 1 is broadcast.
        labelled.sort_by_key(|(_, dim)| **dim == Dim::Fixed(1));
        let dim_of = |label| {
            labelled
                .iter()
                .find(|(own, _)| *own == label)
                .map(|(_, dim)| (*dim).clone())
        };
        let dims: Option<Vec<_>> = result.chars().map(dim_of).collect();
        let dims = dims.ok_or_else(|| misfit("has a letter in its result alone"))?;
        self.standard_one(
            "Einsum",
            &[("equation", Attribute::Text(equation.clone()))],
            operands,
            &dims,
        )
    }

    /// Sums the products along pairs of axes, one of each operand. The other axes of `left` and then of `right` remain.
    pub fn tensordot(&mut self, left: Var, right: Var, axes: &[[usize; 2]]) -> Result<Var> {
        let mut letters = ('a'..='z').chain('A'..='Z');
        let mut label = |x| Ok(letters.by_ref().take(self.dims(x)?.len()).collect::<Vec<_>>());
        let (first, mut second): (Vec<char>, Vec<char>) = (label(left)?, label(right)?);
        for &[own, other] in axes {
            let (Some(&letter), Some(paired)) = (first.get(own), second.get_mut(other)) else {
                return Err(refusal(
                    "TensorDot",
                    format_args!("its operands have no axes {own} and {other}"),
                ));
            };
            *paired = letter;
        }
        let is_kept = |letter: &&char| first.contains(letter) != second.contains(letter);
        let result: String = first.iter().chain(&second).filter(is_kept).collect();
        self.einsum(
            &format!(
                "{},{}->{result}",
                String::from_iter(first),
                String::from_iter(second)
            ),
            &[left, right],
        )
    }

    /// The dot products along one axis of the shape that the operands broadcast to.
    pub fn vecdot(&mut self, left: Var, right: Var, axis: usize) -> Result<Var> {
        let products = self.mul(left, right)?;
        self.sum(products, &[axis], false)
    }

    /// The discrete Fourier transform along one axis, on the host. A last axis holds the real and the imaginary part,
    /// or the real part alone. That of the result holds both.
    pub fn fft(&mut self, x: Var, axis: usize) -> Result<Var> {
        self.fourier(x, axis, false)
    }

    /// The inverse of [`fft`](Self::fft).
    pub fn ifft(&mut self, x: Var, axis: usize) -> Result<Var> {
        self.fourier(x, axis, true)
    }

    fn pool(&mut self, operator: &str, x: Var, size: &[usize], window: &Window) -> Result<Var> {
        let kernel: Vec<_> = size.iter().copied().map(Dim::Fixed).collect();
        let (dims, mut attributes) = (
            window.slide(operator, self.dims(x)?, &kernel)?,
            window.attributes(),
        );
        attributes.push(("kernel_shape", sizes(size)));
        self.standard_one(operator, &attributes, &[x], &dims)
    }

    fn fourier(&mut self, x: Var, axis: usize, is_inverse: bool) -> Result<Var> {
        let dtype = self.require("DFT", x, DType::is_float)?;
        let mut dims = self.dims_with("DFT", x, axis.saturating_add(1))?;
        dims.pop();
        dims.push(2.into());
        let inputs = [Some(x), None, Some(self.integer(axis as i64))];
        Ok(self.standard("DFT", &[flag("inverse", is_inverse)], &inputs, &[(dtype, &dims)])?[0])
    }
}
