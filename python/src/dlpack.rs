//! DLPack, both ways, on the host and on CUDA.

use std::ffi::c_void;
use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use dlpark::metadata::Dynamic;
use dlpark::python::{
    CudaStreamRequest, DlpackStream, ExportRequest, ImportRequest, ImportedDlpack, StreamArg,
};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, TensorRef};
use placewise::DType;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::arrays::{self, HostLayout};
use crate::detached;
use crate::engine::Engine;
use crate::errors::{InputError, raise};
use crate::fork::ProcessLocal;
use crate::storage::{CudaDevice, Storage};
use crate::tensor::Tensor;

const CODES: [(DType, DLDataTypeCode); 13] = [
    (DType::Bool, DLDataTypeCode::BOOL),
    (DType::U8, DLDataTypeCode::UINT),
    (DType::U16, DLDataTypeCode::UINT),
    (DType::U32, DLDataTypeCode::UINT),
    (DType::U64, DLDataTypeCode::UINT),
    (DType::I8, DLDataTypeCode::INT),
    (DType::I16, DLDataTypeCode::INT),
    (DType::I32, DLDataTypeCode::INT),
    (DType::I64, DLDataTypeCode::INT),
    (DType::F16, DLDataTypeCode::FLOAT),
    (DType::F32, DLDataTypeCode::FLOAT),
    (DType::F64, DLDataTypeCode::FLOAT),
    (DType::BF16, DLDataTypeCode::BFLOAT),
];

/// Each element type, with DLPack's description of it.
fn dtypes() -> impl Iterator<Item = (DType, DLDataType)> {
    CODES
        .into_iter()
        .map(|(dtype, code)| (dtype, DLDataType::scalar(code, 8 * dtype.size() as u8)))
}

pub fn device_of(storage: &Storage) -> DLDevice {
    storage
        .cuda
        .as_ref()
        .map_or(DLDevice::CPU, |device| DLDevice::cuda(device.ordinal))
}

// SAFETY: the stream that the producer is given is the one that all the engine's work is ordered by.
unsafe impl DlpackStream for CudaDevice {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(dlpark::python::consumer::stream::cuda(self.cuda.stream()))
    }

    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        // SAFETY: the caller gives a live stream of this device.
        unsafe { self.cuda.wait_for_stream(producer) }.map_err(raise)?;
        Ok(true)
    }
}

/// Another library's tensor, with no copy: an array if it is on the host, and a `Tensor` if it is on a CUDA device.
/// Its producer is ordered before the stream of `engine`, or of a shared engine if that one lacks the device.
#[pyfunction]
#[pyo3(signature = (value, engine = None))]
pub fn import_dlpack<'py>(value: &Bound<'py, PyAny>, engine: Option<&Engine>) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    let request = ImportRequest::new(value.as_borrowed())?;
    let device = request.device()?;
    match device.device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => import_from_host(py, request.import(None, None)?),
        DLDeviceType::CUDA => {
            let device = cuda_device(py, engine, device.device_id)?;
            let imported = request.import(Some(&device), None)?;
            Ok(Bound::new(py, import_from_cuda(device, imported)?)?.into_any())
        }
        DLDeviceType(other) => Err(InputError::new_err(format!(
            "it is on a device of DLPack type {other}, and only the host and CUDA are supported"
        ))),
    }
}

fn cuda_device(py: Python<'_>, engine: Option<&Engine>, ordinal: i32) -> PyResult<CudaDevice> {
    if let Some(engine) = engine.map(Engine::inner).transpose()?
        && let Ok(device) = CudaDevice::new(engine, ordinal)
    {
        return Ok(device);
    }
    let shared = Engine::for_device(py, &format!("cuda:{ordinal}"))?;
    CudaDevice::new(shared.get().inner()?, ordinal).map_err(raise)
}

/// What is known of an imported tensor once it has been validated.
struct Description<'a> {
    tensor: TensorRef<'a>,
    dtype: DType,
    shape: Vec<usize>,
    address: usize,
}

fn describe(imported: &ImportedDlpack) -> PyResult<Description<'_>> {
    let tensor = imported.validate().map_err(invalid)?;
    let given = tensor.dtype();
    let Some((dtype, _)) = dtypes().find(|(_, known)| known.matches(given)) else {
        let (DLDataTypeCode(code), bits) = (given.code, given.bits);
        return Err(InputError::new_err(format!(
            "placewise has no element type for DLPack's type {code} of {bits} bits"
        )));
    };
    Ok(Description {
        dtype,
        shape: tensor.shape().iter().map(|&size| size as usize).collect(),
        address: tensor.data_ptr().expose_provenance() + tensor.byte_offset() as usize,
        tensor,
    })
}

