//! Warnings, and the list that holds them until the embedder takes them.

use std::fmt;
use std::sync::Mutex;

use rustc_hash::FxHashSet;

use crate::sync::lock;

/// Bounds the memory of an engine whose warnings are never taken.
const MAX_WARNINGS: usize = 1024;

/// Something that went otherwise than was asked or planned, though the results are right.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What sort of thing happened.
    pub kind: WarningKind,
    /// The device and the cause.
    pub message: String,
}

/// The sorts of [`Warning`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// A device that was listed is missing.
    DeviceMissing,
    /// Some of a device's candidates cannot be prepared or keep failing, and others take their place.
    CandidateRemoved,
    /// A device failed during a call, which was finished elsewhere.
    Fallback,
    /// A device is lost, and is no longer used; or it kept failing, and is not used for a while.
    DeviceSetAside,
    /// A profile describes other hardware, so built-in rates are used.
    ProfileIgnored,
    /// A file in the cache folder was damaged and has been made again, or could not be written.
    Cache,
    /// A saved plan's regions or candidates are not this release's, so only its devices are followed.
    SavedPlanAdapted,
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

#[derive(Default)]
pub(crate) struct Warnings(Mutex<State>);

#[derive(Default)]
struct State {
    untaken: Vec<Warning>,
    seen: FxHashSet<String>,
}

impl Warnings {
    /// Reports something, unless it was reported before.
    pub fn warn(&self, kind: WarningKind, message: String) {
        let mut state = lock(&self.0);
        if state.seen.len() == MAX_WARNINGS {
            state.seen.clear();
        }
        if state.seen.insert(message.clone()) {
            tracing::warn!("{message}");
            if state.untaken.len() < MAX_WARNINGS {
                state.untaken.push(Warning { kind, message });
            }
        }
    }

    pub(super) fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut lock(&self.0).untaken)
    }
}
