//! The forms that a stage's graph can take, and their prices.
//!
//! A layout, or a merging of matmuls, changes which regions there are, so it cannot be one region's candidate. It is
//! chosen for the whole stage before the problem is stated, by the offers that the devices make for each form.

use std::sync::Arc;

use placewise_program::fuse::{self, FusionOptions};
use placewise_program::graph::Graph;
use placewise_program::region::Region;
use placewise_program::rewrite;

use super::offers::drop_unsupported;
use super::setups::saturating_sum;
use crate::devices::{DeviceSnapshot, Machine, MemoryId};

/// A graph, divided into regions.
pub(super) struct Form {
    pub graph: Arc<Graph>,
    pub regions: Vec<Region>,
}

/// The forms that every device may be shown, the cheapest first. There is at least one.
pub(super) fn forms(graph: Graph, options: FusionOptions<'_>, machine: &Machine) -> Vec<Form> {
    let divide = |graph: Graph| {
        let graph = Arc::new(graph);
        Form {
            regions: fuse::partition_with(graph.clone(), options),
            graph,
        }
    };
    if machine
        .devices
        .iter()
        .any(|device| device.provider.needs_expanded_graphs())
    {
        return vec![divide(rewrite::expand(&graph).unwrap_or(graph))];
    }
    if options.keep_separate {
        return vec![divide(graph)];
    }
    let graph = rewrite::simplify(&graph, options).unwrap_or(graph);
    let channels_last = rewrite::channels_last(&graph);
    let devices = contenders(machine);
    let may_merge =
        devices.iter().any(|device| device.has_own_memory()) && rewrite::has_shared_matmul_input(&graph);
    if channels_last.is_none() && !may_merge {
        return vec![divide(graph)];
    }
    let price = |form: &Form| {
        let times = devices
            .iter()
            .map(|device| stage_ns(&form.regions, device, machine));
        times.min().unwrap_or(0)
    };
    let mut priced = Vec::new();
    for graph in [graph].into_iter().chain(channels_last) {
        priced.push(Priced::new(divide(graph), price));
    }
    priced.sort_by_key(|priced| priced.nanoseconds);
    // Merging saves launches and fills a GPU better. It also keeps a second copy of the weights on the host.
    let base = priced[0].form.graph.clone();
    if devices.iter().any(|device| holds_weights(machine, device, &base))
        && machine[MemoryId::HOST].limit.is_none()
    {
        // Pairs are priced apart, since merging a gate with its projection loses the epilogue that joins them.
        let mut node_counts = Vec::new();
        for merged in [3, 2]
            .into_iter()
            .filter_map(|fewest| rewrite::merge_matmuls(&base, fewest, options))
        {
            if !node_counts.contains(&merged.nodes.len()) {
                node_counts.push(merged.nodes.len());
                priced.push(Priced::new(divide(merged), price));
            }
        }
        priced.sort_by_key(|priced| priced.nanoseconds);
    }
    priced.into_iter().map(|priced| priced.form).collect()
}

/// Whether a graph's weights fit well in a device's own memory. A model that may not is large enough to fill a GPU
/// unmerged, and too large for the host to hold twice.
fn holds_weights(machine: &Machine, device: &DeviceSnapshot, graph: &Graph) -> bool {
    /// What any GPU has room for, if this one has not been started.
    const LEAST_CAPACITY: u64 = 2 << 30;
    let weights = graph.values.iter().filter_map(|value| value.constant());
    let capacity = machine[device.memory].capacity().unwrap_or(LEAST_CAPACITY);
    device.has_own_memory()
        && saturating_sum(weights.map(|weight| weight.bytes().len() as u64)) <= capacity / 4 * 3
}

struct Priced {
    form: Form,
    nanoseconds: u64,
}

impl Priced {
    fn new(form: Form, price: impl Fn(&Form) -> u64) -> Self {
        Self {
            nanoseconds: price(&form),
            form,
        }
    }
}

/// The devices that a whole stage might end on.
fn contenders(machine: &Machine) -> Vec<&DeviceSnapshot> {
    let contends = |device: &&DeviceSnapshot| {
        if device.is_host() {
            return machine.mode.allows_host();
        }
        device.disabled.is_none() && (!machine.assumes_devices || device.provider.may_be_present())
    };
    machine.devices.iter().filter(contends).collect()
}

/// A warm run on one device, with the host running what that device declines. Transfers are left out.
fn stage_ns(regions: &[Region], device: &DeviceSnapshot, machine: &Machine) -> u64 {
    let time = |region| {
        cheapest_ns(region, device)
            .or_else(|| cheapest_ns(region, machine.host()))
            .unwrap_or(0)
    };
    saturating_sum(regions.iter().map(time))
}

fn cheapest_ns(region: &Region, device: &DeviceSnapshot) -> Option<u64> {
    let mut offers = Vec::new();
    device.provider.offer(region.into(), &mut offers).ok()?;
    drop_unsupported(device, &mut offers).ok()?;
    offers
        .iter()
        .filter_map(|offer| device.rates.price(&offer.work).total_ns())
        .min()
}
