//! Failures that a call may recover from, and the errors that end it.

use placewise_providers::contract::Fault;

use super::DeviceId;
use crate::error::{Error, ErrorKind};

/// Why an attempt at a call did not finish.
#[derive(Debug)]
pub(crate) enum Failure {
    /// Trying elsewhere would not help.
    Final(Error),
    /// The call may succeed without this device.
    Device { device: DeviceId, fault: Box<Fault> },
}

impl Failure {
    #[cold]
    pub fn on(device: DeviceId, fault: Fault) -> Self {
        Self::Device {
            device,
            fault: Box::new(fault),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// The error for a fault that ends a call.
pub(crate) fn device_error(place: &str, fault: &Fault) -> Error {
    let kind = match fault {
        Fault::OutOfMemory { .. } => ErrorKind::OutOfMemory,
        Fault::Unavailable { .. } => ErrorKind::DeviceMissing,
        _ => ErrorKind::DeviceFailed,
    };
    Error::new(kind, format_args!("{place}: {fault}"))
}
