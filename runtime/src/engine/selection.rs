//! Turns `auto`, `cuda,cpu` or `gpu` into the sites of an engine.

use std::sync::Arc;

use placewise_providers::contract::Provider;

use super::registry::{self, GPUS, Registry, standard_name};
use super::site::site_name;
use crate::{Error, ErrorKind, Result};

/// How the devices were chosen, which says what happens when one is missing or fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Whatever is present, but for emulated devices.
    Auto,
    /// Those named. If the CPU is not among them, it runs only what none of them can.
    Listed { has_host: bool },
    /// One device other than the CPU, with no fallback.
    Required,
}

pub(super) struct Selection {
    pub mode: Mode,
    /// Providers other than the CPU, each with the position of a device.
    pub devices: Vec<(Arc<dyn Provider>, usize)>,
    /// The members of a list that are known to be missing, with the cause.
    pub missing: Vec<Error>,
}

/// `is_present` says whether a provider has a device that is not emulated.
pub(super) fn select(
    text: &str,
    registry: &Registry,
    is_present: &dyn Fn(&dyn Provider) -> bool,
) -> Result<Selection> {
    let mut names: Vec<_> = text.split(',').map(standard_name).collect();
    names.dedup();
    if names == ["auto"] {
        let devices = registry.providers[1..]
            .iter()
            .map(|provider| (provider.clone(), 0))
            .collect();
        return Ok(Selection {
            mode: Mode::Auto,
            devices,
            missing: Vec::new(),
        });
    }
    let has_host = names.iter().any(|name| name == "cpu");
    let mode = if names.len() == 1 && !has_host {
        Mode::Required
    } else {
        Mode::Listed { has_host }
    };
    let mut selection = Selection {
        mode,
        devices: Vec::new(),
        missing: Vec::new(),
    };
    for name in names.iter().filter(|name| *name != "cpu") {
        match resolve(name, registry, is_present) {
            Ok((provider, ordinal)) => {
                let is_same = |(other, at): &(Arc<dyn Provider>, usize)| {
                    other.name() == provider.name() && *at == ordinal
                };
                if !selection.devices.iter().any(is_same) {
                    selection.devices.push((provider, ordinal));
                }
            }
            Err(error) if error.kind() == ErrorKind::DeviceMissing => selection.missing.push(error),
            Err(error) => return Err(error),
        }
    }
    Ok(selection)
}

/// The provider that a standard name means, and the position of the device.
pub(super) fn resolve(
    name: &str,
    registry: &Registry,
    is_present: &dyn Fn(&dyn Provider) -> bool,
) -> Result<(Arc<dyn Provider>, usize)> {
    if name == "gpu" {
        let best = GPUS
            .iter()
            .filter_map(|name| registry.find(name))
            .find(|found| is_present(found.as_ref()));
        let none = || {
            Error::new(
                ErrorKind::DeviceMissing,
                "no GPU is present; `placewise devices` says why",
            )
        };
        return best.map(|provider| (provider.clone(), 0)).ok_or_else(none);
    }
    let numbered = || {
        let (provider, ordinal) = name.rsplit_once(':')?;
        let ordinal = ordinal.parse().ok()?;
        (site_name(provider, ordinal) == name).then_some((registry.find(provider)?, ordinal))
    };
    if let Some((provider, ordinal)) = registry
        .find(name)
        .map(|provider| (provider, 0))
        .or_else(numbered)
    {
        return Ok((provider.clone(), ordinal));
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
