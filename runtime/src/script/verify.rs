//! Compares each region's result with the reference evaluator's, on the very inputs that the region was given.

use placewise_program::graph::{Primitive, ValueId};
use placewise_program::reference;
use placewise_program::tensor::{DType, Scalar, Tensor};
use placewise_providers::contract::{Fault, Precision, Span};

use super::{Frame, Op, Script};
use crate::engine::{Failure, HOST, Shared};
use crate::planning::region_name;
use crate::{Error, ErrorKind};

impl Script {
    /// # Safety
    ///
    /// As for [`Script::perform`] with this region's launch.
    pub(super) unsafe fn run_and_verify(
        &self,
        engine: &Shared,
        frame: &mut Frame,
        index: usize,
    ) -> Result<(), Failure> {
        let launch = &self.launches[index];
        let region = launch.run.as_deref().unwrap_or(&self.task.regions[index]);
        let (graph, failure) = (&region.graph, |fault| self.failure(launch.site, fault));
        // SAFETY: the caller's promise.
        unsafe { self.perform(engine, frame, &Op::Launch(index)) }?;
        self.finish(engine, frame, launch.site).map_err(failure)?;
        if region
            .nodes
            .iter()
            .any(|&node| matches!(graph[node].primitive, Primitive::Opaque(_)))
        {
            return Ok(());
        }
        let spans = frame.spans[launch.slots.clone()].to_vec();
        let mut contents: Vec<(ValueId, Vec<u8>)> = Vec::new();
        for (position, (&value, span)) in region.inputs.iter().chain(&region.outputs).zip(spans).enumerate() {
            let memory = if position < launch.inputs {
                launch.reads
            } else {
                launch.writes
            };
            if graph[value].constant().is_none() {
                // SAFETY: the span is bound and has been written, and its queue is idle.
                contents.push((
                    value,
                    unsafe { read(engine, frame, memory, span) }.map_err(failure)?,
                ));
            }
        }
        let found = |value| {
            contents
                .iter()
                .find(|(id, _)| *id == value)
                .map_or(&[][..], |(_, bytes)| bytes)
        };
        let expected =
            reference::evaluate_nodes(graph, region.nodes.iter().copied(), found).map_err(|error| {
                failure(Fault::Program {
                    operator: graph[error.node].source,
                    cause: error.cause,
                })
            })?;
        let site = &engine.sites[launch.site];
        let is_tf32 = site
            .running()
            .is_some_and(|started| started.device.info().precision == Precision::Tf32);
        for &output in &region.outputs {
            if let Some(difference) = difference(&expected[&output], found(output), is_tf32) {
                let (name, value, device) = (region_name(region), graph.name_of(output), &site.name);
                let message = format!(
                    "region {index} ({name:?}) on {device} differs from the reference: in {value:?}, {difference}"
                );
                return Err(Error::new(ErrorKind::Mismatch, message).into());
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// The span is live and written, and nothing writes it meanwhile.
unsafe fn read(engine: &Shared, frame: &mut Frame, memory: usize, span: Span) -> Result<Vec<u8>, Fault> {
    if memory == HOST {
        // SAFETY: the caller's promise.
        return Ok(unsafe { span.as_slice() }.to_vec());
    }
    let mut bytes = vec![0; span.bytes];
    let queue = frame.queues.of(engine, memory)?;
    // SAFETY: the caller's promise, and the vector outlives the wait.
    unsafe { queue.download(span, Span::of_mut(&mut bytes)) }.and(queue.wait())?;
    Ok(bytes)
}

/// Integers must be equal. Floats may differ by a little of the largest magnitude, since sums cancel and fused code
/// rounds in other places.
fn difference(expected: &Tensor, found: &[u8], is_tf32: bool) -> Option<String> {
    let dtype = expected.dtype();
    let magnitudes = expected
        .scalars()
        .map(|element| element.to_f64().abs())
        .filter(|size| size.is_finite());
    let tolerance = magnitudes.fold(f64::MIN_POSITIVE, f64::max)
        * match dtype {
            DType::F64 => 1e-9,
            DType::F32 if !is_tf32 => 1e-4,
            _ => 4e-3,
        };
    let agrees = |&(_, wanted, got): &(usize, Scalar, Scalar)| {
        let (a, b) = (wanted.to_f64(), got.to_f64());
        wanted == got || dtype.is_float() && ((a - b).abs() <= tolerance || a.is_nan() && b.is_nan())
    };
    let pairs = expected
        .scalars()
        .enumerate()
        .map(|(at, wanted)| (at, wanted, Scalar::read(dtype, found, at)));
    let mut wrong = pairs.filter(|pair| !agrees(pair));
    let (at, wanted, got) = wrong.next()?;
    Some(format!(
        "element {at} is {got:?}, not {wanted:?}, and {} of {} differ",
        wrong.count() + 1,
        expected.len()
    ))
}
