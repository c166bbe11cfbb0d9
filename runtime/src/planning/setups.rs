//! The one-off costs that are left to pay: starting a device, an offer's set-ups, and uploading weights.

use placewise_cost_model::Work;
use placewise_placement::{self as planner, Candidate, Name, ProblemBuilder, SetupId};
use placewise_program::graph::ValueId;
use placewise_program::tensor::Tensor;
use placewise_providers::contract::Setup;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{PlanningInput, Policy, PricedOffer};
use crate::devices::{DeviceId, DeviceSnapshot};
use crate::memory::ResidentKey;

/// The set-ups and weights that were already on their devices when the machine was looked at. A device cannot list
/// them, so this part of the snapshot is taken once the offers are known.
#[derive(Default)]
pub(crate) struct DoneSetups(FxHashSet<(DeviceId, ResidentKey)>);

impl DoneSetups {
    pub fn insert(&mut self, device: DeviceId, key: ResidentKey) {
        self.0.insert((device, key));
    }

    pub(super) fn has(&self, device: DeviceId, key: ResidentKey) -> bool {
        self.0.contains(&(device, key))
    }

    pub fn setup_ns(&self, device: &DeviceSnapshot, setup: &Setup) -> u64 {
        if self.has(device.id, ResidentKey::Setup(setup.key)) {
            0
        } else {
            price(device, setup.work)
        }
    }

    fn upload_ns(&self, device: &DeviceSnapshot, weight: &Tensor) -> u64 {
        if self.has(device.id, ResidentKey::Weight(weight.id())) {
            return 0;
        }
        device.rates.upload.nanoseconds(weight.bytes().len() as u64) as u64
    }
}

/// Adds each piece of one-off work to a problem once, however many candidates need it.
pub(super) struct SharedSetups<'a> {
    input: PlanningInput<'a>,
    done: &'a DoneSetups,
    /// A device's start-up has no key.
    added: FxHashMap<(DeviceId, Option<ResidentKey>), Added>,
}

/// A candidate that is being given its set-ups.
pub(super) struct SetupTarget<'a> {
    pub builder: &'a mut ProblemBuilder,
    pub candidate: &'a mut Candidate,
    /// The memory of its device.
    pub memory: planner::MemoryId,
}

struct OneOff {
    name: Name,
    cost_ns: u64,
    resident_bytes: u64,
}

#[derive(Clone, Copy)]
struct Added {
    /// Work that is done and holds no memory is left out of the problem.
    id: Option<SetupId>,
    cost_ns: u64,
}

impl<'a> SharedSetups<'a> {
    pub fn new(input: PlanningInput<'a>, done: &'a DoneSetups) -> Self {
        Self {
            input,
            done,
            added: FxHashMap::default(),
        }
    }

    /// Gives a candidate its device's start-up and its offer's set-ups, and returns what is left to pay for them.
    pub fn add_code(&mut self, priced: &PricedOffer, target: &mut SetupTarget<'_>) -> u64 {
        let (input, done) = (self.input, self.done);
        let device = &input.machine[priced.device];
        let mut unpaid_ns = 0;
        if !device.is_host() {
            unpaid_ns = self.add(device.id, None, target, || OneOff {
                name: format!("start {}", device.name).into(),
                cost_ns: start_up_ns(device, input.policy),
                resident_bytes: 0,
            });
        }
        for setup in &priced.offer.setups {
            let cost_ns = self.add(device.id, Some(ResidentKey::Setup(setup.key)), target, || {
                OneOff {
                    name: setup.label.into(),
                    cost_ns: done.setup_ns(device, setup),
                    resident_bytes: setup.resident_bytes,
                }
            });
            unpaid_ns = unpaid_ns.saturating_add(cost_ns);
        }
        unpaid_ns
    }

    /// Gives a candidate the uploads of its weights, but for those that are values of the problem, and returns what is
    /// left to pay for them all.
    pub fn add_weights(
        &mut self,
        priced: &PricedOffer,
        target: &mut SetupTarget<'_>,
        is_a_value: impl Fn(ValueId) -> bool,
    ) -> u64 {
        let (stage, done) = (self.input.stage, self.done);
        let device = &self.input.machine[priced.device];
        if !device.has_own_memory() {
            return 0;
        }
        let mut unpaid_ns = 0u64;
        for &value in &priced.region(stage).inputs {
            let Some(weight) = stage.graph[value].constant() else {
                continue;
            };
            if is_a_value(value) {
                unpaid_ns = unpaid_ns.saturating_add(done.upload_ns(device, weight));
                continue;
            }
            let cost_ns = self.add(device.id, Some(ResidentKey::Weight(weight.id())), target, || {
                OneOff {
                    name: format!("upload of {}", stage.graph.name_of(value)).into(),
                    cost_ns: done.upload_ns(device, weight),
                    resident_bytes: stage.bytes(value),
                }
            });
            unpaid_ns = unpaid_ns.saturating_add(cost_ns);
        }
        unpaid_ns
    }

    fn add(
        &mut self,
        device: DeviceId,
        key: Option<ResidentKey>,
        target: &mut SetupTarget<'_>,
        describe: impl FnOnce() -> OneOff,
    ) -> u64 {
        let added = self.added.entry((device, key)).or_insert_with(|| {
            let OneOff {
                name,
                cost_ns,
                resident_bytes,
            } = describe();
            if cost_ns == 0 && resident_bytes == 0 {
                return Added { id: None, cost_ns };
            }
            let setup = planner::Setup::new(name, cost_ns).with_resident(target.memory, resident_bytes);
            Added {
                id: Some(target.builder.add_setup(setup)),
                cost_ns,
            }
        });
        target.candidate.setups.extend(added.id);
        added.cost_ns
    }
}

pub(super) fn start_up_ns(device: &DeviceSnapshot, policy: &Policy) -> u64 {
    match device.provider.start_up() {
        Some(work) if !device.is_started || policy.is_frozen => price(device, work),
        _ => 0,
    }
}

pub(super) fn price(device: &DeviceSnapshot, work: Work) -> u64 {
    device.rates.price(&[work]).total_ns().unwrap_or(u64::MAX)
}

pub(super) fn saturating_sum(nanoseconds: impl IntoIterator<Item = u64>) -> u64 {
    nanoseconds.into_iter().fold(0, u64::saturating_add)
}
