//! An engine's live table of devices, and how each is started.

use std::ops::Index;
use std::sync::{Arc, Mutex, Once, OnceLock};

use placewise_providers::contract::{Device, DeviceInfo, DeviceProperties, Fault, MemorySpace, Provider};
use placewise_providers::threads::ThreadPool;

use super::device::{DeviceState, device_name};
use super::ids::{Id, MAX_DEVICES};
use super::registry::{Registry, standard_name};
use super::selection::{self, Choice};
use super::warnings::Warnings;
use super::{
    DeviceEntry, DeviceId, DeviceOptions, DeviceSet, DeviceSpec, MemoryId, Mode, PerDevice, PerMemory,
    Warning, WarningKind,
};
use crate::error::{Error, ErrorKind, Result};
use crate::optimization::Optimization;
use crate::sync::lock;

/// The table only grows, so calls read it with no lock. It grows after it is made when a provider that is started
/// turns out to have several devices.
pub(crate) struct Devices {
    pub options: DeviceOptions,
    pub mode: Mode,
    pub warnings: Warnings,
    pub(super) registry: Registry,
    entries: PerDevice<OnceLock<DeviceEntry>>,
    memories: PerMemory<OnceLock<MemoryEntry>>,
    /// Held while a device is added, so that devices and memories are numbered in the same order.
    adding: Mutex<()>,
    fallback_added: Once,
}

struct MemoryEntry {
    owner: DeviceId,
    limit: Option<u64>,
}

impl Devices {
    /// Starts the host and the devices that were asked for by name.
    pub fn new(options: DeviceOptions, optimization: Optimization) -> Result<Self> {
        let registry = Registry::new(&options.providers, optimization)?;
        let selection = selection::select(&options, &registry)?;
        let devices = Self {
            mode: selection.mode,
            warnings: Warnings::default(),
            entries: PerDevice::default(),
            memories: PerMemory::default(),
            adding: Mutex::default(),
            fallback_added: Once::new(),
            options,
            registry,
        };
        for choice in selection.devices {
            if !devices.add(choice, false) {
                return Err(Error::options(format_args!(
                    "an engine has at most {MAX_DEVICES} devices"
                )));
            }
        }
        selection::check_limits(&devices.options, &devices.registry)?;
        let mut missing = selection.missing;
        if devices.options.is_offline {
            missing.extend(devices.find_in_profile());
        } else {
            missing.extend(devices.start_named());
        }
        for error in missing {
            if devices.mode == Mode::Required {
                return Err(error);
            }
            devices
                .warnings
                .warn(WarningKind::DeviceMissing, error.to_string());
        }
        Ok(devices)
    }

    /// Returns `false` if the table is full.
    fn add(&self, Choice { provider, ordinal }: Choice, is_fallback: bool) -> bool {
        let name = device_name(provider.name(), ordinal);
        let state = match self.options.profiled(&name) {
            Some(profiled) => DeviceState {
                rates: Arc::new(profiled.rates_over(provider.prior())),
                installed_bytes: profiled.memory_bytes,
                ..DeviceState::default()
            },
            None => DeviceState {
                rates: Arc::new(provider.prior()),
                ..DeviceState::default()
            },
        };
        let _adding = lock(&self.adding);
        let count = self.iter().count();
        if count == MAX_DEVICES {
            return false;
        }
        let id = DeviceId::new(count);
        let mut memory = MemoryId::HOST;
        if id == DeviceId::HOST || provider.memory() == MemorySpace::Device {
            memory = MemoryId::new(self.memories.values().map_while(OnceLock::get).count());
            let limit = self.options.limit_for(&name, provider.name());
            self.memories[memory].get_or_init(|| MemoryEntry { owner: id, limit });
        }
        let spec = DeviceSpec {
            id,
            name: name.into(),
            provider,
            ordinal,
            memory,
            is_fallback,
        };
        let entry = DeviceEntry::new(spec, state);
        if is_fallback {
            entry.disable("it only runs the operators that placewise lacks");
        }
        self.entries[id].get_or_init(|| entry);
        true
    }

    /// Returns an error for each device that is not there.
    fn start_named(&self) -> Vec<Error> {
        let mut missing = Vec::new();
        for device in self.iter() {
            if (device.is_host() || self.mode != Mode::Auto)
                && let Err(error) = self.require(device.id)
            {
                missing.push(error);
            }
        }
        missing
    }

