//! `placewise calibrate`: measures this machine, and keeps its profile for later commands.

use std::time::Instant;

use placewise::{Profile, Progress};

use crate::arguments::CalibrateArguments;
use crate::failure::{Failure, Result};
use crate::text::{self, Table};
use crate::{files, machine, progress, terminal};

pub fn execute(
    CalibrateArguments {
        output,
        device,
        machine,
    }: &CalibrateArguments,
) -> Result<()> {
    files::check_destinations(&[], &[output.as_deref()])?;
    // With no kernels from the cache, compiling is measured too.
    let engine = machine::uncached_engine(machine)?.devices(device).build()?;
    let cache = machine::cache(machine);
    if output.is_none() && cache.is_none() {
        return Err(Failure::refused(
            "there is no cache to keep the profile in: name a file with --output",
        ));
    }
    if let (None, Some(cache)) = (output, &cache) {
        cache.check_is_writable(&engine).map_err(Failure::failed)?;
    }
    let started = Instant::now();
    let profile = engine.calibrate(show_progress);
    machine::report_warnings(&engine);
    let (profile, elapsed) = (profile?, text::time(started.elapsed().as_nanos() as u64));

    let mut report = format!(
        "Calibrated in {elapsed}, with {}.\n\n{}\n",
        text::counted(profile.threads(), "host thread"),
        fit(&profile)
    );
    if let Some(path) = output {
        files::write_text(path, &profile.to_json())?;
        report += &format!("Wrote {}.\n", path.display());
    }
    if let Some(cache) = cache {
        match cache.keep_profile(&engine, &profile) {
            Ok(path) => report += &format!("Later commands on this machine use {}.\n", path.display()),
            Err(problem) if output.is_some() => terminal::warn(problem),
            Err(problem) => return Err(Failure::failed(problem)),
        }
    }
    terminal::print(&report)
}

fn show_progress(progress: &Progress<'_>) {
    progress::counted(
        &format!("measuring {}", progress.device()),
        progress.done(),
        progress.total(),
    );
}

/// How far the fitted rates are from the measurements that they came from.
fn fit(profile: &Profile) -> Table {
    let mut table = Table::new(&[
        "Device",
        "Hardware",
        ">Measurements",
        ">Median error",
        ">Worst error",
    ]);
    for device in profile.devices() {
        let mut row = vec![device.name().to_owned(), device.hardware().to_owned()];
        if let Some(fit) = device.fit() {
            row.push(fit.samples.to_string());
            row.extend([fit.median_error, fit.worst_error].map(|error| format!("{:.0}%", 100.0 * error)));
        }
        table.add(row);
    }
    table
}
