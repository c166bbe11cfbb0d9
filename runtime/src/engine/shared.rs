//! What all programs of one engine share, and how its devices are started.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use placewise_placement::{Session, SessionOptions};
use placewise_providers::contract::{Device, Fault, Provider};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::builder::{EngineBuilder, Settings};
use super::registry::{Registry, standard_name};
use super::report::Tallies;
use super::selection::{self, Mode};
use super::site::{HOST, MOST_SITES, Site, Sites, Started, site_name};
use super::{Counters, Warning, WarningKind};
use crate::function::Compiled;
use crate::memory::Memory;
use crate::script::Frames;
use crate::{Error, ErrorKind, Result, lock};

pub(crate) struct Shared {
    pub settings: Settings,
    pub mode: Mode,
    pub registry: Registry,
    pub sites: Sites,
    pub host: Arc<Memory>,
    pub session: Mutex<Session>,
    /// Part of each decision's key, so that a session that was saved on another machine teaches nothing.
    pub machine_id: u64,
    pub frames: Frames,
    pub tallies: Tallies,
    programs: Mutex<Vec<Weak<Compiled>>>,
    warnings: Mutex<Warnings>,
    born: Instant,
}

#[derive(Default)]
struct Warnings {
    untaken: Vec<Warning>,
    given: FxHashSet<String>,
}

impl Shared {
    pub fn new(builder: EngineBuilder) -> Result<Self> {
        let EngineBuilder {
            settings,
            added,
            session,
        } = builder;
        check_counts(&settings)?;
        let mut registry = Registry::new(&settings.providers);
        #[cfg(feature = "ort")]
        registry.providers.extend(super::ort::providers(
            &settings.providers,
            settings.optimization,
            registry.threads(),
        ));
        for provider in added {
            check_name(provider.name(), &registry)?;
            registry.providers.push(provider);
        }
        let selection = selection::select(&settings.devices, &registry, &|found| {
            is_present(&settings, found)
        })?;
        let cpu = registry.providers[HOST].clone();
        let device = nth_device(cpu.as_ref(), 0).map_err(|fault| missing("cpu", &fault))?;
        let shared = Self {
            machine_id: FxBuildHasher.hash_one((&device.info().hardware, registry.threads())),
            host: Memory::new(HOST, device, None, limit_of(&settings, "cpu", "cpu")),
            mode: selection.mode,
            session: Mutex::new(open_session(&settings, session)?),
            sites: Sites::default(),
            frames: Frames::default(),
            tallies: Tallies::default(),
            programs: Mutex::default(),
            warnings: Mutex::default(),
            born: Instant::now(),
            settings,
            registry,
        };
        for (provider, ordinal) in [(cpu, 0)].into_iter().chain(selection.devices) {
            let too_many = || Error::options(format_args!("an engine has at most {MOST_SITES} devices"));
            shared.add_site(provider, ordinal).ok_or_else(too_many)?;
        }
        shared.check_limits()?;
        shared.find_named_devices(selection.missing)?;
        Ok(shared)
    }

    fn add_site(&self, provider: Arc<dyn Provider>, ordinal: usize) -> Option<&Site> {
        let limit = limit_of(
            &self.settings,
            &site_name(provider.name(), ordinal),
            provider.name(),
        );
        self.sites.add(|index| {
            let site = Site::new(index, provider, ordinal, limit);
            if let Some(described) = self.settings.described(&site.name) {
                let mut state = lock(&site.state);
                state.rates = Arc::new(described.rates_over(site.provider.prior()));
                state.installed_bytes = described.memory_bytes;
            }
            site
        })
    }

