//! Calls of a compiled program.

use std::sync::Arc;
use std::time::{Duration, Instant};

use numpy::PyUntypedArray;
use placewise::{Call, Outputs, TensorView};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::arrays::{self, Readable};
use crate::errors::{InputError, OptionsError, about_input, issue_warnings, raise};
use crate::fork::ProcessLocal;
use crate::placement::Plan;
use crate::signals::Signals;
use crate::storage::{Current, Storage};
use crate::tensor::Tensor;

/// Lets any thread end the calls that were given it.
#[pyclass(frozen, module = "placewise")]
pub struct Cancellation(placewise::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self(placewise::Cancellation::new())
    }

    /// Ends the calls that are running with it, and those that start later, with `CancelledError`.
    fn cancel(&self) {
        self.0.cancel();
    }

    /// Whether `cancel` has been called.
    #[getter]
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// `CallOptions` of `placewise/_functions.py`.
#[derive(FromPyObject)]
struct CallOptions {
    /// The outputs that stay as tensors, each with its device, or `None` for where it is made.
    keep: FxHashMap<PyBackedStr, Option<PyBackedStr>>,
    /// The output that follows each input that is state.
    state: FxHashMap<PyBackedStr, PyBackedStr>,
    cancellation: Option<Py<Cancellation>>,
    timeout: Option<f64>,
    record: bool,
}

impl CallOptions {
    fn deadline(&self) -> PyResult<Option<Instant>> {
        match self.timeout {
            Some(seconds) if seconds.is_nan() => Err(OptionsError::new_err("the timeout is not a number")),
            // A time that cannot be represented never comes.
            Some(seconds) => {
                let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).ok();
                Ok(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
            }
            None => Ok(None),
        }
    }

    fn is_kept(&self, output: &str) -> bool {
        self.keep.contains_key(output) || self.state.values().any(|next| next == output)
    }
}

/// An input, held so that it outlives the call whatever other threads do to the dict.
enum Given<'py> {
    Array(Readable<'py>),
    Tensor(Arc<Storage>),
}

impl<'py> Given<'py> {
    fn new(value: Bound<'py, PyAny>) -> PyResult<Self> {
        let value = match value.cast_into::<PyUntypedArray>() {
            Ok(array) => return Readable::new(array).map(Self::Array),
            Err(error) => error.into_inner(),
        };
        let Ok(tensor) = value.cast::<Tensor>().map(Bound::get) else {
            return Err(InputError::new_err(format!(
                "{} is not an array",
                value.get_type()
            )));
        };
        if tensor.is_inherited() {
            return Self::new(tensor.numpy(value.py())?);
        }
        Ok(Self::Tensor(tensor.storage()?.clone()))
    }
}

