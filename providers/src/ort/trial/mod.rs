//! Tries a session on drawn inputs: against the reference before it is trusted, and against the clock.

mod oracle;

use std::time::{Duration, Instant};

use placewise_cost_model::{Confidence, Cost, CostSource};
use placewise_program::ProgramError;
use placewise_program::graph::{BinaryOp, MapOp, NodeId, Primitive, UnaryOp};
use placewise_program::region::Region;
use placewise_program::tensor::{DType, Scalar, Tensor};

pub(super) use oracle::host;

use super::executable::Prepared;
use crate::contract::{Allocation, Fault, Span};
use crate::cpu::HostAllocation;

/// What the inputs hold. A later draw is tried where an earlier one leaves the domain of some operation.
#[derive(Clone, Copy)]
enum Draw {
    /// Floats in -1..1, and integers 0 and 1.
    Signed,
    /// Floats in 0.25..0.75, and integers 0 and 1.
    Positive,
    /// The same floats, and integers 0, which index any axis.
    Safe,
}

/// A region's inputs, with room for its outputs.
struct Bench {
    inputs: Vec<Tensor>,
    input_spans: Vec<Span>,
    output_spans: Vec<Span>,
    _outputs: Vec<HostAllocation>,
}

impl Bench {
    fn new(region: &Region, draw: Draw) -> Result<Self, Fault> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut inputs = Vec::new();
        for value in region.inputs.iter().map(|&input| &region.graph[input]) {
            let fill = |bytes: &mut [u8]| {
                (0..value.len()).for_each(|at| draw.element(value.dtype, &mut random).write(bytes, at));
                Ok::<_, ProgramError>(())
            };
            let tensor = value
                .constant()
                .cloned()
                .map_or_else(|| Tensor::build(value.dtype, &value.shape, fill), Ok);
            inputs.push(tensor.map_err(|_| Fault::OutOfMemory { bytes: value.bytes() })?);
        }
        let outputs = region
            .outputs
            .iter()
            .map(|&output| HostAllocation::new(region.graph[output].bytes()));
        let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        Ok(Self {
            input_spans: inputs.iter().map(|tensor| Span::of(tensor.bytes())).collect(),
            output_spans: outputs.iter().map(Allocation::span).collect(),
            inputs,
            _outputs: outputs,
        })
    }

    fn run(&mut self, prepared: &Prepared) -> Result<(), Fault> {
        // SAFETY: the spans are this bench's own, one for each of the region's inputs and outputs.
        unsafe { prepared.run_on(&self.input_spans, &self.output_spans) }
    }
}

impl Draw {
    fn element(self, dtype: DType, random: &mut fastrand::Rng) -> Scalar {
        match self {
            Self::Signed if dtype.is_float() => Scalar::from_f64(dtype, random.f64() * 2.0 - 1.0),
            _ if dtype.is_float() => Scalar::from_f64(dtype, 0.25 + random.f64() / 2.0),
            Self::Safe => Scalar::from_i128(dtype, 0),
            _ => Scalar::from_i128(dtype, random.bool().into()),
        }
    }
}

/// Fails unless the session gives the reference's results.
pub(super) fn compare(prepared: &Prepared) -> Result<(), Fault> {
    let region = &prepared.region;
    let (mut bench, expected) = telling_draw(region)?;
    bench
        .run(prepared)
        .map_err(|fault| Fault::Prepare(format!("its first run failed: {fault}")))?;
    let has_steps = region.nodes.iter().any(|&node| is_step(region, node));
    for ((&output, expected), span) in region.outputs.iter().zip(&expected).zip(&bench.output_spans) {
        // SAFETY: the run has written the output, and is over.
        if let Some(difference) = difference(expected, unsafe { span.as_slice() }, has_steps) {
            let name = region.graph.name_of(output);
            return Err(Fault::Prepare(format!(
                "on trial inputs its `{name}` is not the reference's: {difference}"
            )));
        }
    }
    Ok(())
}

/// Inputs whose results are numbers if any draw gives such, since NaN would agree with too much.
fn telling_draw(region: &Region) -> Result<(Bench, Vec<Tensor>), Fault> {
    let attempt = |draw| {
        let bench = Bench::new(region, draw)?;
        oracle::evaluate(region, &bench.inputs).map(|expected| (bench, expected))
    };
    let has_nan =
        |tensor: &Tensor| tensor.dtype().is_float() && tensor.scalars().any(|x| x.to_f64().is_nan());
    let outcome = match attempt(Draw::Signed) {
        Ok((_, expected)) if expected.iter().any(has_nan) => attempt(Draw::Positive),
        outcome => outcome,
    };
    match outcome {
        Err(Fault::Program { .. }) => attempt(Draw::Safe),
        outcome => outcome,
    }
    .map_err(|fault| Fault::Prepare(format!("the reference gave nothing to compare it with: {fault}")))
}

