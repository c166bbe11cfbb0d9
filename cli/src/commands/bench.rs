//! `placewise bench`: the time of whole calls, from host memory to host memory.

use std::time::{Duration, Instant};

use placewise::Outputs;
use serde::Serialize;

use super::results;
use crate::arguments::BenchArguments;
use crate::failure::Result;
use crate::model::{Model, STEADY_STATE};
use crate::report::summary;
use crate::text::{self, Table};
use crate::{progress, terminal};

const WARM_UP_CALLS: usize = 2;
const MAX_SETTLING: Duration = Duration::from_secs(10);
const MIN_TIMED_CALLS: usize = 3;
/// Past this many calls, the percentiles come from a uniform sample.
const MAX_SAMPLES: usize = 1 << 20;

#[derive(Serialize)]
struct Figures {
    median_ns: u64,
    p99_ns: u64,
    min_ns: u64,
    first_run_ns: u64,
    predicted_ns: u64,
    calls: usize,
    settled: bool,
    devices: Vec<String>,
}

struct Timed {
    first_ns: u64,
    settled: bool,
    calls: usize,
    sorted_ns: Vec<u64>,
    last: Outputs,
}

pub fn execute(
    BenchArguments {
        call: arguments,
        seconds,
        json,
    }: &BenchArguments,
) -> Result<()> {
    let model = results::open_model(arguments, STEADY_STATE)?;
    let timed = time_calls(&model, *seconds)?;
    if !timed.settled {
        terminal::warn(format!(
            "the plan had not settled after {} s, so timing began anyway",
            MAX_SETTLING.as_secs()
        ));
    }
    results::write_outputs(arguments, &timed.last)?;
    let (median_ns, devices) = (timed.percentile(50), timed.last.devices());

    // Recording waits for each step, so it has a call of its own, outside the timed ones.
    let recorded = model.checked(model.call()?.record().run())?;
    let mut plan = results::recorded_plan(&recorded)?.clone();
    if plan.other_stages.is_empty() && plan.unplanned.is_empty() {
        plan.measured_ns = Some(median_ns);
    }
    results::write_record(arguments, &plan, &recorded)?;

    let figures = Figures {
        median_ns,
        p99_ns: timed.percentile(99),
        min_ns: timed.percentile(0),
        first_run_ns: timed.first_ns,
        predicted_ns: plan
            .stages()
            .iter()
            .map(|stage| stage.predicted_ns * stage.runs)
            .sum(),
        calls: timed.calls,
        settled: timed.settled,
        devices: devices.iter().map(|device| device.name.to_string()).collect(),
    };
    if *json {
        return terminal::print_json(&figures);
    }
    let headline = format!(
        "{} a call on {}.",
        text::time(median_ns),
        summary::devices(&devices)
    );
    terminal::print(&format!(
        "{headline}\n\n{}\n{}",
        figures.table(),
        summary::placement(&plan)
    ))
}

fn time_calls(model: &Model, duration: Duration) -> Result<Timed> {
    let (function, inputs, has_state) = (
        &model.function,
        model.inputs.borrowed()?,
        model.inputs.has_state(),
    );
    let run = || {
        let outputs = if has_state {
            model.call()?.run()
        } else {
            function.run(&inputs)
        };
        outputs.or_else(|error| model.checked(Err(error)))
    };
    progress::working("planning and warming up");
    let started = Instant::now();
    let mut last = model.checked(model.first_call()?.run())?;
    let first_ns = started.elapsed().as_nanos() as u64;

    let (settling, mut warm_calls) = (Instant::now(), 0);
    while (warm_calls < WARM_UP_CALLS || !function.is_settled()) && settling.elapsed() < MAX_SETTLING {
        drop(last);
        last = run()?;
        warm_calls += 1;
    }
    let settled = function.is_settled();

    let (mut samples, mut calls, mut generator) = (Vec::new(), 0, fastrand::Rng::with_seed(0));
    progress::working_for("timing calls", duration);
    let end = Instant::now() + duration;
    loop {
        // Freeing a call's outputs is part of its cost.
        let before = Instant::now();
        drop(last);
        last = run()?;
        let after = Instant::now();
        calls += 1;
        let nanoseconds = (after - before).as_nanos() as u64;
        if samples.len() < MAX_SAMPLES {
            samples.push(nanoseconds);
        } else if let Some(replaced) = samples.get_mut(generator.usize(..calls)) {
            *replaced = nanoseconds;
        }
        if after >= end && calls >= MIN_TIMED_CALLS {
            samples.sort_unstable();
            return Ok(Timed {
                first_ns,
                settled,
                calls,
                sorted_ns: samples,
                last,
            });
        }
    }
}

impl Timed {
    /// By nearest rank.
    fn percentile(&self, percent: usize) -> u64 {
        self.sorted_ns[(self.sorted_ns.len() * percent / 100).min(self.sorted_ns.len() - 1)]
    }
}

impl Figures {
    fn table(&self) -> Table {
        let mut table = Table::new(&[
            ">Calls",
            ">Median",
            ">Fastest",
            ">p99",
            ">Predicted",
            ">First call",
        ]);
        let times = [
            self.median_ns,
            self.min_ns,
            self.p99_ns,
            self.predicted_ns,
            self.first_run_ns,
        ];
        table.add(
            [self.calls.to_string()]
                .into_iter()
                .chain(times.map(text::time))
                .collect::<Vec<_>>(),
        );
        table
    }
}
