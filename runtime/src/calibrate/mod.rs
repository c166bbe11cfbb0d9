//! Calibration: short measurements of each device, fitted to the cost model.

mod probes;
mod stopwatch;

use std::collections::HashMap;

use placewise_cost_model::{DeviceProfile, MachineDevice, MachineProfile, Sample, fit};
use placewise_providers::contract::{Device, Fault, MemorySpace, Provider, Span};
use placewise_providers::threads::ThreadPool;
use web_time::Instant;

use crate::devices::{Devices, device_error};
use crate::error::Result;
use crate::profile::Profile;
use stopwatch::Stopwatch;

/// An offer that is expected to take longer than this is not timed.
const LONGEST_RUN_NS: f64 = 30e6;
const LARGEST_COPY_BYTES: usize = 1 << 27;
/// Pinning is slow, and such a link has reached its full speed by this size.
const LARGEST_PINNED_BYTES: usize = 1 << 25;

/// How far calibration has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    device: &'a str,
    done: usize,
    total: usize,
}

impl<'a> Progress<'a> {
    /// The device that is being measured.
    pub fn device(&self) -> &'a str {
        self.device
    }

    /// How many of its measurements are done.
    pub fn done(&self) -> usize {
        self.done
    }

    /// How many there are.
    pub fn total(&self) -> usize {
        self.total
    }
}

pub(crate) fn calibrate(devices: &Devices, progress: &mut dyn FnMut(&Progress<'_>)) -> Result<Profile> {
    devices.check_is_online()?;
    let pool = devices.thread_pool();
    let mut measured = Vec::new();
    // A provider that fuses by itself has its offers measured when a plan is made.
    for device in devices.iter().filter(|device| !device.provider.joins_regions()) {
        let is_first_start = device.ordinal == 0 && device.running().is_none();
        let start = Instant::now();
        let Ok(running) = devices.start(device.id) else {
            continue;
        };
        let start_ns = is_first_start.then(|| start.elapsed().as_nanos() as f64);
        let rates = measure(&*device.provider, &**running, start_ns, pool, progress);
        measured.push(rates.map_err(|fault| device_error(&device.name, &fault))?);
    }
    Ok(Profile::new(MachineProfile {
        version: MachineProfile::VERSION,
        threads: pool.threads(),
        devices: measured,
    }))
}

pub(crate) fn profile_key(devices: &Devices) -> String {
    let hardware = devices.host_hardware().to_lowercase();
    let words = hardware.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    format!("{}-{}-threads", words.join("-"), devices.thread_pool().threads())
}

/// `start_ns` is how long the provider took to find its devices, if it had not done so before.
fn measure(
    provider: &dyn Provider,
    device: &dyn Device,
    start_ns: Option<f64>,
    pool: &ThreadPool,
    progress: &mut dyn FnMut(&Progress<'_>),
) -> Result<MachineDevice, Fault> {
    let (info, probes, start) = (device.info(), probes::all(), Instant::now());
    let mut stopwatch = Stopwatch {
        provider,
        device,
        queue: device.queue()?,
        samples: Vec::new(),
    };
    if let Some((work, start_ns)) = provider.start_up().zip(start_ns) {
        stopwatch.samples.push(Sample {
            work: vec![work],
            nanoseconds: start_ns + start.elapsed().as_nanos() as f64,
        });
    }
    let mut report = |done| {
        progress(&Progress {
            device: &info.name,
            done,
            total: probes.len(),
        })
    };
    report(0);
    let mut prior = device.properties()?.prior.unwrap_or_else(|| provider.prior());
    let regions: Vec<_> = probes
        .iter()
        .map(|probe| probe.regions())
        .collect::<Result<_, _>>()
        .map_err(|cause| Fault::Failed(cause.to_string()))?;
    if provider.memory() == MemorySpace::Device {
        measure_links(&mut stopwatch, &mut prior)?;
        stopwatch.compile_ahead(regions.iter().flatten(), pool);
    }
    // How much slower than its prior each offer last ran, so that a slow machine skips the largest probes.
    let mut slowdowns = HashMap::new();
    for (position, regions) in regions.into_iter().enumerate() {
        for region in regions {
            let mut offers = Vec::new();
            provider.offer((&region).into(), &mut offers).ok();
            offers.retain(|offer| {
                prior.nanoseconds(&offer.work) * slowdowns.get(offer.name).unwrap_or(&1.0) <= LONGEST_RUN_NS
            });
            if offers.is_empty() {
                continue;
            }
            let Some(mut operands) = unless_ruled_out(stopwatch.operands(&region))? else {
                continue;
            };
            for offer in &offers {
                let run_ns = unless_ruled_out(stopwatch.offer(&region, offer, &mut operands))?;
                if let Some(run_ns) = run_ns.filter(|&run_ns| run_ns > LONGEST_RUN_NS / 100.0) {
                    slowdowns.insert(offer.name, run_ns / prior.nanoseconds(&offer.work).max(1.0));
                }
            }
        }
        report(position + 1);
    }
    let (rates, quality) = fit(&prior, &stopwatch.samples);
    for sample in &stopwatch.samples {
        let predicted_ns = rates.nanoseconds(&sample.work);
        tracing::debug!(device = info.name, work = ?sample.work.first(), sample.nanoseconds, predicted_ns, "sample");
    }
    Ok(MachineDevice {
        name: info.name.clone(),
        hardware: info.hardware.clone(),
        driver: info.driver.clone(),
        memory_bytes: info.memory_bytes,
        fit: Some(quality),
        rates,
    })
}

fn measure_links(stopwatch: &mut Stopwatch<'_>, rates: &mut DeviceProfile) -> Result<(), Fault> {
    let room = stopwatch
        .device
        .info()
        .memory_bytes
        .map_or(usize::MAX, |bytes| (bytes / 8) as usize);
    let mut ordinary = vec![1u8; LARGEST_COPY_BYTES.min(room)];
    if let Some(curves) = unless_ruled_out(stopwatch.links(Span::of_mut(&mut ordinary)))? {
        [rates.upload, rates.download] = curves;
    }
    if let Some(Ok(pinned)) = stopwatch.device.allocate_pinned(LARGEST_PINNED_BYTES.min(room)) {
        [rates.pinned_upload, rates.pinned_download] = stopwatch.links(pinned.span())?;
    }
    Ok(())
}

/// What cannot be measured here keeps its prior. Only a device that fails ends calibration.
fn unless_ruled_out<T>(outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match outcome {
        Err(fault @ (Fault::Unavailable { .. } | Fault::Prepare(_) | Fault::OutOfMemory { .. })) => {
            tracing::debug!(%fault, "a measurement was left out");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