    fn check_limits(&self) -> Result<()> {
        for (name, _) in self.settings.limits.iter().filter(|(name, _)| name != "gpu") {
            match selection::resolve(name, &self.registry, &|_| true) {
                Err(error) if error.is_refusal() => {
                    return Err(Error::options(format_args!("memory limit: {error}")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Starts the host and the devices that were named, or for another machine, looks them up in its profile.
    fn find_named_devices(&self, mut absent: Vec<Error>) -> Result<()> {
        if self.settings.is_imagined && self.mode == Mode::Auto {
            for provider in &self.registry.providers[1..] {
                let is_described = |&ordinal: &usize| {
                    self.settings
                        .described(&site_name(provider.name(), ordinal))
                        .is_some()
                };
                for ordinal in (1..MOST_SITES)
                    .take_while(is_described)
                    .filter(|_| !provider.name().contains(':'))
                {
                    self.add_site(provider.clone(), ordinal);
                }
            }
        }
        for site in self.sites.iter() {
            if !self.settings.is_imagined && (site.index == HOST || self.mode != Mode::Auto) {
                absent.extend(self.start(site).err().map(|fault| missing(&site.name, &fault)));
            } else if self.settings.is_imagined
                && site.index != HOST
                && self.settings.described(&site.name).is_none()
            {
                lock(&site.state).out = Some("the profile does not describe it".into());
                let cause = format_args!("the profile does not describe {}", site.name);
                absent.extend((self.mode != Mode::Auto).then(|| Error::new(ErrorKind::DeviceMissing, cause)));
            }
        }
        for error in absent {
            if self.mode == Mode::Required {
                return Err(error);
            }
            self.warn(WarningKind::DeviceMissing, error.to_string());
        }
        Ok(())
    }

    /// Loads a site's driver, once. A site that is not there is out of all plans from then on.
    pub fn start<'a>(&self, site: &'a Site) -> Result<&'a Started, Fault> {
        let started = site.started.get_or_init(|| {
            self.open(site).inspect_err(|fault| {
                tracing::debug!(device = &*site.name, %fault, "not available");
                lock(&site.state).out = Some(fault.to_string().into());
                if self.mode == Mode::Auto && !matches!(fault, Fault::Unavailable { .. }) {
                    self.warn(WarningKind::DeviceMissing, fault.to_string());
                }
            })
        });
        started.as_ref().map_err(Fault::clone)
    }

    fn open(&self, site: &Site) -> Result<Started, Fault> {
        let device = nth_device(site.provider.as_ref(), site.ordinal)?;
        if self.mode == Mode::Auto && device.info().is_software {
            let remedy = format!("ask for {} by name to use it", site.provider.name());
            return Err(Fault::Unavailable {
                setup: None,
                cause: "it is an emulated GPU".into(),
                remedy,
            });
        }
        if self.mode == Mode::Auto && site.ordinal == 0 {
            for ordinal in 1..site.provider.devices()?.len() {
                self.add_site(site.provider.clone(), ordinal);
            }
        }
        self.compare_with_profile(site, device.as_ref());
        let memory = match site.memory {
            HOST => self.host.clone(),
            index => Memory::new(index, device.clone(), Some(self.host.clone()), site.limit),
        };
        Ok(Started { device, memory })
    }

    fn compare_with_profile(&self, site: &Site, device: &dyn Device) {
        let info = device.info();
        let mut state = lock(&site.state);
        state.installed_bytes = info.memory_bytes;
        let profile = self.settings.profile.as_ref();
        if let Some(mismatch) = profile.and_then(|profile| profile.mismatch(info, self.registry.threads())) {
            state.rates = Arc::new(site.provider.prior());
            self.warn(
                WarningKind::ProfileIgnored,
                format!("{mismatch}, so built-in rates are used"),
            );
        }
    }

    /// The site that a user's name means.
    pub fn site_named(&self, name: &str) -> Result<&Site> {
        let name = standard_name(name);
        let (provider, ordinal) =
            selection::resolve(&name, &self.registry, &|found| is_present(&self.settings, found))?;
        if ordinal > 0 && !self.settings.is_imagined {
            // A provider's later devices are found when its first is started.
            self.sites
                .iter()
                .filter(|site| site.answers_to(provider.name()))
                .take(1)
                .for_each(|first| drop(self.start(first)));
        }
        let wanted = site_name(provider.name(), ordinal);
        let mut sites = self.sites.iter();
        sites
            .clone()
            .find(|site| *site.name == wanted)
            .or_else(|| sites.find(|site| site.answers_to(&name)))
            .ok_or_else(|| {
                Error::options(format_args!(
                    "{name} is not among this engine's devices ({})",
                    self.settings.devices
                ))
            })
    }

    /// The device that a user's name means, started.
    pub fn device_named(&self, name: &str) -> Result<&Started> {
        let site = self.site_named(name)?;
        self.check_is_real()?;
        self.start(site).map_err(|fault| missing(&site.name, &fault))
    }

    /// The sites that may run an operator that placewise lacks.
    pub fn foreign_sites(&self) -> impl Iterator<Item = &Site> {
        self.sites
            .iter()
            .filter(|site| site.provider.runs_foreign_operators())
    }

    pub fn check_is_real(&self) -> Result<()> {
        match self.settings.is_imagined {
            true => Err(Error::options(
                "this engine plans for another machine, so it runs nothing",
            )),
            false => Ok(()),
        }
    }

    /// A memory that a prepared plan uses.
    #[inline]
    pub fn memory(&self, index: usize) -> &Arc<Memory> {
        if index == HOST {
            &self.host
        } else {
            &self.sites[index]
                .running()
                .expect("its device was started")
                .memory
        }
    }

    /// Nanoseconds since the engine was made.
    pub fn now_ns(&self) -> u64 {
        self.settings
            .clock
            .as_ref()
            .map_or_else(|| self.born.elapsed().as_nanos() as u64, |clock| clock())
    }

    /// Reports something, unless it was reported before.
    pub fn warn(&self, kind: WarningKind, message: String) {
        const MOST_REMEMBERED: usize = 1024;
        let mut warnings = lock(&self.warnings);
        if warnings.given.len() == MOST_REMEMBERED {
            warnings.given.clear();
        }
        if warnings.given.insert(message.clone()) {
            tracing::warn!("{message}");
            if warnings.untaken.len() < MOST_REMEMBERED {
                warnings.untaken.push(Warning { kind, message });
            }
        }
    }

    pub fn take_warnings(&self) -> Vec<Warning> {
        let devices = self.sites.iter().filter_map(Site::running);
        for message in devices.flat_map(|started| started.device.take_cache_warnings()) {
            self.warn(WarningKind::Cache, message);
        }
        std::mem::take(&mut lock(&self.warnings).untaken)
    }

    pub fn enrol(&self, program: &Arc<Compiled>) {
        let mut programs = lock(&self.programs);
        if programs.len() == programs.capacity() {
            programs.retain(|program| program.strong_count() > 0);
        }
        programs.push(Arc::downgrade(program));
    }

    /// Every compiled program that is still alive.
    pub fn programs(&self) -> Vec<Arc<Compiled>> {
        lock(&self.programs).iter().filter_map(Weak::upgrade).collect()
    }

    pub fn memories(&self) -> impl Iterator<Item = &Arc<Memory>> {
        let devices = self
            .sites
            .iter()
            .filter(|site| site.memory != HOST)
            .filter_map(Site::running);
        [&self.host]
            .into_iter()
            .chain(devices.map(|started| &started.memory))
    }

    pub fn counters(&self) -> Counters {
        let tallies = &self.tallies;
        Counters {
            plans_solved: tallies.plans_solved.get(),
            plans_widened: tallies.plans_widened.get(),
            plans_cached: self
                .programs()
                .iter()
                .map(|program| lock(&program.cache).len() as u64)
                .sum(),
            regions_prepared: tallies.regions_prepared.get(),
            setups_done: tallies.setups_done.get(),
            graphs_captured: tallies.graphs_captured.get(),
            graphs_replayed: tallies.graphs_replayed.get(),
            calls_sampled: tallies.calls_sampled.get(),
            fallbacks: tallies.fallbacks.get(),
            uploaded_bytes: self
                .memories()
                .map(|memory| memory.uploaded_bytes.load(Relaxed))
                .sum(),
            downloaded_bytes: self
                .memories()
                .map(|memory| memory.downloaded_bytes.load(Relaxed))
                .sum(),
            memory: self.memories().map(|memory| memory.usage()).collect(),
        }
    }
}

impl Drop for Shared {
    /// Tensors may keep a memory alive, and should not keep its pool.
    fn drop(&mut self) {
        self.memories().for_each(|memory| _ = memory.trim());
    }
}

fn open_session(settings: &Settings, saved: Option<String>) -> Result<Session> {
    let mut options = SessionOptions::default();
    (options.frozen, options.capacity) = (settings.is_frozen, settings.cached_plans.saturating_mul(2));
    let mut session = Session::with_options(options);
    saved
        .map(|json| session.restore(json))
        .transpose()
        .map_err(Error::options)?;
    Ok(session)
}

fn check_counts(settings: &Settings) -> Result<()> {
    let counts = [
        ("threads", settings.providers.threads == Some(0)),
        ("concurrent regions", settings.concurrent_regions == 0),
        ("expected calls", settings.expected_calls == Some(0)),
        ("cached plans", settings.cached_plans == 0),
    ];
    match counts.into_iter().find(|&(_, is_zero)| is_zero) {
        Some((what, _)) => Err(Error::options(format_args!(
            "the number of {what} must be at least 1"
        ))),
        None => Ok(()),
    }
}

fn check_name(name: &str, registry: &Registry) -> Result<()> {
    let is_plain =
        |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "_-:".contains(letter);
    if name.is_empty() || name.len() > 32 || !name.chars().all(is_plain) {
        return Err(Error::options(format_args!(
            "a provider's name is 1 to 32 of a-z, 0-9, _ and -, not {name:?}"
        )));
    }
    if ["auto", "gpu"].contains(&name) || standard_name(name) != name || registry.find(name).is_some() {
        return Err(Error::options(format_args!(
            "the provider name {name:?} is taken"
        )));
    }
    Ok(())
}

fn limit_of(settings: &Settings, site: &str, provider: &str) -> Option<u64> {
    let is_gpu = super::registry::GPUS.contains(&provider);
    let applies = |name: &str| name == site || name == provider || is_gpu && name == "gpu";
    settings
        .limits
        .iter()
        .filter(|(name, _)| applies(name))
        .map(|&(_, bytes)| bytes)
        .min()
}

fn is_present(settings: &Settings, provider: &dyn Provider) -> bool {
    if settings.is_imagined {
        return settings.described(&site_name(provider.name(), 0)).is_some();
    }
    nth_device(provider, 0).is_ok_and(|device| !device.info().is_software)
}

fn nth_device(provider: &dyn Provider, ordinal: usize) -> Result<Arc<dyn Device>, Fault> {
    let devices = provider.devices()?;
    devices.get(ordinal).cloned().ok_or_else(|| Fault::Unavailable {
        setup: None,
        cause: format!("{} has {} devices", provider.name(), devices.len()),
        remedy: "`placewise devices` lists them".into(),
    })
}

fn missing(device: &str, fault: &Fault) -> Error {
    Error::new(
        ErrorKind::DeviceMissing,
        format_args!("{device} is not available: {fault}"),
    )
}
