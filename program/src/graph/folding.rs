//! Constant folding, by the reference evaluator.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{GraphBuilder, Operand, Origin, Primitive};
use crate::ProgramError;
use crate::reference::{self, Input};
use crate::tensor::{DType, Tensor, TensorId, View, WeakTensor};

/// Below this many elements, folding again is cheaper than looking the result up.
const CACHED_FROM: usize = 64;
/// A result may always have this many elements. A larger one is folded only if an operand is as large.
const FREE_GROWTH: usize = 1 << 16;
/// The reference is slow, so matmuls with more multiplications than this are left to a provider.
const MOST_MULTIPLICATIONS: usize = 1 << 22;

pub(super) type FoldKey = (Primitive, DType, SmallVec<[(TensorId, View); 2]>);

/// What has been folded from a program's weights, so that every shape's plan shares one result, and with it the
/// packed and uploaded copies. A result lives only as long as a plan holds it.
#[derive(Clone, Debug, Default)]
pub struct FoldCache(Arc<Mutex<FxHashMap<FoldKey, WeakTensor>>>);

impl FoldCache {
    fn get(&self, key: &FoldKey) -> Option<Tensor> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(key)?
            .upgrade()
    }

    fn insert(&self, key: FoldKey, tensor: &Tensor) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.len() == entries.capacity() {
            entries.retain(|_, folded| folded.upgrade().is_some());
        }
        entries.insert(key, tensor.downgrade());
    }
}

impl GraphBuilder<'_> {
    /// The result of a primitive, if all its operands are constants and it is worth working out now.
    pub(super) fn fold(
        &mut self,
        primitive: &Primitive,
        operands: &[Operand],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Operand>, ProgramError> {
        let mut tensors: SmallVec<[&Tensor; 3]> = SmallVec::new();
        let mut any_varies = false;
        for operand in operands {
            let Origin::Constant { tensor, varies } = &self.value(operand.value).origin else {
                return Ok(None);
            };
            tensors.push(tensor);
            any_varies |= varies;
        }
        let len: usize = shape.iter().product();
        let held: usize = tensors.iter().map(|tensor| tensor.len()).sum();
        if !self.folds_constants || !is_worth_folding(primitive, operands, len, held) {
            return Ok(None);
        }
        let key = (held.max(len) >= CACHED_FROM).then(|| {
            let read = tensors
                .iter()
                .zip(operands)
                .map(|(tensor, operand)| (tensor.id(), operand.view.clone()));
            (primitive.clone(), dtype, read.collect())
        });
        if let Some(known) = key
            .as_ref()
            .and_then(|key| self.folded.get(key))
            .filter(|known| known.shape() == shape)
        {
            return Ok(Some(known.clone()));
        }
        // What came from the inputs' sizes is of no use to another shape's plan.
        let shared_key = key.as_ref().filter(|_| !any_varies);
        let tensor = match shared_key.and_then(|key| self.folds.get(key)) {
            Some(tensor) => tensor,
            None => {
                let inputs: SmallVec<[Input<'_>; 3]> = tensors
                    .iter()
                    .zip(operands)
                    .map(|(tensor, operand)| Input::new(tensor.bytes(), operand))
                    .collect();
                let tensor = Tensor::build(dtype, shape, |bytes| {
                    reference::evaluate(primitive, &inputs, dtype, shape, bytes)
                })?;
                if let Some(key) = shared_key {
                    self.folds.insert(key.clone(), &tensor);
                }
                tensor
            }
        };
        drop(tensors);
        let result = self.add_constant(tensor, any_varies);
        self.folded.extend(key.map(|key| (key, result.clone())));
        Ok(Some(result))
    }
}

fn is_worth_folding(primitive: &Primitive, operands: &[Operand], len: usize, held: usize) -> bool {
    let steps_per_result = match primitive {
        Primitive::MatMul => operands[0].shape()[operands[0].rank() - 1],
        Primitive::QuantizedMatMul(_) | Primitive::Attention(_) => return false,
        Primitive::Conv(_) => operands[1].shape()[1..].iter().product(),
        Primitive::Pool { window, .. } => window.size.iter().product(),
        _ => return len.max(operands[0].view.len()) <= held.max(FREE_GROWTH),
    };
    len.saturating_mul(steps_per_result) <= MOST_MULTIPLICATIONS
}
