//! The regret of settled plans: each region's chosen candidate against the best of all its device's candidates.
//!
//! `cargo bench -p placewise-tests --bench regret -- [--verbose] cpu|cuda MODEL.onnx...`. The models' inputs have fixed
//! shapes. `benches/regret/shapes.py` writes random ones.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use placewise::{Dim, Engine, Function, Input, Program, TensorView};
use placewise_program::region::Region;
use placewise_program::tensor::{DType, Scalar, Tensor};
use placewise_providers::contract::{Device, Offer, Provider};
use placewise_providers::cpu::CpuProvider;
use placewise_providers::cuda::{CudaOptions, CudaProvider};
use placewise_tests::random::tensor;
use placewise_tests::timing::Operands;

type Outcome<T> = Result<T, Box<dyn Error>>;

const MAX_SETTLING: Duration = Duration::from_secs(60);
/// A regret above this is timed again, in turns with the best.
const OUTLIER: f64 = 1.05;
const TURNS: usize = 7;

struct Bench {
    provider: Arc<dyn Provider>,
    device: Arc<dyn Device>,
    is_verbose: bool,
    seen: HashSet<String>,
    regrets: Vec<f64>,
    /// For each model, the larger of its prediction and its median over the smaller.
    errors: Vec<f64>,
}

/// Small floats, and integers that are valid indices.
fn contents(dtype: DType, shape: &[usize]) -> Tensor {
    tensor(dtype, shape, |at| match dtype.is_float() {
        true => Scalar::from_f64(dtype, (at * 20_251 % 1021) as f64 / 1021.0 - 0.5),
        false => Scalar::from_i128(dtype, (at % 2) as i128),
    })
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Calls a function until it has settled, and returns its median time then.
fn settle(function: &Function, inputs: &[Input<'_>]) -> Outcome<f64> {
    let start = Instant::now();
    while !function.is_settled() && start.elapsed() < MAX_SETTLING {
        function.run(inputs)?;
    }
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_millis(30) {
        let before = Instant::now();
        function.run(inputs)?;
        times.push(before.elapsed().as_nanos() as f64);
    }
    Ok(median(times))
}

impl Bench {
    fn model(&mut self, engine: &Engine, path: &str) -> Outcome<()> {
        let program = Program::load(path)?;
        let mut tensors = Vec::new();
        for port in program.inputs() {
            let size = |dim: &Dim| match dim {
                Dim::Fixed(size) => Some(*size),
                _ => None,
            };
            let shape: Option<Vec<_>> = port.dims().and_then(|dims| dims.iter().map(size).collect());
            let (dtype, shape) = port.dtype().zip(shape).ok_or("an input has no fixed shape")?;
            tensors.push(contents(dtype, &shape));
        }
        let mut inputs = Vec::new();
        for tensor in &tensors {
            inputs.push(TensorView::from_bytes(tensor.dtype(), tensor.bytes(), tensor.shape())?.into());
        }
        let function = engine.compile(&program)?;
        let median_ns = settle(&function, &inputs)?;
        let call = inputs
            .iter()
            .enumerate()
            .fold(function.call(), |call, (at, input)| call.input(at, input.clone()));
        let error = call.plan()?.predicted_ns as f64 / median_ns;
        self.errors.push(error.max(1.0 / error));
        println!(
            "{path}: {:.1} µs, predicted at {error:.2} of that",
            median_ns / 1e3
        );
        let launches = function.internal_launches();
        drop(function);
        for (region, device, chosen) in &launches {
            let name = describe(region);
            if *device == self.device.info().name && self.seen.insert(name.clone()) {
                let count = launches
                    .iter()
                    .filter(|(other, ..)| describe(other) == name)
                    .count();
                self.region(&format!("{count} x {name}"), region, chosen)?;
            }
        }
        Ok(())
    }

    fn region(&mut self, name: &str, region: &Region, chosen: &str) -> Outcome<()> {
        let mut offers = Vec::new();
        self.provider.offer(region.into(), &mut offers)?;
        self.provider
            .offer_variants(region.into(), &|_| true, &mut offers);
        let memory = self.provider.memory();
        offers.retain(|offer| offer.reads == memory && offer.writes == memory && offer.name != "reference");
        let Some(chosen) = offers.iter().find(|offer| offer.name == chosen) else {
            return Ok(());
        };
        let values = region.inputs.iter().map(|&input| &region.graph[input]);
        let inputs: Vec<_> = values
            .map(|value| {
                value
                    .constant()
                    .cloned()
                    .unwrap_or_else(|| contents(value.dtype, &value.shape))
            })
            .collect();
        let operands = Operands::new(&*self.device, region, &inputs)?;
        // SAFETY: only the offers that work in the device's memory are left.
        let time = |offer: &Offer| unsafe { operands.time_us(&*self.device, region, offer, true) };
        let mut timed: Vec<_> = offers
            .iter()
            .filter_map(|offer| Some((time(offer).ok()?, offer)))
            .collect();
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ((best_us, best), chosen_us) = (timed[0], time(chosen)?);
        let mut regret = if best.name == chosen.name {
            1.0
        } else {
            chosen_us / best_us
        };
        if regret > OUTLIER {
            regret = median(
                (0..TURNS)
                    .map(|_| Ok(time(chosen)? / time(best)?))
                    .collect::<Outcome<_>>()?,
            );
        }
        if self.is_verbose || regret > OUTLIER {
            println!(
                "  {regret:.2}: {} {chosen_us:.1} µs, {} {best_us:.1}: {name}",
                chosen.name, best.name
            );
        }
        self.regrets.push(regret.max(1.0));
        Ok(())
    }
}

/// Equal for regions that do the same work.
fn describe(region: &Region) -> String {
    let graph = &region.graph;
    let values = region
        .inputs
        .iter()
        .chain(&region.outputs)
        .map(|&value| &graph[value]);
    let shapes: String = values
        .map(|value| format!(" {}{:?}", value.dtype, value.shape))
        .collect();
    format!("{} of {}:{shapes}", region.body.name(), region.nodes.len())
}

fn summarise(what: &str, ratios: &[f64]) {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let worst = ratios.iter().copied().fold(1.0, f64::max);
    let over = ratios.iter().filter(|&&ratio| ratio > 1.2).count();
    println!(
        "{what}: {mean:.3} (geometric mean of {}), worst {worst:.2}, {over} above 1.2",
        ratios.len()
    );
}

fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with("--"))
        .collect();
    let Some((name, models)) = arguments.split_first() else {
        println!("name a device and some models");
        return Ok(());
    };
    // The engine starts with an empty cache, and its compiled kernels are then shared.
    let cache = tempfile::tempdir()?;
    let builder = Engine::builder().devices(name).cache_folder(cache.path());
    let engine = builder.expected_calls(u64::MAX).build()?;
    let provider: Arc<dyn Provider> = match name.as_str() {
        "cpu" => Arc::new(CpuProvider::default()),
        _ => Arc::new(CudaProvider::new(CudaOptions {
            cache_folder: Some(cache.path().into()),
            ..CudaOptions::default()
        })),
    };
    let mut bench = Bench {
        device: provider.devices()?.remove(0),
        provider,
        is_verbose: std::env::args().any(|argument| argument == "--verbose"),
        seen: HashSet::new(),
        regrets: Vec::new(),
        errors: Vec::new(),
    };
    for path in models {
        bench
            .model(&engine, path)
            .map_err(|error| format!("{path}: {error}"))?;
    }
    summarise("regret", &bench.regrets);
    summarise("prediction", &bench.errors);
    Ok(())
}
