//! What an engine does about a device's faults.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use placewise_providers::contract::{Fault, SetupKey};

use super::{HOST, Shared, Site, WarningKind};
use crate::{Error, ErrorKind, lock};

/// A device that fails this many calls in a row is set aside.
const MOST_STRIKES: u32 = 3;

/// Why an attempt at a call did not finish.
#[derive(Debug)]
pub(crate) enum Failure {
    /// Trying elsewhere would not help.
    Final(Error),
    Device {
        site: usize,
        fault: Box<Fault>,
    },
}

impl Failure {
    #[cold]
    pub fn on(site: usize, fault: Fault) -> Self {
        Self::Device {
            site,
            fault: Box::new(fault),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// A fault that ends a call.
pub(crate) fn device_error(place: &str, fault: &Fault) -> Error {
    let kind = match fault {
        Fault::OutOfMemory { .. } => ErrorKind::OutOfMemory,
        Fault::Unavailable { .. } => ErrorKind::DeviceMissing,
        _ => ErrorKind::DeviceFailed,
    };
    Error::new(kind, format_args!("{place}: {fault}"))
}

impl Shared {
    /// Rules out the offers that need a set-up, or have a fingerprint, because one could not be prepared.
    pub fn ban(&self, site: &Site, key: SetupKey, fault: &Fault) {
        Arc::make_mut(&mut lock(&site.state).bans).insert(key, fault.to_string().into());
        self.warn(
            WarningKind::CandidateRemoved,
            format!("{}: {fault}; other candidates are used", site.name),
        );
    }

    /// Counts a failed call against a device, and sets the device aside if it is lost or keeps failing.
    pub fn blame(&self, site: &Site, fault: &Fault, may_set_aside: bool) {
        if let Some(started) = site.running() {
            started.memory.witness(fault);
        }
        // Memory that is short now may be free later.
        if let Fault::OutOfMemory { .. } = fault {
            if may_set_aside
                && site.memory != HOST
                && site.shortages.fetch_add(1, Relaxed) + 1 >= MOST_STRIKES
            {
                self.expect_less_memory(site);
            }
            return;
        }
        let strikes = site.strikes.fetch_add(1, Relaxed) + 1;
        let cause = match fault {
            Fault::Lost(_) | Fault::Unavailable { .. } => fault.to_string(),
            _ if strikes >= MOST_STRIKES && may_set_aside => {
                format!("{strikes} calls in a row failed: {fault}")
            }
            _ => return,
        };
        if site.index != HOST {
            self.set_aside(site, cause);
        }
    }

    /// Has later plans fit in what a device was seen to hold, or in half of what they last assumed.
    fn expect_less_memory(&self, site: &Site) {
        let held = site
            .running()
            .map_or(0, |started| started.memory.usage().peak_used_bytes);
        let bytes = {
            let mut state = lock(&site.state);
            let bytes = state
                .installed_bytes
                .map_or(held, |assumed| if held < assumed { held } else { assumed / 2 });
            *state.installed_bytes.insert(bytes)
        };
        let message = format!(
            "{} keeps running out of memory, so plans now take at most {bytes} bytes there",
            site.name
        );
        self.forget_plans(site, &message);
        site.running().inspect(|started| _ = started.memory.trim());
        self.warn(WarningKind::Fallback, message);
    }

    fn set_aside(&self, site: &Site, cause: String) {
        let message = format!("{} is set aside: {cause}", site.name);
        lock(&site.state).out.get_or_insert_with(|| cause.into());
        self.forget_plans(site, &message);
        site.running()
            .filter(|_| site.memory != HOST)
            .inspect(|started| _ = started.memory.trim());
        self.warn(WarningKind::DeviceSetAside, message);
    }

    /// Frees what cached plans and pools hold on a site that is out of memory, and says whether it is worth another
    /// try. It is not, if that did not help the last time.
    pub fn make_room(&self, site: &Site) -> bool {
        if site.index != HOST && site.is_short.swap(true, Relaxed) {
            return false;
        }
        self.forget_plans(site, &format!("{} ran out of memory", site.name));
        site.running().inspect(|started| _ = started.memory.trim());
        true
    }

    /// Drops the cached plans that use a site, with the weights that only they held, and the idle frames.
    fn forget_plans(&self, site: &Site, reason: &str) {
        self.programs()
            .iter()
            .for_each(|program| program.forget(reason, &|sites| sites & 1 << site.index != 0));
        self.frames.clear();
    }

    /// Notes that a call ran on these sites with no fault.
    #[inline]
    pub fn praise(&self, sites: u32) {
        for site in super::members(sites & !(1 << HOST)).map(|index| &self.sites[index]) {
            if site.strikes.load(Relaxed) != 0 || site.is_short.load(Relaxed) {
                site.strikes.store(0, Relaxed);
                site.is_short.store(false, Relaxed);
                site.shortages.store(0, Relaxed);
            }
        }
    }
}
