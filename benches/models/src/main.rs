//! Makes the calls that compare.py lists, with any state left resident: `placewise-models JOB.json OUTPUTS`.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use placewise::{DType, Engine, Function, Program, Tensor};
use serde::Deserialize;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Call = BTreeMap<String, Tensor>;

#[derive(Deserialize)]
struct Job {
    model: PathBuf,
    device: String,
    threads: usize,
    seconds: f64,
    least_rounds: usize,
    calls: Vec<Vec<Given>>,
    /// For each input that is state, the output that replaces it.
    state: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Given {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    file: PathBuf,
}

/// What one pass over all the calls gave.
#[derive(Default)]
struct Round {
    results: Vec<Tensor>,
    devices: BTreeSet<String>,
    call_seconds: Vec<f64>,
}

fn read(given: &Given) -> Result<(String, Tensor)> {
    let mut tensor = Tensor::zeros(
        if given.dtype == "i64" {
            DType::I64
        } else {
            DType::F32
        },
        &given.shape,
    )?;
    std::io::Read::read_exact(&mut std::fs::File::open(&given.file)?, tensor.as_mut_bytes()?)?;
    Ok((given.name.clone(), tensor))
}

fn memory_bytes(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(field));
    Ok(1024
        * line
            .and_then(|line| line.split_whitespace().nth(1))
            .ok_or("no memory figure")?
            .parse::<u64>()?)
}

fn run_round(function: &Function, job: &Job, calls: &[Call]) -> Result<Round> {
    let first_value = |name: &String| calls[0][name].view()?.to_tensor();
    let mut state = job
        .state
        .keys()
        .map(first_value)
        .collect::<placewise::Result<Vec<_>>>()?;
    let mut round = Round::default();
    for inputs in calls {
        let (started, mut call) = (Instant::now(), function.call());
        for (name, tensor) in inputs.iter().filter(|(name, _)| !job.state.contains_key(*name)) {
            call = call.input(name.as_str(), tensor.view()?);
        }
        for ((input, output), tensor) in job.state.iter().zip(&mut state) {
            call = call.state(input.as_str(), output.as_str(), tensor);
        }
        let outputs = call.run()?;
        round.call_seconds.push(started.elapsed().as_secs_f64());
        round
            .devices
            .extend(outputs.devices().iter().map(|device| device.name.to_string()));
        round.results.extend(outputs.into_vec());
    }
    Ok(round)
}

fn main() -> Result<()> {
    let [_, job, output] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        return Err("usage: placewise-models JOB.json OUTPUTS".into());
    };
    let job: Job = serde_json::from_slice(&std::fs::read(job)?)?;
    let calls = job
        .calls
        .iter()
        .map(|call| call.iter().map(read).collect())
        .collect::<Result<Vec<Call>>>()?;
    let (baseline, started) = (memory_bytes("VmRSS")?, Instant::now());
    let engine = Engine::builder()
        .devices(&job.device)
        .threads(job.threads)
        .build()?;
    let function = engine.compile(&Program::load(&job.model)?)?;
    let (load_s, load_bytes) = (started.elapsed().as_secs_f64(), memory_bytes("VmHWM")? - baseline);
    let moved = || engine.counters().uploaded_bytes + engine.counters().downloaded_bytes;
    let (mut times, mut last, mut moved_before) = (Vec::new(), Round::default(), 0);
    let mut first_calls = None;
    while times.len() < job.least_rounds || times[1..].iter().sum::<f64>() < job.seconds {
        moved_before = moved();
        last.results.clear();
        let started = Instant::now();
        last = run_round(&function, &job, &calls)?;
        first_calls.get_or_insert_with(|| last.call_seconds.clone());
        times.push(started.elapsed().as_secs_f64());
    }
    let first_s = times.remove(0);
    times.sort_by(f64::total_cmp);
    let report = serde_json::json!({
        "load_s": load_s, "load_bytes": load_bytes, "first_s": first_s, "first_calls_s": first_calls,
        "warm_s": times[times.len() / 2],
        "peak_bytes": memory_bytes("VmHWM")? - baseline, "moved_bytes": moved() - moved_before,
        "devices": last.devices, "shapes": last.results.iter().map(Tensor::shape).collect::<Vec<_>>(),
    });
    engine
        .take_warnings()
        .iter()
        .for_each(|warning| eprintln!("warning: {warning}"));
    let bytes = last
        .results
        .iter()
        .map(Tensor::as_bytes)
        .collect::<placewise::Result<Vec<_>>>()?;
    std::fs::write(output, bytes.concat())?;
    println!("{report}");
    Ok(())
}
