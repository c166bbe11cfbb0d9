//! Constant operands that a set-up rearranges once, so that no call has to.

use placewise_program::region::{Access, Slot};
use placewise_program::tensor::{DType, Tensor, View};

use super::{Buffer, Builder, Outcome};
use crate::cuda::weights::PackedWeight;

impl Builder {
    /// A dense copy of an access to a constant. One that repeats its elements is not copied.
    pub(super) fn packed_weight(&mut self, access: &Access) -> Option<Access> {
        let tensor = self.constant(access)?;
        (access.view.distinct_len() == access.view.len())
            .then(|| self.pack(tensor, &access.view, access.dtype))
    }

    /// A dense copy of an access to a constant in a narrower type, if that holds each element exactly.
    pub(super) fn narrowed_weight(&mut self, access: &Access, dtype: DType) -> Option<Access> {
        let tensor = self.constant(access)?;
        let mut elements = access.view.offsets().map(|offset| tensor.get(offset));
        let is_exact = elements.all(|element| element.cast(dtype).cast(access.dtype) == element);
        is_exact.then(|| self.pack(tensor, &access.view, dtype))
    }

    /// As [`Builder::contiguous`], but a constant is copied only once.
    pub(super) fn contiguous_weight(&mut self, access: &Access) -> Outcome<Access> {
        if !access.view.is_contiguous()
            && let Some(packed) = self.packed_weight(access)
        {
            return Ok(packed);
        }
        self.contiguous(access)
    }

    fn constant(&self, access: &Access) -> Option<Tensor> {
        let Slot::Input(position) = access.slot else {
            return None;
        };
        match self.inputs[position as usize].buffer {
            Buffer::Input(input) => self.constants[input as usize].clone(),
            _ => None,
        }
    }

    fn pack(&mut self, tensor: Tensor, view: &View, dtype: DType) -> Access {
        self.inputs
            .push(Buffer::Packed(self.recipe.weights.len() as u32).into());
        self.recipe.weights.push(PackedWeight {
            tensor,
            view: view.clone(),
            dtype,
        });
        Access {
            slot: Slot::Input(self.inputs.len() as u32 - 1),
            dtype,
            view: View::dense(&view.shape),
        }
    }
}
