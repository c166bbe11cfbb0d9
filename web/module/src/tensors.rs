//! Tensors to and from JavaScript's bytes.

use js_sys::{Array, Uint8Array};
use placewise::{DType, ErrorKind, Tensor};
use wasm_bindgen::prelude::*;

use crate::failure::{Failure, Result};

const DTYPES: [DType; 13] = {
    use DType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
};

#[wasm_bindgen]
extern "C" {
    /// The package has checked that the bytes are those of the type and the shape.
    pub type NamedTensor;
    #[wasm_bindgen(method, getter)]
    pub fn name(this: &NamedTensor) -> String;
    #[wasm_bindgen(method, getter)]
    fn dtype(this: &NamedTensor) -> String;
    #[wasm_bindgen(method, getter)]
    fn shape(this: &NamedTensor) -> Vec<usize>;
    #[wasm_bindgen(method, getter)]
    fn bytes(this: &NamedTensor) -> Uint8Array;
}

impl NamedTensor {
    pub fn to_tensor(&self) -> Result<Tensor> {
        let name = self.dtype();
        let dtype = DTYPES.into_iter().find(|dtype| dtype.name() == name);
        let dtype =
            dtype.ok_or_else(|| Failure::new(ErrorKind::Input, format!("there is no type {name:?}")))?;
        if dtype == DType::Bool {
            // The view refuses a byte that is neither 0 nor 1.
            return Ok(
                placewise::TensorView::from_bytes(dtype, &self.bytes().to_vec(), &self.shape())?
                    .to_tensor()?,
            );
        }
        let mut tensor = Tensor::zeros(dtype, &self.shape())?;
        self.bytes().copy_to(tensor.as_mut_bytes()?);
        Ok(tensor)
    }
}

/// `[name, dtype, shape, bytes]`.
pub fn to_js(name: &str, tensor: &Tensor) -> Result<JsValue> {
    let shape: Array = tensor.shape().iter().copied().map(JsValue::from).collect();
    let bytes = Uint8Array::from(tensor.as_bytes()?);
    Ok(Array::of4(&name.into(), &tensor.dtype().name().into(), &shape, &bytes).into())
}
