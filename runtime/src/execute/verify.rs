//! Compares a launch's results with the reference evaluator's, on the very inputs that the launch was given.

use placewise_program::graph::Primitive;
use placewise_program::reference;
use placewise_program::tensor::{DType, Scalar, Tensor};
use placewise_providers::contract::{Fault, Precision, Span};
use rustc_hash::FxHashMap;

use super::{Executor, Frame, PreparedSchedule};
use crate::devices::{Failure, MemoryId};
use crate::error::{Error, ErrorKind};
use crate::planning::region_name;

/// # Safety
///
/// The frame's spans are bound for this schedule. The launch has finished, and no op has run since.
pub(super) unsafe fn compare_with_reference(
    executor: &Executor,
    prepared: &PreparedSchedule,
    frame: &mut Frame,
    index: usize,
) -> Result<(), Failure> {
    let (launch, kernel) = (&prepared.schedule.launches[index], &prepared.kernels[index]);
    let region = kernel
        .joined
        .as_deref()
        .unwrap_or(&prepared.stage.regions[kernel.first_region]);
    let graph = &region.graph;
    // An update in place has destroyed the data that the reference would need.
    if region.is_in_place
        || region
            .nodes
            .iter()
            .any(|&node| matches!(graph[node].primitive, Primitive::Opaque(_)))
    {
        return Ok(());
    }
    let failure = |fault| prepared.failure(launch.device, fault);
    let mut contents = FxHashMap::default();
    for (slot, &value) in launch
        .slots
        .clone()
        .zip(region.inputs.iter().chain(&region.outputs))
    {
        if graph[value].constant().is_none() {
            // SAFETY: the caller's promise, by which each operand is written and its queue is idle.
            let bytes = unsafe { read(executor, frame, prepared.schedule.memory_of(slot), slot) };
            contents.insert(value, bytes.map_err(failure)?);
        }
    }
    let found = |value| contents.get(&value).map_or(&[][..], Vec::as_slice);
    let expected =
        reference::evaluate_nodes(graph, region.nodes.iter().copied(), found).map_err(|error| {
            failure(Fault::Program {
                operator: graph[error.node].source,
                cause: error.cause.into(),
            })
        })?;
    let device = &executor.devices[launch.device];
    let precision = device
        .running()
        .map(|running| running.info().precision)
        .unwrap_or_default();
    for &output in &region.outputs {
        if let Some(difference) = difference(&expected[&output], found(output), precision) {
            let message = format!(
                "region {} ({:?}) on {} differs from the reference: in {:?}, {difference}",
                kernel.first_region,
                region_name(region),
                device.name,
                graph.name_of(output),
            );
            return Err(Error::new(ErrorKind::Mismatch, message).into());
        }
    }
    Ok(())
}

/// # Safety
///
/// The slot is bound, written and in this memory, and nothing writes it meanwhile.
unsafe fn read(
    executor: &Executor,
    frame: &mut Frame,
    memory: MemoryId,
    slot: usize,
) -> Result<Vec<u8>, Fault> {
    let span = frame.slot_spans[slot];
    if memory == MemoryId::HOST {
        // SAFETY: the caller's promise.
        return Ok(unsafe { span.as_slice() }.to_vec());
    }
    let mut bytes = vec![0; span.bytes];
    let queue = frame
        .queues
        .get(&executor.devices, executor.devices.owner_of(memory).id)?;
    // SAFETY: the caller's promise, and the vector outlives the wait.
    unsafe { queue.download(span, Span::of_mut(&mut bytes)) }.and(queue.wait())?;
    Ok(bytes)
}

/// Integers must be equal. Floats may differ by a little of the largest magnitude, since sums cancel and fused code
/// rounds in other places.
fn difference(expected: &Tensor, found: &[u8], precision: Precision) -> Option<String> {
    let dtype = expected.dtype();
    let relative = match (dtype, precision) {
        (DType::F64, _) => 1e-9,
        (DType::F32, Precision::F32) => 1e-4,
        _ => 4e-3,
    };
    let magnitudes = expected
        .scalars()
        .map(|element| element.to_f64().abs())
        .filter(|size| size.is_finite());
    let tolerance = relative * magnitudes.fold(f64::MIN_POSITIVE, f64::max);
    let agrees = |wanted: Scalar, got: Scalar| {
        let (a, b) = (wanted.to_f64(), got.to_f64());
        wanted == got || dtype.is_float() && ((a - b).abs() <= tolerance || a.is_nan() && b.is_nan())
    };
    let found_at = |position| Scalar::read(dtype, found, position);
    let mut wrong = expected
        .scalars()
        .enumerate()
        .filter(|&(position, wanted)| !agrees(wanted, found_at(position)));
    let (position, wanted) = wrong.next()?;
    let count = wrong.count() + 1;
    Some(format!(
        "element {position} is {:?}, not {wanted:?}, and {count} of {} differ",
        found_at(position),
        expected.len()
    ))
}