    /// Disables the devices that the profile does not describe, and returns an error for each that was named.
    fn find_in_profile(&self) -> Vec<Error> {
        let mut missing = Vec::new();
        for device in self.iter().skip(1) {
            if self.options.profiled(&device.name).is_none() {
                device.disable("the profile does not describe it");
                if self.mode != Mode::Auto {
                    let cause = format_args!("the profile does not describe {}", device.name);
                    missing.push(Error::new(ErrorKind::DeviceMissing, cause));
                }
            }
        }
        missing
    }

    pub fn iter(&self) -> impl Iterator<Item = &DeviceEntry> + Clone {
        self.entries.values().map_while(OnceLock::get)
    }

    /// The device that allocates in a memory.
    #[inline]
    pub fn owner_of(&self, memory: MemoryId) -> &DeviceEntry {
        &self[self.memory(memory).owner]
    }

    /// The user's limit on a memory.
    pub fn limit_of(&self, memory: MemoryId) -> Option<u64> {
        self.memory(memory).limit
    }

    #[inline]
    fn memory(&self, memory: MemoryId) -> &MemoryEntry {
        self.memories[memory].get().expect("ids come from the table")
    }

    /// Whether a call that must do without some devices may keep values in a memory.
    #[inline]
    pub fn is_usable(&self, memory: MemoryId, excluded: DeviceSet) -> bool {
        let owner = self.owner_of(memory);
        !excluded.contains(owner.id) && !owner.is_disabled()
    }

    /// The host threads that the engine's providers share.
    pub fn thread_pool(&self) -> &ThreadPool {
        &self.registry.thread_pool
    }

    /// The name of the host's processor.
    pub fn host_hardware(&self) -> String {
        let host = nth_device(self[DeviceId::HOST].provider.as_ref(), 0);
        host.map(|host| host.info().hardware.clone()).unwrap_or_default()
    }

    /// Loads a device's driver, once. A device that is not there is disabled.
    pub fn start(&self, device: DeviceId) -> Result<&Arc<dyn Device>, Fault> {
        let device = &self[device];
        let opened = device.opened.get_or_init(|| {
            let opened = self.open(device);
            if let Err(fault) = &opened {
                tracing::debug!(device = &*device.name, %fault, "not available");
                device.disable(&fault.to_string());
                if self.mode == Mode::Auto && !matches!(fault, Fault::Unavailable { .. }) {
                    self.warnings.warn(WarningKind::DeviceMissing, fault.to_string());
                }
            }
            opened
        });
        opened.as_ref().map_err(Fault::clone)
    }

    /// Starts a device that the user asked for.
    pub fn require(&self, device: DeviceId) -> Result<&Arc<dyn Device>> {
        self.check_is_online()?;
        self.start(device).map_err(|fault| {
            let cause = format_args!("{} is not available: {fault}", self[device].name);
            Error::new(ErrorKind::DeviceMissing, cause)
        })
    }

    /// Finds out whether a device is there, so that later snapshots do not merely assume it. An offline engine has
    /// its profile's word for that.
    pub fn probe(&self, device: DeviceId) {
        if !self.options.is_offline {
            _ = self.start(device);
        }
    }

    pub fn check_is_online(&self) -> Result<()> {
        if self.options.is_offline {
            return Err(Error::options(
                "this engine plans for another machine, so it runs nothing",
            ));
        }
        Ok(())
    }

    fn open(&self, entry: &DeviceEntry) -> Result<Arc<dyn Device>, Fault> {
        let device = match self.mode {
            Mode::Auto => real_device(entry.provider.as_ref(), entry.ordinal)?,
            _ => nth_device(entry.provider.as_ref(), entry.ordinal)?,
        };
        if self.mode == Mode::Auto && entry.ordinal == 0 {
            for ordinal in 1..entry.provider.devices()?.len() {
                let provider = entry.provider.clone();
                self.add(Choice { provider, ordinal }, false);
            }
        }
        self.take_properties(entry, device.info(), device.properties()?);
        self.load_timings(entry, device.info());
        Ok(device)
    }

