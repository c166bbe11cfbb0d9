//! NumPy's `.npy` format. Elements go straight between the file and the array, in one read or write.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use placewise::DType;
use serde::Deserialize;

use super::{Array, ArrayRef, byte_count};
use crate::failure::{Failure, Refuse, Result};
use crate::limits::MAX_NPY_HEADER_BYTES;
use crate::{files, text};

const MAGIC: &[u8] = b"\x93NUMPY";
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const TYPE_CODES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

#[derive(Deserialize)]
struct Header {
    descr: serde_json::Value,
    fortran_order: bool,
    shape: Vec<usize>,
}

pub fn load(path: &Path) -> Result<Array> {
    let mut file = File::open(path).or_refuse(path)?;
    let size = file
        .metadata()
        .ok()
        .filter(|metadata| metadata.is_file())
        .map(|metadata| metadata.len());
    read(&mut file, size).map_err(|failure| {
        files::mistaken(path, "a .npy array")
            .unwrap_or(failure)
            .in_file(path)
    })
}

/// Reads one array to the end of `reader`, whose `size` is given if it is known.
pub fn read(reader: &mut dyn Read, size: Option<u64>) -> Result<Array> {
    let header = read_header(reader)?;
    let (dtype, swapped) = element_type(&header.descr)?;
    let needed = byte_count(dtype, &header.shape)? as u64;
    let mismatch = |cause: &str| {
        let (described, needed) = (text::array_type(dtype, &header.shape), text::bytes(needed));
        Failure::refused(format!(
            "{cause}: its header states {described}, which takes {needed}"
        ))
    };
    if size.is_some_and(|size| size < needed) {
        return Err(mismatch("it is cut short"));
    }
    let mut array = Array::zeros(dtype, &header.shape)?;
    reader
        .read_exact(array.bytes_mut())
        .map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => mismatch("it is cut short"),
            _ => Failure::refused(error),
        })?;
    // Reading to the end is also what makes an archive test its checksum.
    if reader.read(&mut [0]).map_err(Failure::refused)? != 0 {
        return Err(mismatch("more data follows the array"));
    }
    if swapped {
        array
            .bytes_mut()
            .chunks_exact_mut(dtype.size())
            .for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        array
            .bytes_mut()
            .iter_mut()
            .for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if header.fortran_order {
        array.read_as_column_major()
    } else {
        Ok(array)
    }
}

fn read_header(reader: &mut dyn Read) -> Result<Header> {
    let mut fill = |buffer: &mut [u8]| {
        reader.read_exact(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Failure::refused("it is cut short in its header"),
            _ => Failure::refused(error),
        })
    };
    let (mut start, mut length) = ([0; 8], [0; 4]);
    fill(&mut start)?;
    match start.strip_prefix(MAGIC) {
        Some([1, _]) => fill(&mut length[..2])?,
        Some([2 | 3, _]) => fill(&mut length)?,
        Some([major, minor]) => {
            return Err(Failure::refused(format!(
                "it has .npy version {major}.{minor}, and this release reads 1 to 3"
            )));
        }
        _ => {
            return Err(Failure::refused(
                "it is not a .npy array: write one with numpy.save",
            ));
        }
    }
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_NPY_HEADER_BYTES {
        return Err(Failure::refused(format!(
            "its header has {length} bytes, and the limit is {MAX_NPY_HEADER_BYTES}"
        )));
    }
    let mut literal = vec![0; length];
    fill(&mut literal)?;
    parse_header(&String::from_utf8_lossy(&literal))
}

/// The header is a Python literal, which differs from JSON only in spelling.
fn parse_header(literal: &str) -> Result<Header> {
    const SPELLINGS: [(&str, &str); 9] = [
        (" ", ""),
        ("'", "\""),
        ("(", "["),
        (")", "]"),
        ("L", ""),
        (",]", "]"),
        (",}", "}"),
        ("True", "true"),
        ("False", "false"),
    ];
    let json = SPELLINGS.iter().fold(literal.to_owned(), |text, (python, json)| {
        text.replace(python, json)
    });
    serde_json::from_str(&json).map_err(|_| {
        Failure::refused(format!(
            "its header is damaged: {}",
            text::clipped(literal.trim(), 100)
        ))
    })
}

