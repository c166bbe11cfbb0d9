//! Reads and decodes a model's file, and says what it is instead when it is no model.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;

use super::LoadError;
use super::limits::{MOST_FILE_BYTES, MOST_NODES, NEWEST_IR_VERSION};
use super::schema::{Model, ModelOutline};
use super::weights::{Skim, Weights};

pub(super) fn read(path: &Path) -> Result<(Model, Weights), LoadError> {
    let failed = |cause| LoadError::Io {
        path: path.into(),
        cause,
    };
    let metadata = std::fs::metadata(path).map_err(failed)?;
    let len = metadata.len();
    if len > MOST_FILE_BYTES {
        return Err(LoadError::Limit(format!(
            "the file has {len} bytes, and an ONNX file holds at most {MOST_FILE_BYTES}; save the weights as external data"
        )));
    }
    if metadata.is_file()
        && let Ok((skim, rest)) = Skim::read(File::open(path).map_err(failed)?, len)
    {
        let mut model = decode(rest)?;
        let weights = skim.complete(&mut model).map_err(failed)?;
        return Ok((model, weights));
    }
    // A pipe cannot be skimmed, and damage is told from the whole file.
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(failed)?;
    Ok((decode(bytes)?, Weights::default()))
}

pub(super) fn decode(bytes: Vec<u8>) -> Result<Model, LoadError> {
    let bytes = Bytes::from(bytes);
    let outline = ModelOutline::decode(bytes.clone())
        .ok()
        .and_then(|outline| outline.graph);
    if let Some(count) = outline.map(|graph| graph.nodes.len().max(graph.initializers.len()))
        && count > MOST_NODES
    {
        return Err(LoadError::Limit(format!(
            "the model has {count} nodes, and the limit is {MOST_NODES}"
        )));
    }
    let model = match Model::decode(bytes.clone()) {
        Ok(model) if model.graph.is_some() => model,
        decoded => return Err(diagnose(&bytes, decoded.err())),
    };
    if model.ir_version > NEWEST_IR_VERSION {
        return Err(LoadError::Limit(format!(
            "the model is in version {} of the ONNX format, and this placewise reads up to {NEWEST_IR_VERSION}; \
             update placewise, or export for an older version",
            model.ir_version
        )));
    }
    Ok(model)
}

fn diagnose(bytes: &[u8], fault: Option<prost::DecodeError>) -> LoadError {
    const FIRST_FIELD: u8 = 0x08;
    let kind = match bytes {
        [] => "the file is empty",
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "the file is a Git LFS pointer; fetch the model with `git lfs pull`"
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "the file is in the safetensors format, which holds weights and no operators; export the model to ONNX"
        }
        [b'P', b'K', 3, 4, ..] => "the file is a zip archive, as .npz files and PyTorch checkpoints are",
        [b'<', rest @ ..] if rest.trim_ascii_start().starts_with(b"ir_version") => {
            "the file is in ONNX's text format; read it with onnx.parser.parse_model, and save it with onnx.save"
        }
        [b'<', ..] => "the file is a web page, perhaps saved in place of a download",
        [FIRST_FIELD, ..] => {
            let len = bytes.len();
            return LoadError::Invalid(match fault.map(|fault| fault.to_string()) {
                Some(fault) if !fault.contains("buffer underflow") => fault,
                _ => format!("the file is truncated: it ends after {len} bytes, in the middle of the model"),
            });
        }
        _ => "the file does not hold an ONNX protobuf message",
    };
    LoadError::NotOnnx(kind.into())
}
