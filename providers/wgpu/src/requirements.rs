//! What some adapters lack. Offers are made without an adapter, so each names its requirements as guards and as set-ups
//! that cost nothing. A device that does not meet a requirement has the offers that name it dropped.

use placewise_contract::{Fault, Region, Setup, SetupKey, Unsupported, Work};
use wgpu::{Features, Limits};

use super::wgsl::Recipe;

const MIB: usize = 1 << 20;
/// Positions are 32-bit, and drivers stop just short of 2 GiB.
const MAX_BUFFER_BYTES: usize = 2048 * MIB - 256;
const MAX_BUFFERS: usize = 40;

/// The features that an `f64` needs: its bits are read as a 64-bit integer.
const F64_FEATURES: Features = Features::SHADER_F64.union(Features::SHADER_INT64);
/// The features that are requested if the adapter has them.
#[cfg(not(target_family = "wasm"))]
pub(super) const OPTIONAL_FEATURES: Features = F64_FEATURES.union(Features::SHADER_F16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Capability {
    F64,
    /// Buffers of more than the first size, and up to the second.
    Bytes(usize, usize),
    /// More buffers in one dispatch than the first count, and up to the second.
    Buffers(usize, usize),
    F16,
}

/// Something beyond what every adapter has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Requirement {
    pub name: &'static str,
    capability: Capability,
}

const REQUIREMENTS: [Requirement; 10] = [
    Requirement {
        name: "f16",
        capability: Capability::F16,
    },
    Requirement {
        name: "f64",
        capability: Capability::F64,
    },
    Requirement {
        name: "values over 128 MiB",
        capability: Capability::Bytes(128 * MIB, 256 * MIB),
    },
    Requirement {
        name: "values over 256 MiB",
        capability: Capability::Bytes(256 * MIB, 512 * MIB),
    },
    Requirement {
        name: "values over 512 MiB",
        capability: Capability::Bytes(512 * MIB, 1024 * MIB),
    },
    Requirement {
        name: "values over 1 GiB",
        capability: Capability::Bytes(1024 * MIB, MAX_BUFFER_BYTES),
    },
    Requirement {
        name: "kernels with over 8 buffers",
        capability: Capability::Buffers(8, 16),
    },
    Requirement {
        name: "kernels with over 16 buffers",
        capability: Capability::Buffers(16, 28),
    },
    Requirement {
        name: "kernels with over 28 buffers",
        capability: Capability::Buffers(28, 32),
    },
    Requirement {
        name: "kernels with over 32 buffers",
        capability: Capability::Buffers(32, MAX_BUFFERS),
    },
];

impl Requirement {
    pub fn all_of(region: &Region, recipe: &Recipe) -> Result<Vec<Self>, Unsupported> {
        let values = region
            .inputs()
            .chain(region.outputs())
            .map(|value| value.byte_len());
        let bytes = values.fold(recipe.scratch_bytes, usize::max);
        let buffers = recipe
            .launches
            .iter()
            .map(|launch| launch.bindings.len())
            .max()
            .unwrap_or(0);
        if bytes > MAX_BUFFER_BYTES || buffers > MAX_BUFFERS {
            return Err(Unsupported(
                "the region's values are more than a WGSL kernel can address".into(),
            ));
        }
        let is_needed = |requirement: &Self| match requirement.capability {
            Capability::F64 => recipe.launches.iter().any(|launch| launch.uses_f64),
            Capability::F16 => recipe.launches.iter().any(|launch| launch.uses_f16),
            Capability::Bytes(over, _) => bytes > over,
            Capability::Buffers(over, _) => buffers > over,
        };
        Ok(REQUIREMENTS.into_iter().filter(is_needed).collect())
    }

    /// The lowest requirement of each kind that a device does not meet. An offer that names a higher one names it too.
    pub fn unmet(features: Features, limits: &Limits) -> Vec<Self> {
        let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let is_unmet = |requirement: &Self| match requirement.capability {
            Capability::F64 => !features.contains(F64_FEATURES),
            Capability::F16 => !features.contains(Features::SHADER_F16),
            Capability::Bytes(_, most) => largest < most as u64,
            Capability::Buffers(_, most) => {
                let beside_uniform = limits.max_buffers_and_acceleration_structures_per_shader_stage - 1;
                (limits.max_storage_buffers_per_shader_stage.min(beside_uniform) as usize) < most
            }
        };
        let mut unmet: Vec<_> = REQUIREMENTS.into_iter().filter(is_unmet).collect();
        unmet.dedup_by_key(|requirement| std::mem::discriminant(&requirement.capability));
        unmet
    }

    pub fn key(self) -> SetupKey {
        SetupKey::of(&("wgpu", self.capability))
    }

    pub fn setup(self) -> Setup {
        let work = Work::new(super::prior::START, 0.0, 0).with_launches(0);
        Setup {
            key: self.key(),
            label: self.name,
            work,
            resident_bytes: 0,
        }
    }

    pub fn cause(self) -> String {
        format!("this adapter does not take {}", self.name)
    }

    pub fn fault(self) -> Fault {
        let remedy = match self.capability {
            Capability::F16 => "f16 values are packed in 32-bit words instead",
            _ => "such regions run on another device",
        };
        Fault::Unavailable {
            setup: Some(self.key()),
            cause: self.cause(),
            remedy: remedy.into(),
        }
    }
}

/// What a device lacks of the limits that every shader assumes.
pub(super) fn missing_baseline(limits: &Limits) -> Option<&'static str> {
    let threads = limits
        .max_compute_invocations_per_workgroup
        .min(limits.max_compute_workgroup_size_x);
    let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    let checks = [
        (
            threads as usize >= super::wgsl::THREADS,
            "workgroups of 256 threads",
        ),
        (
            limits.max_compute_workgroup_storage_size >= 16 << 10,
            "16 KiB of workgroup memory",
        ),
        (
            limits.max_storage_buffers_per_shader_stage >= 8,
            "8 storage buffers",
        ),
        (largest >= 128 * MIB as u64, "buffers of 128 MiB"),
    ];
    checks
        .into_iter()
        .find(|(is_met, _)| !is_met)
        .map(|(_, lacked)| lacked)
}