/// Whether a node's result jumps with a float that the region works out, so that rounding may flip it.
fn is_step(region: &Region, node: NodeId) -> bool {
    let (graph, node) = (&*region.graph, &region.graph[node]);
    let jumps = match node.primitive {
        Primitive::Map(MapOp::Unary(op)) => {
            matches!(
                op,
                UnaryOp::Sign | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round
            )
        }
        Primitive::Map(MapOp::Binary(BinaryOp::Rem)) => true,
        _ => !graph[node.result()].dtype.is_float(),
    };
    jumps
        && node
            .operands
            .iter()
            .any(|operand| operand.dtype.is_float() && !region.inputs.contains(&operand.value))
}

/// Floats are held to a share of the largest one, narrow enough to tell `f32` from TF32 or half precision.
fn difference(expected: &Tensor, actual: &[u8], has_steps: bool) -> Option<String> {
    const ELEMENTS_FOR_EACH_FLIP: usize = 1000;
    /// The inputs reach 1, so results that cancel to far less keep an error of that size.
    const LEAST_SCALE: f64 = 0.01;
    let dtype = expected.dtype();
    let share = match dtype {
        DType::F16 => 2e-3,
        DType::F32 => 1e-4,
        DType::F64 => 1e-10,
        _ => 0.0,
    };
    let finite = expected
        .scalars()
        .map(|element| element.to_f64().abs())
        .filter(|size| size.is_finite());
    let tolerance = share * finite.fold(LEAST_SCALE, f64::max);
    let differs = |&(want, got): &(Scalar, Scalar)| {
        let (a, b) = (want.to_f64(), got.to_f64());
        want != got && !(dtype.is_float() && ((a - b).abs() <= tolerance || a.is_nan() && b.is_nan()))
    };
    let pairs = expected
        .scalars()
        .enumerate()
        .map(|(at, want)| (want, Scalar::read(dtype, actual, at)));
    let mut wrong = pairs.filter(differs);
    let ((want, got), count) = (wrong.next()?, 1 + wrong.count());
    let allowed = if has_steps {
        expected.len() / ELEMENTS_FOR_EACH_FLIP
    } else {
        0
    };
    (count > allowed).then(|| {
        format!(
            "{count} of {} elements differ, the first {got:?} for {want:?}",
            expected.len()
        )
    })
}

/// The median time of warm runs.
pub(super) fn time(prepared: &Prepared) -> Result<Cost, Fault> {
    const FEWEST_RUNS: usize = 3;
    const MOST_RUNS: usize = 50;
    const BUDGET: Duration = Duration::from_millis(250);
    let mut bench = Bench::new(&prepared.region, Draw::Positive)?;
    // The first run touches the outputs' pages, and shows whether the integers are good indices.
    if bench.run(prepared).is_err() {
        bench = Bench::new(&prepared.region, Draw::Safe)?;
    }
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < FEWEST_RUNS || times.len() < MOST_RUNS && began.elapsed() < BUDGET {
        let start = Instant::now();
        bench.run(prepared)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    let mut cost =
        Cost::execution(times[times.len() / 2].as_nanos() as u64).with_confidence(Confidence::Medium);
    cost.source = CostSource::Observation;
    Ok(cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differs(expected: &[f32], actual: &[f32], has_steps: bool) -> bool {
        let [expected, actual] =
            [expected, actual].map(|elements| Tensor::from_slice(&[elements.len()], elements));
        difference(&expected, actual.bytes(), has_steps).is_some()
    }

    #[test]
    fn rounding_passes_and_lower_precision_does_not() {
        assert!(!differs(
            &[1.0, 0.0, f32::NAN, f32::INFINITY],
            &[1.000001, 1e-6, f32::NAN, f32::INFINITY],
            false
        ));
        assert!(differs(&[1.0, 0.5], &[1.0005, 0.5], false));
        assert!(differs(&[1.0, f32::NAN], &[1.0, 0.0], false));
        assert!(differs(&[1.0, f32::INFINITY], &[1.0, f32::MAX], false));
    }

    #[test]
    fn a_rare_flip_passes_only_after_a_step() {
        let (expected, mut actual) = ([1.0; 1000], [1.0; 1000]);
        actual[3] = 2.0;
        assert!(differs(&expected, &actual, false));
        assert!(!differs(&expected, &actual, true));
        actual[4] = 2.0;
        assert!(differs(&expected, &actual, true));
    }
}
