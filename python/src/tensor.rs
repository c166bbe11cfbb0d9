//! `placewise.Tensor`.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{self, Array, HostLayout, Readable};
use crate::engine::Engine;
use crate::errors::{InputError, raise};
use crate::fork::ProcessLocal;
use crate::storage::{CudaDevice, Current, Storage};
use crate::{detached, dlpack};

/// An array that stays on a device between calls.
///
/// `Tensor(values, device)` copies `values` there. A call reads a tensor where it lies, and a copy that it has to make
/// on another device stays with the tensor. Other libraries take it by DLPack, with no copy.
#[pyclass(frozen, module = "placewise")]
pub struct Tensor(ProcessLocal<Arc<Storage>>);

impl Tensor {
    pub fn of(storage: Storage) -> Self {
        Self(ProcessLocal::new(Arc::new(storage)))
    }

    /// A forked child can read what is in the host's memory, but not what is on a device.
    pub fn storage(&self) -> PyResult<&Arc<Storage>> {
        match self.described() {
            storage if storage.device == "cpu" => Ok(storage),
            _ => self.0.get(),
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    fn described(&self) -> &Arc<Storage> {
        self.0.get_in_any_process()
    }
}

#[pymethods]
impl Tensor {
    #[new]
    #[pyo3(signature = (values, device = "cpu"))]
    pub fn new(py: Python<'_>, values: &Bound<'_, PyAny>, device: &str) -> PyResult<Self> {
        let array: Array<'_> = py
            .import("placewise._inputs")?
            .call_method1("on_host", (values,))?
            .cast_into()?;
        let engine = Engine::for_device(py, device)?;
        let (array, engine) = (Readable::new(array)?, engine.get().inner()?);
        let view = array.view()?;
        let storage = detached(py, || {
            let tensor = view.to_tensor()?;
            engine.upload(&tensor, device)?;
            Storage::own(engine, tensor)
        })?;
        Ok(Self::of(storage))
    }

    /// Its size along each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.described().shape)
    }

    /// The NumPy type of its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        arrays::descr_of(py, self.described().dtype)
    }

    /// Where it is, such as `cpu` or `cuda:0`.
    #[getter]
    fn device(&self) -> &str {
        &self.described().device
    }

    /// Its elements as a read-only array, fetched if the host has no copy.
    pub fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let storage = self.storage()?;
        let (current, address) = detached(py, || {
            let current = storage.current(None)?;
            let address = current.tensor().as_bytes()?.as_ptr().expose_provenance();
            Ok((current, address))
        })?;
        let layout = HostLayout {
            data: std::ptr::with_exposed_provenance_mut(address),
            dtype: storage.dtype,
            shape: &storage.shape,
            strides: None,
            is_writable: false,
        };
        let owner: Box<dyn Send + Sync> = match current {
            Current::Kept(_) => Box::new(storage.clone()),
            Current::Temporary(tensor) => Box::new(tensor),
        };
        // SAFETY: the owner has the tensor, whose host copy stays where it is.
        unsafe { arrays::wrap(py, &layout, owner) }
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) && self.device() != "cpu" {
            return Err(PyValueError::new_err(format!(
                "a tensor on {} cannot be read without a copy",
                self.device()
            )));
        }
        let function = if copy == Some(true) { "array" } else { "asarray" };
        py.import("numpy")?
            .call_method1(function, (self.numpy(py)?, dtype))
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        dlpack::export(py, self, stream, max_version, dl_device, copy)
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        dlpack::device_of(self.described()).into()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Self>(), (self.numpy(py)?, self.device())).into_pyobject(py)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (shape, dtype, device) = (self.shape(py)?, self.dtype(py)?, self.device());
        Ok(format!(
            "placewise.Tensor(shape={shape}, dtype={dtype}, device='{device}')"
        ))
    }

    /// For I/O binding: CUDA memory that the caller keeps alive and has finished writing, or writes on the default stream.
    #[staticmethod]
    fn _at_address(
        py: Python<'_>,
        engine: &Engine,
        ordinal: i32,
        address: u64,
        dtype: &Bound<'_, PyArrayDescr>,
        shape: Vec<usize>,
    ) -> PyResult<Self> {
        let (engine, dtype) = (engine.inner()?, arrays::dtype_of(dtype)?);
        let storage = detached(py, || {
            let device = CudaDevice::new(engine, ordinal)?;
            // SAFETY: the default stream is always live, and the rest is the caller's promise.
            unsafe {
                device.cuda.wait_for_stream(std::ptr::null_mut())?;
                Ok(Storage::foreign(device, dtype, shape, address, Box::new(())))
            }
        })?;
        Ok(Self::of(storage))
    }

    /// For I/O binding: its address, through which the caller may write.
    fn _address(&self, py: Python<'_>) -> PyResult<u64> {
        let storage = self.storage()?;
        detached(py, || storage.share(None))
    }

    /// For I/O binding: overwrites this CUDA tensor with another of its type and shape.
    fn _assign(&self, py: Python<'_>, source: &Self) -> PyResult<()> {
        let (target, source) = (self.storage()?, source.storage()?);
        let is_alike = target.dtype == source.dtype && target.shape == source.shape;
        let device = target.cuda.as_ref().filter(|_| is_alike);
        let device = device
            .ok_or_else(|| InputError::new_err("the target is not a CUDA tensor of that type and shape"))?;
        py.detach(|| {
            let source = source.current(Some(&device.engine))?;
            // SAFETY: the target is on the device and as large as the source, and is shared from here on.
            unsafe { device.cuda.copy_to_address(source.tensor(), target.share(None)?) }
        })
        .map_err(raise)
    }
}
