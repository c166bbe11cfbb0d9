//! Finds the cheapest valid placement of a program's regions on devices, and proves it.
//!
//! Describe the machine and the program as a [`Problem`], [`solve`] it, and run the steps and transfers of
//! the [`Plan`]. The crate knows no tensors and no device APIs, and has no thread, file or clock of its own.
//!
//! ```
//! use placewise_placement::*;
//!
//! let mut builder = Problem::builder();
//! let vram = builder.add_memory(Memory::new("cuda:0").with_capacity(1 << 30));
//! let gpu = builder.add_device(Device::new("cuda:0", vram));
//! builder.add_link(Link::new(MemoryId::HOST, vram, 5_000, 10_000_000_000));
//! builder.add_link(Link::new(vram, MemoryId::HOST, 5_000, 10_000_000_000));
//!
//! let x = builder.add_value(Value::new("x", 4_000_000).starting_in(MemoryId::HOST));
//! let y = builder.add_value(Value::new("y", 4_000_000).ending_in(MemoryId::HOST));
//! let fft = builder.add_region(Region::new("fft").reading([x]).writing([y]));
//! builder.add_candidate(Candidate::new("simd", fft, CandidateKind::CpuLibrary, Cost::execution(3_000_000)));
//! builder.add_candidate(
//!     Candidate::new("cufft", fft, CandidateKind::ProviderLibrary, Cost::execution(60_000)).on(gpu, vram),
//! );
//!
//! let plan = solve(&builder.build()?)?;
//! assert_eq!(plan.steps[0].device, "cuda:0");
//! assert_eq!(plan.transfers.len(), 2);
//! assert_eq!(plan.stop, StopReason::Optimal);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod analysis;
mod check;
pub mod iopddl;
#[doc(hidden)]
pub mod json;
mod lists;
mod native;
mod network;
mod plan;
mod problem;
pub mod runmat;
mod schedule;
mod session;
mod solve;
mod solver;
#[doc(hidden)]
pub mod units;

pub use analysis::{
    Analysis, Change, Counterfactual, CurvePoint, Forced, Held, Load, Peak, Reason, Rejection, Resource,
};
pub use check::{CheckError, Fault, FaultKind, check};
pub use json::FormatError;
pub use placewise_cost_model::{Confidence, Cost, CostSource};
pub use plan::{Carried, PaidSetup, Plan, Step, StopReason, Transfer, UnplannedWork};
pub use problem::{
    Candidate, CandidateId, CandidateKind, Device, DeviceId, Guard, Lifetime, Link, LinkId, Memory, MemoryId,
    MemorySet, Name, Pin, Preparation, Problem, ProblemBuilder, ProblemError, Region, RegionGuard, RegionId,
    Residency, Setup, SetupId, Unsupported, Value, ValueId,
};
pub use session::{Advice, Invalidation, Observation, PlanKey, Session, SessionOptions};
pub use solve::{Infeasible, Limit, Shortfall, SolveError, Solver, solve};
