//! What some adapters lack. Offers are made without an adapter, so each names its needs as guards and as set-ups
//! that cost nothing, and a device that lacks one rules out the offers that name it.

use placewise_cost_model::Work;
use placewise_program::region::Region;
use wgpu::{Features, Limits};

use super::wgsl::Recipe;
use crate::contract::{Fault, Setup, SetupKey, Unsupported};

const MIB: usize = 1 << 20;
/// Positions are 32-bit, and drivers stop just short of 2 GiB.
const LARGEST_BUFFER: usize = 2048 * MIB - 256;
const MOST_BUFFERS: usize = 40;

/// The features that an `f64` needs: its bits are read as a 64-bit integer.
pub(super) const F64_FEATURES: Features = Features::SHADER_F64.union(Features::SHADER_INT64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Demand {
    F64,
    /// Buffers of more than the first size, and up to the second.
    Bytes(usize, usize),
    /// More buffers in one dispatch than the first count, and up to the second.
    Buffers(usize, usize),
}

/// Something beyond what every adapter has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Need {
    pub name: &'static str,
    demand: Demand,
}

const NEEDS: [Need; 9] = [
    Need {
        name: "f64",
        demand: Demand::F64,
    },
    Need {
        name: "values over 128 MiB",
        demand: Demand::Bytes(128 * MIB, 256 * MIB),
    },
    Need {
        name: "values over 256 MiB",
        demand: Demand::Bytes(256 * MIB, 512 * MIB),
    },
    Need {
        name: "values over 512 MiB",
        demand: Demand::Bytes(512 * MIB, 1024 * MIB),
    },
    Need {
        name: "values over 1 GiB",
        demand: Demand::Bytes(1024 * MIB, LARGEST_BUFFER),
    },
    Need {
        name: "kernels with over 8 buffers",
        demand: Demand::Buffers(8, 16),
    },
    Need {
        name: "kernels with over 16 buffers",
        demand: Demand::Buffers(16, 28),
    },
    Need {
        name: "kernels with over 28 buffers",
        demand: Demand::Buffers(28, 32),
    },
    Need {
        name: "kernels with over 32 buffers",
        demand: Demand::Buffers(32, MOST_BUFFERS),
    },
];

impl Need {
    pub fn all_of(region: &Region, recipe: &Recipe) -> Result<Vec<Self>, Unsupported> {
        let values = region
            .inputs
            .iter()
            .chain(&region.outputs)
            .map(|&value| region.graph[value].bytes());
        let bytes = values.fold(recipe.scratch_bytes, usize::max);
        let buffers = recipe
            .launches
            .iter()
            .map(|launch| launch.places.len())
            .max()
            .unwrap_or(0);
        if bytes > LARGEST_BUFFER || buffers > MOST_BUFFERS {
            return Err(Unsupported(
                "the region's values are more than a WGSL kernel can address".into(),
            ));
        }
        let is_needed = |need: &Self| match need.demand {
            Demand::F64 => recipe.launches.iter().any(|launch| launch.uses_f64),
            Demand::Bytes(over, _) => bytes > over,
            Demand::Buffers(over, _) => buffers > over,
        };
        Ok(NEEDS.into_iter().filter(is_needed).collect())
    }

    /// The least need of each kind that a device does not meet. A region that has a greater one has this one too.
    pub fn unmet(features: Features, limits: &Limits) -> Vec<Self> {
        let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let is_unmet = |need: &Self| match need.demand {
            Demand::F64 => !features.contains(F64_FEATURES),
            Demand::Bytes(_, most) => largest < most as u64,
            Demand::Buffers(_, most) => {
                let beside_uniform = limits.max_buffers_and_acceleration_structures_per_shader_stage - 1;
                (limits.max_storage_buffers_per_shader_stage.min(beside_uniform) as usize) < most
            }
        };
        let mut unmet: Vec<_> = NEEDS.into_iter().filter(is_unmet).collect();
        unmet.dedup_by_key(|need| std::mem::discriminant(&need.demand));
        unmet
    }

    pub fn key(self) -> SetupKey {
        SetupKey::of(&("wgpu", self.demand))
    }

    pub fn setup(self) -> Setup {
        let work = Work {
            launches: 0,
            ..Work::new(super::prior::START, 0.0, 0)
        };
        Setup {
            key: self.key(),
            label: self.name,
            work,
            resident_bytes: 0,
        }
    }

    pub fn fault(self) -> Fault {
        Fault::Unavailable {
            setup: Some(self.key()),
            cause: format!("this adapter does not take {}", self.name),
            remedy: "such regions run on another device".into(),
        }
    }
}

/// Why a device cannot run even the regions that have no needs.
pub(super) fn shortfall(limits: &Limits) -> Option<&'static str> {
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
