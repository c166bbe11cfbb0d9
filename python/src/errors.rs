//! The engine's errors and warnings as Python's. The classes are in `placewise/_errors.py`.

use placewise::ErrorKind;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(placewise._errors, Error);
import_exception!(placewise._errors, ProgramError);
import_exception!(placewise._errors, InputError);
import_exception!(placewise._errors, OptionsError);
import_exception!(placewise._errors, FormatError);
import_exception!(placewise._errors, NoPlanError);
import_exception!(placewise._errors, DeviceMissingError);
import_exception!(placewise._errors, DeviceFailedError);
import_exception!(placewise._errors, OutOfMemoryError);
import_exception!(placewise._errors, ValueLostError);
import_exception!(placewise._errors, CancelledError);
import_exception!(placewise._errors, DeadlineExceededError);

pub fn raise(error: placewise::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Program => ProgramError::new_err(message),
        ErrorKind::Input => InputError::new_err(message),
        ErrorKind::Options => OptionsError::new_err(message),
        ErrorKind::NoPlan => NoPlanError::new_err(message),
        ErrorKind::DeviceMissing => DeviceMissingError::new_err(message),
        ErrorKind::DeviceFailed => DeviceFailedError::new_err(message),
        ErrorKind::OutOfMemory => OutOfMemoryError::new_err(message),
        ErrorKind::ValueLost => ValueLostError::new_err(message),
        ErrorKind::Cancelled => CancelledError::new_err(message),
        ErrorKind::DeadlineExceeded => DeadlineExceededError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// The same sort of error, about one input.
pub fn about_input(py: Python<'_>, name: &str, error: PyErr) -> PyErr {
    if error.is_instance_of::<Error>(py) {
        PyErr::from_type(error.get_type(py), format!("input `{name}`: {}", error.value(py)))
    } else {
        error
    }
}

pub fn warn(py: Python<'_>, message: &str) -> PyResult<()> {
    py.import("placewise._errors")?.call_method1("warn", (message,))?;
    Ok(())
}

/// Issues what an engine has warned of since it was last asked.
pub fn issue_warnings(py: Python<'_>, engine: &placewise::Engine) -> PyResult<()> {
    for warning in engine.take_warnings() {
        warn(py, &warning.message)?;
    }
    Ok(())
}
