//! Runs a call, and starts it again without a device that fails in it.
//!
//! That is safe because an attempt changes nothing that the caller can see until it has succeeded.

use std::sync::Arc;

use placewise_providers::contract::{Fault, SetupKey};

use super::Outputs;
use super::attempt::{Attempt, Request};
use super::compiled::CompiledFunction;
use crate::devices::{DeviceId, DeviceSet, Failure, Mode, WarningKind, device_error};
use crate::error::{Error, ErrorKind, Result};
use crate::execute::{ProfilingLevel, Tensors};
use crate::tensor::{CopyLog, Input};

/// What a call has learned from its faults so far.
#[derive(Default)]
struct Recovery {
    /// The devices that it must do without.
    excluded: DeviceSet,
    /// The devices that it has already tried to make room on.
    out_of_memory: DeviceSet,
}

#[inline]
pub(super) fn run(function: &Arc<CompiledFunction>, request: &Request<'_>) -> Result<Outputs> {
    let executor = &function.engine.executor;
    let began_ns = if request.profiling >= ProfilingLevel::Recorded {
        executor.now_ns()
    } else {
        0
    };
    let mut outputs = Outputs {
        names: function.output_names.clone(),
        tensors: Tensors::new(),
        devices: DeviceSet::EMPTY,
        fell_back: false,
        record: None,
    };
    let mut recovery = Recovery::default();
    loop {
        let mut frame = executor.frames.take();
        let mut attempt = Attempt::new(function, request, &mut frame, recovery.excluded);
        let copy_log = attempt
            .record
            .is_some()
            .then(|| CopyLog::start(executor.clock.clone()));
        let outcome = attempt.run(&mut outputs.tensors);
        let Attempt {
            used_devices,
            running_devices,
            record,
            culprit,
            ..
        } = attempt;
        frame.end_call(used_devices);
        match outcome {
            Ok(()) => {
                executor.frames.give_back(frame);
                executor.devices.record_success(running_devices);
                outputs.devices = running_devices;
                outputs.fell_back = !recovery.excluded.is_empty();
                outputs.record = record;
                if let Some((record, log)) = outputs.record.as_mut().zip(copy_log) {
                    record.add_copies(log.finish());
                    record.finish(began_ns);
                }
                return Ok(outputs);
            }
            Err(Failure::Final(error)) => {
                executor.frames.give_back(frame);
                return Err(with_hint(function, request, error));
            }
            Err(Failure::Device { device, fault }) => {
                // The frame's queues and graphs are not trusted after a fault.
                drop((frame, record));
                outputs.tensors.clear();
                if request.has_donation() && !used_devices.is_empty() {
                    return Err(end_after_donation(function, device, &fault, culprit));
                }
                recovery.recover(function, request, device, &fault, culprit)?;
            }
        }
    }
}

/// A call cannot start again once it may have written to an input.
#[cold]
fn end_after_donation(
    function: &CompiledFunction,
    device: DeviceId,
    fault: &Fault,
    culprit: Option<SetupKey>,
) -> Error {
    if device != DeviceId::HOST {
        function.engine.record_fault(device, fault, culprit, false);
    }
    device_error(&function.engine.executor.devices[device].name, fault)
}

/// Adds to an error about the inputs that two of them differ in a size to which the model gives one name.
#[cold]
pub(super) fn with_hint(function: &CompiledFunction, request: &Request<'_>, error: Error) -> Error {
    let program = function.program.source();
    if error.kind() == ErrorKind::Input
        && let Ok(layouts) = request
            .inputs
            .iter()
            .map(Input::layout)
            .collect::<Result<Vec<_>>>()
        && std::error::Error::source(&error).is_none()
        && program.check_inputs(&layouts).is_ok()
        && let Err(mismatch) = program.check_symbols(&layouts)
    {
        return Error::input(format_args!("{error}\n  {mismatch}"));
    }
    error
}

impl Recovery {
    /// Decides how a call goes on after a fault, or ends it with an error.
    #[cold]
    fn recover(
        &mut self,
        function: &CompiledFunction,
        request: &Request<'_>,
        device: DeviceId,
        fault: &Fault,
        culprit: Option<SetupKey>,
    ) -> Result<()> {
        let engine = &*function.engine;
        let devices = &engine.executor.devices;
        let name = &devices[device].name;
        if matches!(fault, Fault::OutOfMemory { .. })
            && self.out_of_memory.insert(device)
            && devices.begin_eviction(device)
        {
            let reason = format!("{name} ran out of memory");
            engine.make_room(device, &reason);
            // A plan that is being improved keeps its memory, and its successor takes more.
            function.background.wait();
            engine.make_room(device, &reason);
            return Ok(());
        }
        if device == DeviceId::HOST {
            return Err(device_error(name, fault));
        }
        let is_required = devices.mode == Mode::Required || function.constraints.requires(device);
        engine.record_fault(device, fault, culprit, is_required);
        check_inputs_survive(function, request)?;
        if is_required || !self.excluded.insert(device) {
            return Err(device_error(name, fault));
        }
        engine.executor.counters.fallbacks.add(1);
        let message = format!("{name} failed, and the call was finished without it: {fault}");
        devices.warnings.warn(WarningKind::Fallback, message);
        Ok(())
    }
}

/// A call cannot start again if the only copy of an input went with a device.
fn check_inputs_survive(function: &CompiledFunction, request: &Request<'_>) -> Result<()> {
    for (input, info) in request.inputs.iter().zip(function.program.source().inputs()) {
        if let Some(tensor) = input.tensor()
            && tensor.is_lost()
            && let Err(error) = tensor.as_bytes()
        {
            return Err(Error::new(
                error.kind(),
                format_args!("input {:?}: {error}", info.name),
            ));
        }
    }
    Ok(())
}