/// An input as the engine takes it.
enum Argument<'a> {
    View(TensorView<'a>),
    Tensor(Current<'a>),
}

struct Compiled {
    function: placewise::Function,
    engine: Arc<placewise::Engine>,
}

#[pyclass(frozen, module = "placewise._native")]
pub struct Function(ProcessLocal<Compiled>);

impl Function {
    pub fn new(function: placewise::Function, engine: Arc<placewise::Engine>) -> Self {
        Self(ProcessLocal::new(Compiled { function, engine }))
    }

    /// Puts a call together, and ends it with `finish` while the GIL is released.
    fn call<T: Send>(
        &self,
        inputs: &Bound<'_, PyDict>,
        options: Option<&CallOptions>,
        finish: impl FnOnce(Call<'_>) -> placewise::Result<T> + Send,
    ) -> PyResult<T> {
        let (py, Compiled { function, engine }) = (inputs.py(), self.0.get()?);
        let mut given = SmallVec::<[(PyBackedStr, Given<'_>); 4]>::new();
        for item in inputs.iter().collect::<SmallVec<[_; 4]>>() {
            let not_a_name = |_| InputError::new_err(format!("an input's name is a str, not {:?}", item.0));
            let name: PyBackedStr = item.0.extract().map_err(not_a_name)?;
            let value = Given::new(item.1).map_err(|error| about_input(py, &name, error))?;
            given.push((name, value));
        }
        let next_of = |name: &str| options.and_then(|options| options.state.get(name));
        let mut arguments = SmallVec::<[Argument<'_>; 4]>::new();
        for (name, value) in &given {
            let argument = match value {
                Given::Array(array) if next_of(name).is_some() => array.view().and_then(|view| {
                    Ok(Argument::Tensor(Current::Temporary(
                        view.to_tensor().map_err(raise)?,
                    )))
                }),
                Given::Array(array) => array.view().map(Argument::View),
                Given::Tensor(storage) => storage.current(Some(engine)).map(Argument::Tensor).map_err(raise),
            };
            arguments.push(argument.map_err(|error| about_input(py, name, error))?);
        }
        let signals = Signals::new();
        let should_stop = || signals.should_stop();
        let mut call = function.call().cancel_when(&should_stop);
        for ((name, _), argument) in given.iter().zip(&arguments) {
            call = match (argument, next_of(name)) {
                (Argument::View(view), _) => call.input(&**name, view),
                (Argument::Tensor(current), Some(next)) => {
                    call.next_state(&**name, &**next, current.tensor())
                }
                (Argument::Tensor(current), None) => call.input(&**name, current.tensor()),
            };
        }
        let deadline = options.map(CallOptions::deadline).transpose()?.flatten();
        let outcome = py.detach(|| match options {
            Some(options) => finish(with_options(call, options, deadline)),
            None => finish(call),
        });
        signals.finish()?;
        issue_warnings(py, engine)?;
        outcome.map_err(raise)
    }
}

fn with_options<'a>(mut call: Call<'a>, options: &'a CallOptions, deadline: Option<Instant>) -> Call<'a> {
    for (output, device) in &options.keep {
        call = match device {
            Some(device) => call.keep_on(&**output, device),
            None => call.keep(&**output),
        };
    }
    if let Some(cancellation) = &options.cancellation {
        call = call.cancellation(&cancellation.get().0);
    }
    if let Some(deadline) = deadline {
        call = call.deadline(deadline);
    }
    if options.record { call.record() } else { call }
}

#[pymethods]
impl Function {
    /// The outputs in order, as arrays or, where they are kept, as tensors.
    #[pyo3(signature = (inputs, options = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        options: Option<CallOptions>,
    ) -> PyResult<(Bound<'py, PyList>, Report)> {
        let (py, Compiled { function, engine }) = (inputs.py(), self.0.get()?);
        let mut outputs = self.call(inputs, options.as_ref(), |call| call.run())?;
        let (values, mut device) = (PyList::empty(py), None);
        for (position, name) in function.output_names().enumerate() {
            let tensor = outputs.take(position).map_err(raise)?;
            if options.as_ref().is_some_and(|options| options.is_kept(name)) {
                values.append(Tensor::of(
                    Storage::own_after(engine, tensor, &mut device).map_err(raise)?,
                ))?;
            } else {
                values.append(arrays::from_tensor(py, tensor)?)?;
            }
        }
        Ok((values, Report(ProcessLocal::new(outputs))))
    }

    #[pyo3(signature = (inputs, options = None))]
    fn plan(&self, inputs: &Bound<'_, PyDict>, options: Option<CallOptions>) -> PyResult<Plan> {
        self.call(inputs, options.as_ref(), |call| call.plan())
            .map(Plan::from)
    }

    #[pyo3(signature = (inputs, options = None))]
    fn prepare(&self, inputs: &Bound<'_, PyDict>, options: Option<CallOptions>) -> PyResult<()> {
        self.call(inputs, options.as_ref(), |call| call.prepare())
    }

    fn is_settled(&self) -> PyResult<bool> {
        Ok(self.0.get()?.function.is_settled())
    }
}

/// What is known about a finished call.
#[pyclass(frozen, module = "placewise._native")]
pub struct Report(ProcessLocal<Outputs>);

#[derive(IntoPyObject)]
struct Event {
    kind: String,
    name: String,
    device: String,
    start_ns: u64,
    duration_ns: u64,
}

#[pymethods]
impl Report {
    fn devices(&self) -> Vec<String> {
        self.0
            .get_in_any_process()
            .devices()
            .into_iter()
            .map(|device| device.name)
            .collect()
    }

    fn timeline(&self) -> Vec<Event> {
        let events = self.0.get_in_any_process().timeline().iter();
        events
            .map(|event| Event {
                kind: format!("{:?}", event.kind),
                name: event.name.clone(),
                device: event.device.clone(),
                start_ns: event.start_ns,
                duration_ns: event.duration_ns,
            })
            .collect()
    }
}
