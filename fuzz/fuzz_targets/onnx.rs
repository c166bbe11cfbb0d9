//! A model is imported, lowered for small inputs and divided into regions.

#![no_main]

use std::sync::Arc;

use placewise_program::fuse;
use placewise_program::onnx::ImportOptions;
use placewise_program::source::{Cursor, Dim, InputLayout, Program, ValueInfo};
use placewise_program::tensor::{DType, Tensor};

const MOST_INPUT_ELEMENTS: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(program) = Program::from_onnx_bytes(bytes, &ImportOptions::default()) else {
        return;
    };
    let Some(inputs) = program
        .inputs()
        .iter()
        .map(small_input)
        .collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let layouts: Vec<_> = inputs
        .iter()
        .map(|input| InputLayout::dense(input.dtype(), input.shape()))
        .collect();
    let mut read = |position: usize| Ok::<_, Box<dyn std::error::Error>>(inputs[position].clone());
    if let Ok(stage) = program.lower(&Cursor::default(), &layouts, &mut read) {
        fuse::partition(Arc::new(stage.graph));
    }
});

/// Zeros, or ones where they may be read as sizes.
fn small_input(input: &ValueInfo) -> Option<Tensor> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
    let shape: Vec<usize> = input.dims.iter().flatten().map(size).collect();
    shape
        .iter()
        .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))
        .filter(|&count| count <= MOST_INPUT_ELEMENTS)?;
    match input.dtype? {
        DType::I64 => Some(Tensor::from_slice(&shape, &vec![1i64; shape.iter().product()])),
        dtype => Tensor::build::<placewise_program::ProgramError>(dtype, &shape, |_| Ok(())).ok(),
    }
}
