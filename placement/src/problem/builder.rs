//! Putting a problem together.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::json::Version;

/// A placement problem: a machine, a program's regions in the order that they run, and candidates for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Problem")]
pub(crate) struct Parts {
    /// The version of this format.
    pub version: Version<2>,
    /// The number of calls that one-off costs are spread over. Without one they cost nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_calls: Option<u64>,
    /// Whether devices and links work at once, so that a call takes as long as its schedule, and not as its sum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrent: bool,
    /// The memories, the host's first.
    pub memories: Vec<Memory>,
    /// The devices, the host first.
    pub devices: Vec<Device>,
    /// The ways to copy between memories.
    #[serde(default)]
    pub links: Vec<Link>,
    /// The one-off work that candidates name.
    #[serde(default)]
    pub setups: Vec<Setup>,
    /// The values that regions read and write.
    #[serde(default)]
    pub values: Vec<Value>,
    /// The regions, in the order that they run.
    pub regions: Vec<Region>,
    /// The ways to run the regions.
    pub candidates: Vec<Candidate>,
}

impl Parts {
    fn lowest_version(&self) -> Version<2> {
        let is_new_value =
            |value: &Value| value.evictable || value.carried_to.is_some() || value.overwrites.is_some();
        let is_new_link = |link: &Link| link.weights_only || !link.occupies.is_empty();
        let is_new = self.concurrent
            || self.values.iter().any(is_new_value)
            || self.links.iter().any(is_new_link)
            || self.memories.iter().any(|memory| memory.exempt_bytes > 0);
        Version(if is_new { 2 } else { 1 })
    }
}

/// Collects the parts of a [`Problem`]. Nothing is checked until [`build`](Self::build).
///
/// It starts with the host: the device `cpu` and the memory `host`. The methods that take an id panic if it
/// did not come from this builder.
///
/// ```
/// use placewise_placement::*;
///
/// let mut builder = Problem::builder();
/// builder.set_expected_calls(10);
/// let compile = builder.add_setup(Setup::new("compile the loop", 40_000));
/// let body = builder.add_region(Region::new("loop body").with_executions(100));
/// builder.add_candidate(Candidate::new("interpret", body, CandidateKind::SharedRuntime, Cost::execution(90)));
/// let native = Candidate::new("compiled", body, CandidateKind::GenericNativeCpu, Cost::execution(10));
/// let native = builder.add_candidate(native.with_setup(compile));
///
/// let plan = solve(&builder.build()?)?;
/// assert_eq!(plan.steps[0].candidate, native);
/// assert_eq!(plan.predicted_ns, 1_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ProblemBuilder(pub(crate) Parts);

impl Default for ProblemBuilder {
    fn default() -> Self {
        Self(Parts {
            version: Version(1),
            expected_calls: None,
            concurrent: false,
            memories: vec![Memory::new("host")],
            devices: vec![Device::new("cpu", MemoryId::HOST)],
            links: Vec::new(),
            setups: Vec::new(),
            values: Vec::new(),
            regions: Vec::new(),
            candidates: Vec::new(),
        })
    }
}

macro_rules! lists {
    ($($list:ident: $item:ident, $id:ident, $add:ident, $edit:ident, $noun:literal;)*) => {
        impl ProblemBuilder {$(
            #[doc = concat!("Adds a ", $noun, ".")]
            pub fn $add(&mut self, item: $item) -> $id {
                self.0.$list.push(item);
                $id::new(self.0.$list.len() - 1)
            }

            #[doc = concat!("Changes a ", $noun, " that was added before.")]
            pub fn $edit(&mut self, id: $id) -> &mut $item {
                &mut self.0.$list[id.index()]
            }
        )*}

        impl Problem {$(
            #[doc = concat!("Every ", $noun, ", in the order of their ids.")]
            pub fn $list(&self) -> &[$item] {
                &self.parts().$list
            }
        )*}

        $(impl std::ops::Index<$id> for Problem {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$list()[id.index()]
            }
        })*
    };
}

lists! {
    memories: Memory, MemoryId, add_memory, memory_mut, "memory";
    devices: Device, DeviceId, add_device, device_mut, "device";
    links: Link, LinkId, add_link, link_mut, "link";
    setups: Setup, SetupId, add_setup, setup_mut, "set-up";
    values: Value, ValueId, add_value, value_mut, "value";
    regions: Region, RegionId, add_region, region_mut, "region";
    candidates: Candidate, CandidateId, add_candidate, candidate_mut, "candidate";
}

impl ProblemBuilder {
    /// Makes room for this many more regions, values and candidates.
    pub fn reserve(&mut self, regions: usize, values: usize, candidates: usize) {
        self.0.regions.reserve(regions);
        self.0.values.reserve(values);
        self.0.candidates.reserve(candidates);
    }

    /// Sets the number of calls that set-ups and copies of weights are spread over. The default, `None`,
    /// is the steady state, in which they cost nothing.
    pub fn set_expected_calls(&mut self, calls: impl Into<Option<u64>>) {
        self.0.expected_calls = calls.into();
    }

    /// Lets devices and links work at once, so that the objective is the length of the plan's schedule. By default
    /// one thing happens at a time, and the objective is a sum.
    pub fn set_concurrent(&mut self, concurrent: bool) {
        self.0.concurrent = concurrent;
    }

    /// Makes a region run on one device, or as one candidate.
    pub fn pin(&mut self, region: RegionId, pin: Pin) {
        self.region_mut(region).pin = Some(pin);
    }

    /// Checks that the parts are consistent. Whether a plan exists is for the solver to say.
    pub fn build(mut self) -> Result<Problem, ProblemError> {
        self.0.version = self.0.lowest_version();
        validate::parts(&self.0)?;
        let index = index::Index::new(&self.0)?;
        Ok(Problem(Arc::new(Validated { parts: self.0, index })))
    }
}
