//! Turns a stored tensor into an aligned one, with a single copy.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::bytes::Bytes;

use super::Folder;
use super::error::Refusal;
use super::limits::MOST_FILE_BYTES;
use super::types::{check_rank, dtype_of};
use super::{LoadError, schema};
use crate::lower::to_sizes;
use crate::tensor::{DType, Scalar, Shape, Tensor, element_count};

/// A smaller weight is not worth a mapping, of which a process may have only so many.
const LEAST_MAPPED_BYTES: u64 = 1 << 16;

struct Mapped(Box<dyn AsRef<[u8]> + Send>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// `folder` is the model's, which external data must be in.
pub(super) fn load(stored: &schema::Tensor, folder: Option<Folder<'_>>) -> Result<Tensor, Refusal> {
    if stored.is_external {
        let (dtype, shape) = layout(stored)?;
        let (mut file, available) = open_external(stored, folder)?;
        let len = available.min(byte_count(dtype, &shape));
        check_held(dtype, &shape, len)?;
        if let Some(map) = folder.and_then(|folder| folder.map)
            && len >= LEAST_MAPPED_BYTES
            && dtype != DType::Bool
        {
            let mapped = file
                .stream_position()
                .and_then(|offset| map(&file, offset, len as usize));
            let mapped = Bytes::from_owner(Mapped(mapped.map_err(Refusal::invalid)?));
            if let Some(tensor) = Tensor::from_mapped(dtype, &shape, mapped) {
                return Ok(tensor);
            }
        }
        return read(stored, &mut file, len);
    }
    if !stored.raw.is_empty() {
        return read(stored, &mut &stored.raw[..], stored.raw.len() as u64);
    }
    let (dtype, shape) = layout(stored)?;
    let count = listed_len(stored, dtype);
    check_held(dtype, &shape, (count * dtype.size()) as u64)?;
    Tensor::build(dtype, &shape, |bytes| {
        (0..count).for_each(|at| listed(stored, dtype, at).write(bytes, at));
        Ok(())
    })
}

/// The tensor whose elements are the next `len` bytes of `source`.
pub(super) fn read(stored: &schema::Tensor, source: &mut dyn Read, len: u64) -> Result<Tensor, Refusal> {
    let (dtype, shape) = layout(stored)?;
    check_held(dtype, &shape, len)?;
    Tensor::build(dtype, &shape, |bytes| {
        source.read_exact(bytes).map_err(Refusal::invalid)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    })
}

fn layout(stored: &schema::Tensor) -> Result<(DType, Shape), Refusal> {
    check_rank(stored.dims.len())?;
    let shape = to_sizes(&stored.dims)?;
    element_count(&shape)
        .ok_or_else(|| Refusal::invalid(format!("its shape {shape:?} is too large to address")))?;
    Ok((dtype_of(stored.element_type.into())?, shape))
}

fn byte_count(dtype: DType, shape: &[usize]) -> u64 {
    (shape.iter().product::<usize>() * dtype.size()) as u64
}

fn check_held(dtype: DType, shape: &[usize], held: u64) -> Result<(), Refusal> {
    let needed = byte_count(dtype, shape);
    if held != needed {
        return Err(Refusal::invalid(format!(
            "{dtype} {shape:?} takes {needed} bytes, and it holds {held}"
        )));
    }
    Ok(())
}

fn listed_len(stored: &schema::Tensor, dtype: DType) -> usize {
    match dtype {
        DType::F32 => stored.floats.len(),
        DType::F64 => stored.doubles.len(),
        DType::I64 => stored.ints.len(),
        DType::U32 | DType::U64 => stored.unsigned_ints.len(),
        _ => stored.narrow_ints.len(),
    }
}

fn listed(stored: &schema::Tensor, dtype: DType, at: usize) -> Scalar {
    match dtype {
        DType::F32 => Scalar::of(stored.floats[at]),
        DType::F64 => Scalar::of(stored.doubles[at]),
        DType::I64 => Scalar::of(stored.ints[at]),
        DType::U32 | DType::U64 => Scalar::of(stored.unsigned_ints[at]).cast(dtype),
        DType::F16 => Scalar::of(half::f16::from_bits(stored.narrow_ints[at] as u16)),
        DType::BF16 => Scalar::of(half::bf16::from_bits(stored.narrow_ints[at] as u16)),
        _ => Scalar::of(stored.narrow_ints[at]).cast(dtype),
    }
}

/// The tensor's file, at its first byte, and how many bytes it may take from there.
fn open_external(stored: &schema::Tensor, folder: Option<Folder<'_>>) -> Result<(File, u64), Refusal> {
    let entry = |key: &str| {
        stored
            .external
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| String::from_utf8_lossy(&entry.value))
    };
    let number = |key: &str| {
        let parse = |text: &str| {
            text.parse::<u64>()
                .map_err(|_| Refusal::invalid(format!("its {key} is `{text}`")))
        };
        entry(key).as_deref().map(parse).transpose()
    };
    let location = entry("location").ok_or_else(|| Refusal::invalid("its external data has no location"))?;
    let Some(folder) = folder else {
        let cause = format!(
            "its elements are in `{location}`, so the model must be loaded from a path, not from bytes"
        );
        return Err(Refusal::invalid(cause));
    };
    let beside_target = Some(folder.target.join(&*location)).filter(|path| path.exists());
    let beside_model = folder.path.join(&*location);
    let path = beside_target
        .filter(|_| !beside_model.exists())
        .unwrap_or(beside_model);
    let failed = |cause| {
        Refusal::Load(LoadError::Io {
            path: path.clone(),
            cause,
        })
    };
    let goes_down = Path::new(&*location)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !goes_down || !is_inside(&path, folder).map_err(failed)? {
        return Err(Refusal::invalid(format!(
            "its external data `{location}` is not a file inside the model's folder"
        )));
    }
    let (mut file, offset) = (File::open(&path).map_err(failed)?, number("offset")?.unwrap_or(0));
    let left = file.metadata().map_err(failed)?.len().saturating_sub(offset);
    file.seek(SeekFrom::Start(offset)).map_err(failed)?;
    Ok((file, number("length")?.map_or(left, |length| length.min(left))))
}

/// Links are followed, so that one cannot lead out of the folders.
fn is_inside(path: &Path, folder: Folder<'_>) -> std::io::Result<bool> {
    let path = path.canonicalize()?;
    Ok(
        (path.starts_with(folder.path.canonicalize()?) || path.starts_with(folder.target.canonicalize()?))
            && path.is_file(),
    )
}

/// Moves a tensor's external data into it, whatever its type. `room` is how many more bytes its model can hold.
pub(super) fn embed(
    stored: &mut schema::Tensor,
    folder: Option<Folder<'_>>,
    room: &mut u64,
) -> Result<(), Refusal> {
    if !stored.is_external {
        return Ok(());
    }
    let (mut file, len) = open_external(stored, folder)?;
    *room = room.checked_sub(len).ok_or_else(|| {
        Refusal::Load(LoadError::Limit(format!(
            "weight `{}` is left to ONNX Runtime, which is given at most {MOST_FILE_BYTES} bytes of weights in one piece",
            stored.name
        )))
    })?;
    let mut bytes = vec![0; len as usize];
    file.read_exact(&mut bytes).map_err(Refusal::invalid)?;
    stored.raw = bytes.into();
    stored.external.clear();
    stored.is_external = false;
    Ok(())
}
