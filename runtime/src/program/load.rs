//! Reads ONNX models, keeping the operators that placewise lacks where an engine can run them.

use std::fs::File;
use std::path::Path;

use placewise_program::onnx::{ImportOptions, LoadError, MapFile};
use placewise_program::source;

use super::Program;
use crate::devices::Devices;
use crate::error::{Error, ErrorKind, Result};

type Import<'a> = &'a dyn Fn(&ImportOptions) -> Result<source::Program, LoadError>;

/// With `devices`, operators that placewise lacks are left to one of them that knows ONNX.
pub(crate) fn from_path(devices: Option<&Devices>, path: &Path) -> Result<Program> {
    from_path_with(devices, path, None)
}

/// # Safety
///
/// The model's external data files do not change while their weights are in use.
pub(crate) unsafe fn from_path_mapped(devices: &Devices, path: &Path) -> Result<Program> {
    let map: MapFile = |file: &File, offset, len| {
        // SAFETY: the caller's promise.
        let mapped = unsafe { memmap2::MmapOptions::new().offset(offset).len(len).map(file) }?;
        Ok(Box::new(mapped))
    };
    from_path_with(Some(devices), path, Some(map))
}

fn from_path_with(devices: Option<&Devices>, path: &Path, map: Option<MapFile>) -> Result<Program> {
    load(devices, Some(path), &|options| {
        source::Program::from_onnx_path(path, &ImportOptions { map, ..*options })
    })
}

pub(crate) fn from_slice(devices: &Devices, bytes: &[u8]) -> Result<Program> {
    load(Some(devices), None, &|options| {
        source::Program::from_onnx_bytes(bytes, options)
    })
}

pub(super) fn from_bytes(bytes: Vec<u8>) -> Result<Program> {
    let loaded = source::Program::from_onnx_bytes(bytes, &ImportOptions::default());
    loaded
        .map(Program::plain)
        .map_err(|error| refusal(None, &error, &how_to_use_ort()))
}

/// ONNX Runtime is loaded only for a model that needs it.
fn load(devices: Option<&Devices>, path: Option<&Path>, import: Import<'_>) -> Result<Program> {
    let error = match import(&ImportOptions::default()) {
        Ok(program) => return Ok(Program::plain(program)),
        Err(error) => error,
    };
    let mut first_fault = None;
    if let (Some(devices), LoadError::Unsupported { obstacle: None, .. }) = (devices, &error) {
        for device in devices.for_foreign_operators() {
            if let Err(fault) = devices.start(device.id) {
                first_fault.get_or_insert(fault);
                continue;
            }
            let loaded = import(&ImportOptions {
                keep_foreign: true,
                map: None,
            });
            return loaded
                .map(Program::plain)
                .map_err(|error| refusal(path, &error, ""));
        }
    }
    let advice = match first_fault {
        Some(fault) => format!("ONNX Runtime could run these, but {fault}"),
        None => how_to_use_ort(),
    };
    Err(refusal(path, &error, &advice))
}

fn how_to_use_ort() -> String {
    let build = if cfg!(feature = "ort") {
        ""
    } else {
        "build with the cargo feature `ort`, "
    };
    format!(
        "ONNX Runtime can run these in their place: {build}name its library (--ort-library, or \
         `EngineBuilder::ort_library` with `Engine::load`), and allow the device `ort`"
    )
}

fn refusal(path: Option<&Path>, error: &LoadError, advice: &str) -> Error {
    let path = path.filter(|_| !matches!(error, LoadError::Io { .. }));
    let place = path
        .map(|path| format!("{}: ", path.display()))
        .unwrap_or_default();
    match error {
        LoadError::Unsupported {
            obstacle: Some(obstacle),
            ..
        } => Error::new(
            ErrorKind::Program,
            format_args!("{place}{error}\nONNX Runtime cannot take over: {obstacle}"),
        ),
        LoadError::Unsupported { .. } => {
            Error::new(ErrorKind::Program, format_args!("{place}{error}\n{advice}"))
        }
        _ => Error::new(ErrorKind::Program, format_args!("{place}{error}")),
    }
}