    /// Replaces what was assumed about a device with what it reports.
    fn take_properties(&self, entry: &DeviceEntry, info: &DeviceInfo, properties: DeviceProperties) {
        let prior = properties.prior.unwrap_or_else(|| entry.provider.prior());
        let profile = self.options.profile.as_ref();
        let mismatch = profile.and_then(|profile| profile.mismatch(info, self.thread_pool().threads()));
        let rates = match (self.options.profiled(&entry.name), mismatch) {
            (_, Some(mismatch)) => {
                let message = format!("{mismatch}, so built-in rates are used");
                self.warnings.warn(WarningKind::ProfileIgnored, message);
                prior
            }
            (Some(profiled), None) => profiled.rates_over(prior),
            (None, None) if profile.is_some() && entry.id == DeviceId::HOST => {
                let message = format!(
                    "the profile has no device named {}, so built-in rates are used",
                    entry.name
                );
                self.warnings.warn(WarningKind::ProfileIgnored, message);
                prior
            }
            (None, None) => prior,
        };
        let mut bytes = properties.free_bytes.or(info.memory_bytes);
        if properties.shares_host_memory {
            // The planner takes memories to be separate, so each of the two gets a part.
            bytes = bytes.map(|bytes| bytes / 2);
            let host_bytes = &mut lock(&self[DeviceId::HOST].state).installed_bytes;
            *host_bytes = host_bytes.map(|host_bytes| host_bytes - bytes.unwrap_or(0).min(host_bytes / 2));
        }
        let mut state = lock(&entry.state);
        state.rates = Arc::new(rates);
        state.installed_bytes = bytes;
        state.unsupported = properties.unsupported.into();
        state.watchdog_ns = properties.watchdog_ns;
        state.peers = properties.peers.into();
    }

    /// The device that a user's name means.
    pub fn named(&self, name: &str) -> Result<&DeviceEntry> {
        if let Some(device) = self.iter().find(|device| *device.name == *name) {
            return Ok(device);
        }
        let name = standard_name(name);
        let Choice { provider, ordinal } = selection::resolve(&name, &self.options, &self.registry)?;
        // A provider's later devices are found when its first is started.
        if ordinal > 0
            && let Some(first) = self.iter().find(|device| device.answers_to(provider.name()))
        {
            self.probe(first.id);
        }
        let full_name = device_name(provider.name(), ordinal);
        let exact = self.iter().find(|device| *device.name == full_name);
        exact
            .or_else(|| self.iter().find(|device| device.answers_to(&name)))
            .ok_or_else(|| {
                Error::options(format_args!(
                    "{name} is not among this engine's devices ({})",
                    self.options.names
                ))
            })
    }

    /// The devices that may run an operator that placewise lacks.
    pub fn for_foreign_operators(&self) -> impl Iterator<Item = &DeviceEntry> {
        let able = || {
            self.iter()
                .filter(|device| device.provider.runs_foreign_operators())
        };
        // It joins the table only now, so that the plans of other models do not mention it.
        self.fallback_added.call_once(|| {
            if self.options.providers.ort_is_fallback
                && able().next().is_none()
                && let Some(provider) = self.registry.find("ort:cpu")
            {
                self.add(Choice::first_of(provider), true);
            }
        });
        able()
    }

    /// A device's description, whether or not it is among this engine's. It loads the driver, and starts nothing.
    pub fn describe(&self, name: &str) -> Result<super::DeviceInfo> {
        let choice = selection::resolve(&standard_name(name), &self.options, &self.registry)?;
        let is_named = self.mode != Mode::Auto && self.iter().any(|entry| *entry.name == choice.name());
        let find = if is_named { nth_device } else { real_device };
        let missing = |fault| {
            Error::new(
                ErrorKind::DeviceMissing,
                format_args!("{name} is not available: {fault}"),
            )
        };
        Ok(super::DeviceInfo::of(
            find(choice.provider.as_ref(), choice.ordinal)
                .map_err(missing)?
                .info(),
        ))
    }

    pub fn take_warnings(&self) -> Vec<Warning> {
        for device in self.iter().filter_map(DeviceEntry::running) {
            for message in device.take_cache_warnings() {
                self.warnings.warn(WarningKind::Cache, message);
            }
        }
        self.warnings.take()
    }
}

impl Index<DeviceId> for Devices {
    type Output = DeviceEntry;

    #[inline]
    fn index(&self, device: DeviceId) -> &DeviceEntry {
        self.entries[device].get().expect("ids come from the table")
    }
}

/// As [`nth_device`], unless it is emulated.
pub(super) fn real_device(provider: &dyn Provider, ordinal: usize) -> Result<Arc<dyn Device>, Fault> {
    let device = (!provider.is_only_emulated())
        .then(|| nth_device(provider, ordinal))
        .transpose()?;
    device
        .filter(|device| !device.info().is_software)
        .ok_or_else(|| Fault::Unavailable {
            setup: None,
            cause: "it has no GPU, or only an emulated one".into(),
            remedy: format!("ask for {} by name to use that", provider.name()),
        })
}

pub(super) fn nth_device(provider: &dyn Provider, ordinal: usize) -> Result<Arc<dyn Device>, Fault> {
    let devices = provider.devices()?;
    devices.get(ordinal).cloned().ok_or_else(|| Fault::Unavailable {
        setup: None,
        cause: format!("{} has {} devices", provider.name(), devices.len()),
        remedy: "`placewise devices` lists them".into(),
    })
}