fn invalid(cause: dlpark::tensor::Error) -> PyErr {
    InputError::new_err(format!("it is not a valid DLPack tensor: {cause}"))
}

fn import_from_host(py: Python<'_>, imported: ImportedDlpack) -> PyResult<Bound<'_, PyAny>> {
    let Description {
        tensor,
        dtype,
        shape,
        address,
    } = describe(&imported)?;
    let strides = tensor.strides_or_compact().map_err(invalid)?;
    let strides: Vec<isize> = strides
        .iter()
        .map(|&stride| stride as isize * dtype.size() as isize)
        .collect();
    let layout = HostLayout {
        data: std::ptr::with_exposed_provenance_mut(address),
        dtype,
        shape: &shape,
        strides: Some(&strides),
        is_writable: !imported.flags().contains(DlpackFlags::READ_ONLY),
    };
    // SAFETY: DLPack keeps the elements valid until the deleter runs.
    unsafe { arrays::wrap(py, &layout, Box::new(imported.into_deleter())) }
}

fn import_from_cuda(device: CudaDevice, imported: ImportedDlpack) -> PyResult<Tensor> {
    let Description {
        tensor,
        dtype,
        shape,
        address,
    } = describe(&imported)?;
    if !tensor.is_compact().map_err(invalid)? {
        return Err(InputError::new_err(
            "a CUDA tensor must be row-major with no gaps; make a contiguous copy",
        ));
    }
    let owner = Box::new(imported.into_deleter());
    // SAFETY: DLPack keeps the elements valid until the deleter runs, and the import has ordered the streams.
    Ok(Tensor::of(unsafe {
        Storage::foreign(device, dtype, shape, address as u64, owner)
    }))
}

/// `Tensor.__dlpack__`.
pub fn export<'py>(
    py: Python<'py>,
    tensor: &Tensor,
    stream: Option<&Bound<'py, PyAny>>,
    max_version: Option<(u32, u32)>,
    dl_device: Option<(u32, i32)>,
    copy: Option<bool>,
) -> PyResult<Py<PyAny>> {
    let storage = tensor.storage()?;
    let home = device_of(storage);
    let request = ExportRequest::parse(stream, max_version, dl_device, copy)?;
    let wanted = request.device().unwrap_or(home);
    if copy == Some(true) || (wanted != home && copy.is_none()) {
        let device = match wanted.device_type {
            DLDeviceType::CPU => "cpu".into(),
            DLDeviceType::CUDA => format!("cuda:{}", wanted.device_id),
            _ => {
                return Err(PyBufferError::new_err(
                    "a tensor can be exported to the host or to CUDA",
                ));
            }
        };
        let copied = Tensor::new(py, &tensor.numpy(py)?, &device)?;
        return export(py, &copied, stream, max_version, dl_device, None);
    }
    request.validate_zero_copy(home, DlpackFlags::empty())?;
    let consumer = match (&storage.cuda, request.cuda_stream()?) {
        (None, _) | (_, CudaStreamRequest::NoSync) => None,
        (_, CudaStreamRequest::Pointer(stream)) => Some(stream),
        // Waiting for the legacy default stream waits for each thread's default stream too.
        _ => Some(0),
    };
    let address = detached(py, || {
        // A call has finished its work when it returns, but an imported tensor's producer may not have.
        if let Some(device) = storage
            .cuda
            .as_ref()
            .filter(|_| consumer.is_some() && storage.unshared().is_none())
        {
            device.cuda.synchronize_stream()?;
        }
        storage.share(consumer)
    })?;
    request.export_zero_copy(
        py,
        home,
        DlpackFlags::empty(),
        || managed(storage, address),
        || managed(storage, address),
    )
}

fn managed<M: ManagedTensorBase>(storage: &Arc<Storage>, address: u64) -> PyResult<Managed<M>> {
    let described = dtypes().find(|(dtype, _)| *dtype == storage.dtype);
    let (_, dtype) =
        described.ok_or_else(|| PyBufferError::new_err(format!("DLPack has no {}", storage.dtype)))?;
    let owner = Box::new(ProcessLocal::new(storage.clone()));
    let initialized = Dynamic::compact(storage.shape.as_slice()).initialize_as::<M>(owner);
    let mut initialized = initialized.map_err(|cause| PyBufferError::new_err(cause.to_string()))?;
    initialized
        .set_data(std::ptr::with_exposed_provenance_mut(address as usize))
        .set_dtype(dtype)
        .set_device(device_of(storage));
    // SAFETY: the address is of the storage's row-major elements, and the context keeps the storage alive.
    Ok(unsafe { initialized.finish() })
}
