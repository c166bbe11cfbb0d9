//! Attention as one primitive.

use smallvec::smallvec;

use super::{GraphBuilder, Operand, Primitive, Softmax};
use crate::ProgramError;
use crate::tensor::{DType, Tensor, View};

/// What [`Primitive::Attention`] reads. Keys, values and the bias broadcast to the queries' first three axes.
#[derive(Clone, Debug)]
pub struct AttentionOperands {
    pub queries: Operand,
    pub keys: Operand,
    pub values: Operand,
    pub bias: Option<Operand>,
    pub length: Option<Operand>,
}

impl GraphBuilder<'_> {
    /// See [`Primitive::Attention`].
    pub fn attention(
        &mut self,
        operands: &AttentionOperands,
        softmax: Softmax,
    ) -> Result<Operand, ProgramError> {
        let AttentionOperands {
            queries,
            keys,
            values,
            bias,
            length,
        } = operands;
        let misfit = || {
            let [q, k, v] = [queries, keys, values].map(|x| format!("{} {:?}", x.dtype, x.shape()));
            ProgramError::invalid(format!(
                "attention does not take queries {q}, keys {k} and values {v}"
            ))
        };
        let (&[batch, heads, group, m, k], &[_, _, _, n, d]) = (queries.shape(), values.shape()) else {
            return Err(misfit());
        };
        let dtype = queries.dtype;
        let fits = (dtype == DType::F32 || dtype.is_half())
            && [keys.dtype, values.dtype] == [dtype; 2]
            && bias
                .as_ref()
                .is_none_or(|bias| bias.dtype == DType::F32 || bias.dtype.is_half())
            && length
                .as_ref()
                .is_none_or(|length| length.dtype == DType::I64 && length.rank() == 0)
            && ![m, n, k].contains(&0);
        if !fits {
            return Err(misfit());
        }
        let shape = |rows, columns| [batch, heads, group, rows, columns];
        let mut read = smallvec![
            queries.clone(),
            self.broadcast(keys, &shape(n, k))?,
            self.broadcast(values, &shape(n, d))?
        ];
        if let Some(bias) = bias {
            read.push(self.broadcast(bias, &shape(m, n))?);
        }
        if let Some(offset) = softmax.causal {
            // The mask is the same along each diagonal, so one element for each diagonal holds it.
            let diagonals: Vec<bool> = (0..m + n - 1).map(|at| at < m.saturating_add(offset)).collect();
            let mask = self.varying_constant(Tensor::from_slice(&[diagonals.len()], &diagonals));
            let mask = mask.with_view(View::from_axes(m - 1, [(m, -1), (n, 1)]));
            read.push(self.broadcast(&mask, &shape(m, n))?);
        }
        read.extend(length.clone());
        for operand in [queries, keys, values].into_iter().chain(bias) {
            self.keep_rounded(operand);
        }
        self.add(Primitive::Attention(softmax), read, dtype, &shape(m, d))
    }
}
