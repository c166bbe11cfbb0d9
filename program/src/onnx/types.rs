//! ONNX's element types and value types.

use super::error::Refusal;
use super::schema::{self, Message};
use crate::source::{Dim, ValueInfo};
use crate::tensor::{DType, MAX_RANK};

const CODES: [(i64, DType); 13] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
];

pub(super) fn dtype_of(code: i64) -> Result<DType, Refusal> {
    const FROM_14: [&str; 13] = [
        "complex64",
        "complex128",
        "bfloat16",
        "float8e4m3fn",
        "float8e4m3fnuz",
        "float8e5m2",
        "float8e5m2fnuz",
        "uint4",
        "int4",
        "float4e2m1",
        "float8e8m0",
        "uint2",
        "int2",
    ];
    let known = CODES.iter().find(|(known, _)| *known == code);
    known.map(|&(_, dtype)| dtype).ok_or_else(|| match code {
        0 => Refusal::invalid("its element type is not given"),
        8 => Refusal::Type("string".into()),
        14..=26 => Refusal::Type(FROM_14[code as usize - 14].into()),
        _ => Refusal::Type(format!("number {code}")),
    })
}

pub(super) fn code_of(dtype: DType) -> i32 {
    CODES
        .iter()
        .find(|(_, known)| *known == dtype)
        .map_or(0, |&(code, _)| code as i32)
}

pub(super) fn value_info(info: &schema::ValueInfo) -> Result<ValueInfo, Refusal> {
    let mut result = ValueInfo {
        name: info.name.as_str().into(),
        dtype: None,
        dims: None,
    };
    let Some(declared) = &info.value_type else {
        return Ok(result);
    };
    let held = declared
        .optional
        .as_deref()
        .and_then(|bytes| schema::OptionalType::decode(bytes).ok()?.element);
    let declared = held.as_ref().unwrap_or(declared);
    let others = [
        (&declared.sequence, "sequence"),
        (&declared.map, "map"),
        (&declared.sparse_tensor, "sparse tensor"),
        (&declared.optional, "optional"),
    ];
    if let Some((_, kind)) = others.iter().find(|(field, _)| field.is_some()) {
        return Err(Refusal::Type((*kind).into()));
    }
    let Some(tensor) = &declared.tensor else {
        return Ok(result);
    };
    result.dtype = (tensor.element_type != 0)
        .then(|| dtype_of(tensor.element_type.into()))
        .transpose()?;
    if let Some(shape) = &tensor.shape {
        check_rank(shape.dims.len())?;
        result.dims = Some(shape.dims.iter().map(dim).collect());
    }
    Ok(result)
}

/// Whether a value may be absent. It is otherwise an ordinary tensor.
pub(super) fn is_optional(info: &schema::ValueInfo) -> bool {
    info.value_type
        .as_ref()
        .is_some_and(|declared| declared.optional.is_some())
}

pub(super) fn check_rank(rank: usize) -> Result<(), Refusal> {
    if rank > MAX_RANK {
        return Err(Refusal::invalid(format!(
            "it has {rank} axes, and the limit is {MAX_RANK}"
        )));
    }
    Ok(())
}

/// Exporters also write an unknown size as -1, or as a symbol that says nothing.
fn dim(dimension: &schema::Dimension) -> Dim {
    match (dimension.size.map(usize::try_from), dimension.symbol.as_deref()) {
        (Some(Ok(size)), _) => Dim::Fixed(size),
        (_, None | Some("" | "?" | "None" | "-1")) => Dim::Unknown,
        (_, Some(symbol)) => symbol.into(),
    }
}
