//! Turns `auto`, `cuda,cpu` or `gpu` into the devices of an engine.

use std::sync::Arc;

use placewise_providers::contract::Provider;

use super::DeviceOptions;
use super::device::device_name;
use super::ids::MAX_DEVICES;
use super::registry::{self, GPUS, Registry, standard_name};
use super::table::real_device;
use crate::error::{Error, ErrorKind, Result};

/// How the devices were chosen, which says what happens when one is missing or fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Whatever is present, but for emulated devices.
    Auto,
    /// Those named.
    Listed { has_host: bool },
    /// One device other than the CPU, with no fallback.
    Required,
}

impl Mode {
    /// Whether the CPU competes with the other devices. If not, it runs only what none of them can.
    pub fn allows_host(self) -> bool {
        matches!(self, Self::Auto | Self::Listed { has_host: true })
    }
}

/// One of a provider's devices, which may not exist.
pub(super) struct Choice {
    pub provider: Arc<dyn Provider>,
    pub ordinal: usize,
}

pub(super) struct Selection {
    pub mode: Mode,
    /// The CPU first.
    pub devices: Vec<Choice>,
    /// The members of a list that are known to be missing, each with the cause.
    pub missing: Vec<Error>,
}

impl Choice {
    pub fn first_of(provider: &Arc<dyn Provider>) -> Self {
        Self {
            provider: provider.clone(),
            ordinal: 0,
        }
    }

    pub fn name(&self) -> String {
        device_name(self.provider.name(), self.ordinal)
    }
}

pub(super) fn select(options: &DeviceOptions, registry: &Registry) -> Result<Selection> {
    let mut names: Vec<_> = options.names.split(',').map(standard_name).collect();
    names.dedup();
    if names == ["auto"] {
        return Ok(Selection {
            mode: Mode::Auto,
            devices: every_device(options, registry),
            missing: Vec::new(),
        });
    }
    let has_host = names.iter().any(|name| name == "cpu");
    let mode = if names.len() == 1 && !has_host && !options.allows_fallback {
        Mode::Required
    } else {
        Mode::Listed { has_host }
    };
    let mut devices = vec![Choice::first_of(&registry.providers[0])];
    let mut missing = Vec::new();
    for name in &names {
        match resolve(name, options, registry) {
            Ok(choice) if devices.iter().any(|known| known.name() == choice.name()) => {}
            Ok(choice) => devices.push(choice),
            Err(error) if error.kind() == ErrorKind::DeviceMissing => missing.push(error),
            Err(error) => return Err(error),
        }
    }
    Ok(Selection {
        mode,
        devices,
        missing,
    })
}

/// Each provider's first device, and for another machine, the later ones that its profile describes.
fn every_device(options: &DeviceOptions, registry: &Registry) -> Vec<Choice> {
    let competes = |provider: &&Arc<dyn Provider>| {
        !(options.providers.ort_is_fallback && provider.name().starts_with("ort:"))
    };
    let providers = || registry.providers.iter().filter(competes);
    let mut devices: Vec<_> = providers().map(Choice::first_of).collect();
    if options.is_offline {
        for provider in providers() {
            for ordinal in 1.. {
                let choice = Choice {
                    provider: provider.clone(),
                    ordinal,
                };
                let is_numbered = choice.name() != provider.name();
                if !is_numbered || options.profiled(&choice.name()).is_none() || devices.len() >= MAX_DEVICES
                {
                    break;
                }
                devices.push(choice);
            }
        }
    }
    devices
}

/// The device that a standard name means.
pub(super) fn resolve(name: &str, options: &DeviceOptions, registry: &Registry) -> Result<Choice> {
    if name == "gpu" {
        let mut providers = GPUS.iter().filter_map(|name| registry.find(name));
        let best = providers.find(|provider| has_real_device(provider.as_ref(), options));
        let none = || {
            Error::new(
                ErrorKind::DeviceMissing,
                "no GPU is present; `placewise devices` says why",
            )
        };
        return best.map(Choice::first_of).ok_or_else(none);
    }
    if let Some(provider) = registry.find(name) {
        return Ok(Choice::first_of(provider));
    }
    if let Some((provider, ordinal)) = name.rsplit_once(':')
        && let Some(provider) = registry.find(provider)
        && let Ok(ordinal) = ordinal.parse()
        && device_name(provider.name(), ordinal) == name
    {
        return Ok(Choice {
            provider: provider.clone(),
            ordinal,
        });
    }
    if let Some(missing) = registry::absence(name) {
        return Err(Error::new(
            ErrorKind::DeviceMissing,
            format_args!("{name} is not available: {missing}"),
        ));
    }
    let known: Vec<_> = registry
        .providers
        .iter()
        .map(|provider| provider.name())
        .collect();
    let known = known.join(", ");
    Err(Error::options(format_args!(
        "there is no device named {name:?}; give auto, or some of gpu, {known}"
    )))
}

/// Refuses a limit on a name that no device could have. A limit on a device that is merely missing is harmless.
pub(super) fn check_limits(options: &DeviceOptions, registry: &Registry) -> Result<()> {
    for limit in options.limits.iter().filter(|limit| limit.device != "gpu") {
        if let Err(error) = resolve(&limit.device, options, registry)
            && error.is_refusal()
        {
            return Err(Error::options(format_args!("memory limit: {error}")));
        }
    }
    Ok(())
}

fn has_real_device(provider: &dyn Provider, options: &DeviceOptions) -> bool {
    if options.is_offline {
        return options.profiled(&device_name(provider.name(), 0)).is_some();
    }
    real_device(provider, 0).is_ok()
}
