//! Tensors written as text: `f32[2,2] 1 2 3 4`, or `f32[2,2] 1..4`.

use placewise_program::ProgramError;
use placewise_program::tensor::DType::{self, *};
use placewise_program::tensor::{Scalar, Tensor};

/// Each type, with the number that ONNX gives it.
pub const TYPES: [(DType, i32); 13] = [
    (F32, 1),
    (U8, 2),
    (I8, 3),
    (U16, 4),
    (I16, 5),
    (I32, 6),
    (I64, 7),
    (Bool, 9),
    (F16, 10),
    (F64, 11),
    (U32, 12),
    (U64, 13),
    (BF16, 16),
];

pub fn tensor(text: &str) -> Tensor {
    let (name, rest) = text
        .trim()
        .split_once('[')
        .expect("a tensor starts with its type and shape");
    let (sizes, elements) = rest.split_once(']').expect("a shape ends with `]`");
    let (dtype, _) = *TYPES
        .iter()
        .find(|(dtype, _)| dtype.name() == name)
        .expect("the type exists");
    let shape: Vec<usize> = sizes
        .split_terminator(',')
        .map(|size| size.parse().unwrap())
        .collect();
    let words: Vec<String> = match elements.trim().split_once("..") {
        Some((first, last)) => {
            let range = first.parse::<i64>().unwrap()..=last.parse().unwrap();
            range.map(|number| number.to_string()).collect()
        }
        None => elements.split_whitespace().map(String::from).collect(),
    };
    assert_eq!(
        words.len(),
        shape.iter().product::<usize>(),
        "the elements of `{text}`"
    );
    let fill = |bytes: &mut [u8]| {
        for (position, word) in words.iter().enumerate() {
            let element = if dtype.is_float() {
                Scalar::from_f64(dtype, word.parse().unwrap())
            } else {
                Scalar::from_i128(dtype, word.parse().unwrap())
            };
            element.write(bytes, position);
        }
        Ok::<_, ProgramError>(())
    };
    Tensor::build(dtype, &shape, fill).unwrap()
}

pub fn text(tensor: &Tensor) -> String {
    let elements: Vec<_> = tensor
        .scalars()
        .map(|element| element.to_f64().to_string())
        .collect();
    format!("{}{:?} {}", tensor.dtype(), tensor.shape(), elements.join(" "))
}

/// Whether two tensors have the same type, shape and elements, but for the rounding of floats.
pub fn agree(actual: &Tensor, expected: &Tensor) -> bool {
    if (actual.dtype(), actual.shape()) != (expected.dtype(), expected.shape()) {
        return false;
    }
    if !expected.dtype().is_float() {
        return actual.bytes() == expected.bytes();
    }
    let tolerance = if expected.dtype() == F64 { 1e-12 } else { 1e-5 };
    let finite = expected
        .scalars()
        .map(|element| element.to_f64().abs())
        .filter(|size| size.is_finite());
    // What is left where terms cancel is judged against the largest element, or against 1 if that is less.
    let least_scale = 0.05 * finite.fold(0.0, f64::max).min(1.0);
    actual
        .scalars()
        .zip(expected.scalars())
        .all(|(actual, expected)| {
            let (actual, expected) = (actual.to_f64(), expected.to_f64());
            if expected.is_finite() {
                (actual - expected).abs() <= tolerance * expected.abs().max(least_scale)
            } else {
                actual == expected || (actual.is_nan() && expected.is_nan())
            }
        })
}

#[track_caller]
pub fn assert_is(actual: &Tensor, expected: &str) {
    assert!(
        agree(actual, &tensor(expected)),
        "got {}, not {expected}",
        text(actual)
    );
}
