//! Times solving and checking transformer-like graphs for the host and one device.
//!
//!     cargo bench -p placewise-placement [-- FILTER]

use std::hint::black_box;
use std::time::{Duration, Instant};

use placewise_placement::*;

#[path = "../tests/all/decoder.rs"]
mod decoder;
#[path = "../tests/all/transformer.rs"]
mod transformer;

const TIME_FOR_EACH: Duration = Duration::from_millis(400);

/// The median time of a task, which is run in batches so that reading the clock costs nothing.
fn median<T>(mut task: impl FnMut() -> T) -> Duration {
    let mut batch = |count: u32| {
        let start = Instant::now();
        (0..count).for_each(|_| drop(black_box(task())));
        start.elapsed() / count
    };
    let count = (100_000 / batch(1).as_nanos().max(1_000)).max(1) as u32;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < TIME_FOR_EACH {
        times.push(batch(count));
    }
    times.sort();
    times[times.len() / 2]
}

/// The process's peak resident memory, where Linux reports it.
fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?
            .trim()
            .to_owned(),
    )
}

fn main() {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let steady = [1, 64, 1_000, 10_000, 100_000].map(|regions| ("steady", regions));
    let others = [
        ("one call", 64),
        ("one call", 1_000),
        ("half memory", 64),
        ("half memory", 1_000),
        ("1 token", 160),
        ("64 tokens", 160),
        ("2048 tokens", 160),
        ("1 token", 1_000),
        ("64 tokens", 1_000),
        ("2048 tokens", 1_000),
    ];
    println!(
        "{:12} {:>8} {:>10} {:>16} {:>10} {:>7} {:>10}",
        "case", "regions", "build", "solve and check", "on device", "gap", "explain"
    );
    for (case, regions) in steady
        .into_iter()
        .chain(others)
        .filter(|(case, _)| case.contains(&filter))
    {
        let build = || {
            let mut builder = match case.split(' ').next().and_then(|tokens| tokens.parse().ok()) {
                Some(tokens) => decoder::decoder(regions / 10, tokens),
                None => transformer::transformer(regions),
            };
            match case {
                "one call" => builder.set_expected_calls(1),
                "half memory" => transformer::halve_memory(&mut builder),
                _ => {}
            }
            builder.build().expect("the graph is valid")
        };
        let (building, problem) = (median(build), build());
        let solving = median(|| solve(&problem));
        let plan = solve(&problem).expect("the host can run everything");
        let on_device = plan.steps.iter().filter(|step| step.kind.is_provider()).count();
        let gap = match plan.stop {
            StopReason::Optimal => "proved".to_owned(),
            _ => format!(
                "{:.2}%",
                100.0 * (plan.objective_ns as f64 / plan.lower_bound_ns as f64 - 1.0)
            ),
        };
        let explaining = if regions <= 10_000 {
            format!("{:.1?}", explain(&plan))
        } else {
            "-".to_owned()
        };
        println!(
            "{case:12} {regions:>8} {building:>10.1?} {solving:>16.1?} {on_device:>10} {gap:>7} {explaining:>10}"
        );
    }
    println!(
        "peak memory: {}",
        peak_memory().unwrap_or_else(|| "unknown".to_owned())
    );
}

/// The time to find the reason for every rejected candidate.
fn explain(plan: &Plan) -> Duration {
    let start = Instant::now();
    let analysis = Analysis::new(plan).expect("solved plans are valid");
    (0..plan.problem.regions().len())
        .for_each(|region| drop(black_box(analysis.rejections(RegionId::new(region)))));
    start.elapsed()
}
