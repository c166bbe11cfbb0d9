//! What a session is expected to cost until it has been timed. The rates are on the slow side, so that work goes to
//! ONNX Runtime on a measurement, not on a guess.

use std::hash::{Hash, Hasher};

use placewise_cost_model::{Curve, DeviceProfile, Rates, Work};
use placewise_placement::CandidateKind;
use placewise_program::graph::{Graph, Node, Primitive};
use placewise_program::region::Region;

use super::ExecutionProvider;
use crate::contract::{Assumption, MemorySpace, Offer, Setup, SetupKey};

/// Loading the library and registering the execution provider.
const START: &str = "start";
/// Making a session and trying it. The unit is one nanosecond of `ort:cpu`.
const SESSION: &str = "session";
/// Entering and leaving a session.
const CALL: &str = "call";
/// Matmuls and convolutions. The unit is one multiply-add.
const MATMUL: &str = "product";
/// All other operators. The unit is one element.
const ELEMENT: &str = "element";

const MATMUL_NS: f64 = 0.15;
const ELEMENT_NS: f64 = 1.5;

pub(super) fn profile(target: ExecutionProvider) -> DeviceProfile {
    let (start_ns, session_ns, session_factor, call_ns) = match target {
        ExecutionProvider::Cpu => (30e6, 2e6, 1.0, 5e3),
        ExecutionProvider::TensorRt => (2e9, 5e9, 20.0, 100e3),
        _ => (500e6, 30e6, 2.0, 100e3),
    };
    let families = [
        (START, Rates::new(start_ns, 0.0)),
        (SESSION, Rates::new(session_ns, session_factor)),
        (CALL, Rates::new(call_ns, 0.0)),
        (MATMUL, Rates::new(3000.0, MATMUL_NS)),
        (ELEMENT, Rates::new(1500.0, ELEMENT_NS)),
    ];
    let mut profile = DeviceProfile::new(families);
    profile.memory = Curve::from_bandwidths(0.0, &[(1 << 20, 20.0), (64 << 20, 8.0)]);
    profile.wake_ns = 10_000.0;
    profile
}

pub(super) fn start_up() -> Work {
    Work::new(START, 0.0, 0)
}

pub(super) fn offer(region: &Region, threads: usize) -> Offer {
    const LEAST_SHARED_OPERATIONS: f64 = 1e5;
    let graph = &*region.graph;
    let mut work = [MATMUL, ELEMENT].map(|family| Work::new(family, 0.0, 0).with_launches(0));
    for node in region.nodes.iter().map(|&node| &graph[node]) {
        let read = node
            .operands
            .iter()
            .map(|operand| operand.view.distinct_len() * operand.dtype.size());
        let is_matmul = matches!(node.primitive, Primitive::MatMul | Primitive::Conv { .. });
        let item = &mut work[usize::from(!is_matmul)];
        item.launches += 1;
        item.operations += operations(graph, node);
        item.bytes += (read.sum::<usize>() + graph[node.result()].bytes()) as u64;
    }
    for item in work
        .iter_mut()
        .filter(|item| item.operations > LEAST_SHARED_OPERATIONS * f64::from(item.launches))
    {
        item.threads = threads as u32;
    }
    let setup = session_setup(
        region,
        work[0].operations * MATMUL_NS + work[1].operations * ELEMENT_NS,
    );
    let work = work
        .into_iter()
        .filter(|item| item.launches > 0)
        .chain([Work::new(CALL, 0.0, 0)]);
    let mut offer = Offer::new("session", CandidateKind::ProviderLibrary, MemorySpace::Host, work);
    offer.setups = vec![setup];
    offer.assumptions = vec![Assumption::ExactShapes];
    offer
}

fn operations(graph: &Graph, node: &Node) -> f64 {
    let (results, first) = (graph[node.result()].len() as f64, &node.operands[0]);
    match &node.primitive {
        Primitive::MatMul | Primitive::Conv(_) => {
            results * node.multiply_adds_per_result().unwrap_or(0) as f64
        }
        Primitive::Pool { window, .. } => results * window.size.iter().product::<usize>() as f64,
        Primitive::ArgSort { count, .. } => first.view.len() as f64 * (2.0 + *count as f64).log2(),
        _ => results.max(first.view.len() as f64),
    }
}

/// A session holds its own packed copy of the weights.
fn session_setup(region: &Region, run_ns: f64) -> Setup {
    const NODE_NS: f64 = 200e3;
    const WEIGHT_BYTE_NS: f64 = 4.0;
    /// The trial's first run and its oracle, in runs on one thread.
    const TRIAL_RUNS: f64 = 3.0;
    let weights = region
        .inputs
        .iter()
        .filter_map(|&input| region.graph[input].constant());
    let weight_bytes: usize = weights.map(|tensor| tensor.bytes().len()).sum();
    let nanoseconds =
        region.nodes.len() as f64 * NODE_NS + weight_bytes as f64 * WEIGHT_BYTE_NS + TRIAL_RUNS * run_ns;
    Setup {
        key: session_key(region),
        label: "make and check a session",
        work: Work::new(SESSION, nanoseconds, 0),
        resident_bytes: weight_bytes as u64,
    }
}

/// Equal for the same primitives on the same shapes and weights.
pub(super) fn session_key(region: &Region) -> SetupKey {
    let (graph, mut hasher) = (&*region.graph, rustc_hash::FxHasher::default());
    for node in region.nodes.iter().map(|&node| &graph[node]) {
        node.primitive.hash(&mut hasher);
        for operand in &node.operands {
            // Scalars may be made anew for each plan, so they go by their bits.
            let constant = graph[operand.value].constant();
            let identity = constant.map(|tensor| {
                if tensor.len() == 1 {
                    tensor.get(0).bits()
                } else {
                    tensor.id().0
                }
            });
            (operand.dtype, &operand.view, identity).hash(&mut hasher);
        }
    }
    SetupKey::of(&(hasher.finish(), region.outputs.len()))
}