/// The element type, and whether its bytes are in the other order than this machine's.
fn element_type(descr: &serde_json::Value) -> Result<(DType, bool)> {
    let descr = descr.as_str().unwrap_or("V");
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    if let Some(&(_, dtype)) = TYPE_CODES.iter().find(|(known, _)| *known == code) {
        return Ok((
            dtype,
            descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE_ORDER),
        ));
    }
    // NumPy has no bfloat16, and saves that of `ml_dtypes` as two bytes of no type.
    if code == "V2" {
        return Ok((DType::BF16, false));
    }
    let held = match code.chars().next() {
        Some('O') => "pickled Python objects",
        Some('U' | 'S') => "strings",
        Some('c') => "complex numbers",
        Some('V') => "records, or a type that NumPy lacks",
        Some('M' | 'm') => "dates or durations",
        _ => &format!("elements of type {}", text::quoted(descr)),
    };
    Err(Failure::refused(format!(
        "it holds {held}; an input must hold bools, integers or floats of 16 to 64 bits"
    )))
}

/// `bf16` is written as `f32`, which holds it exactly and which NumPy can read.
pub fn write(writer: &mut dyn Write, array: ArrayRef<'_>) -> io::Result<()> {
    const ALIGNMENT: usize = 64;
    if array.dtype == DType::BF16 {
        let widen = |bits: &[u8; 2]| (u32::from(u16::from_ne_bytes(*bits)) << 16).to_ne_bytes();
        let bytes: Vec<u8> = array.bytes.as_chunks().0.iter().flat_map(widen).collect();
        return write(
            writer,
            ArrayRef {
                dtype: DType::F32,
                bytes: &bytes,
                ..array
            },
        );
    }
    let (code, _) = TYPE_CODES
        .iter()
        .find(|(_, dtype)| *dtype == array.dtype)
        .ok_or_else(|| io::Error::other(format!("NumPy has no type for {}", array.dtype)))?;
    let shape: String = array.shape.iter().map(|size| format!("{size},")).collect();
    let literal =
        format!("{{'descr': '{NATIVE_ORDER}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let preamble = MAGIC.len() + 4;
    let length = (preamble + literal.len() + 1).next_multiple_of(ALIGNMENT) - preamble;
    let padded = format!("{literal:width$}\n", width = length - 1);
    writer.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat())?;
    writer.write_all(array.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [
            MAGIC,
            &[1, 0],
            &(header.len() as u16).to_le_bytes(),
            header.as_bytes(),
            data,
        ]
        .concat()
    }

    #[test]
    fn every_type_and_rank_comes_back_as_written() {
        for (_, dtype) in TYPE_CODES {
            for shape in [&[][..], &[0], &[5], &[2, 0, 3], &[2, 3, 4]] {
                let (array, mut bytes) = (Array::random(dtype, shape, 1).unwrap(), Vec::new());
                write(&mut bytes, array.view()).unwrap();
                assert_eq!((bytes.len() - array.view().bytes.len()) % 64, 0);
                assert_eq!(read(&mut &bytes[..], None).unwrap(), array);
            }
        }
    }

    #[test]
    fn a_big_endian_fortran_array_from_python_2_reads_as_its_values() {
        let bytes = file(
            "{'shape': (2L, 3L), 'fortran_order': True, 'descr': '>u2'}\n",
            &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0],
        );
        let array = read(&mut &bytes[..], None).unwrap();
        assert_eq!(
            bytemuck::cast_slice::<u8, u16>(array.view().bytes),
            [1, 2, 3, 4, 5, 256]
        );
    }

    #[test]
    fn bf16_is_read_as_ml_dtypes_saves_it_and_written_as_f32() {
        let bits = [0x3fc0u16, 0xc2f7];
        let bytes = file(
            "{'descr': '<V2', 'fortran_order': False, 'shape': (2,), }",
            bytemuck::cast_slice(&bits),
        );
        let (array, mut written) = (read(&mut &bytes[..], None).unwrap(), Vec::new());
        assert_eq!(array.view().dtype, DType::BF16);
        write(&mut written, array.view()).unwrap();
        let wide = read(&mut &written[..], None).unwrap();
        assert_eq!(bytemuck::cast_slice::<u8, f32>(wide.view().bytes), [1.5, -123.5]);
        assert_eq!(wide.converted(DType::BF16).unwrap(), array);
    }

    #[test]
    fn bad_files_are_refused_with_their_cause() {
        let cases = [
            ("'<f4'", "(3,)", "it is cut short: its header states f32[3]"),
            ("'<f4'", "(1,)", "more data follows"),
            ("'<f4'", "(4294967296, 4294967296)", "too large to address"),
            ("'<f4'", "(1000000000, 1000000)", "takes 4.00 PB"),
            ("'<f4'", "(-1,)", "its header is damaged"),
            ("'|O'", "(1,)", "pickled Python objects"),
            ("[('a', '<f4')]", "(2,)", "records"),
        ];
        for (descr, shape, cause) in cases {
            let bytes = file(
                &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"),
                &[0; 8],
            );
            let message = read(&mut &bytes[..], None).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
