//! Groups consecutive ops of one device into graphs: the plan's own graph steps, or in a concurrent plan, every run that
//! can be captured.

use placewise_providers::contract::MemorySpace;

use super::{BufferKind, GraphOp, Op, Schedule};
use crate::optimization::Optimization;
use crate::planning::{PlanningInput, Proposal};

pub(super) fn group(schedule: &mut Schedule, input: PlanningInput<'_>, proposal: &Proposal) {
    let decision = &proposal.placement.decision;
    let captures_all = decision.is_concurrent && input.policy.optimization == Optimization::Full;
    if !captures_all && decision.steps.len() == decision.launches.len() {
        return;
    }
    let is_capturable = |op: &Op| match op {
        Op::Launch(launch) => {
            let offer = &proposal.offers[*launch].offer;
            offer.is_capturable && [offer.reads, offer.writes] == [MemorySpace::Device; 2]
        }
        Op::Prefetch(_) | Op::WaitForEvent(..) => true,
        _ => false,
    };
    let are_together = |a: &Op, b: &Op| match (a, b) {
        _ if captures_all => {
            is_capturable(a) && is_capturable(b) && schedule.device_of(a) == schedule.device_of(b)
        }
        (Op::Launch(a), Op::Launch(b)) => schedule.launches[*a].step == schedule.launches[*b].step,
        _ => false,
    };
    let mut ops = Vec::new();
    for run in schedule.ops.chunk_by(are_together) {
        let device = &input.machine[schedule.device_of(&run[0])];
        if run.len() > 1
            && run.iter().flat_map(Op::launches).count() > 1
            && device.provider.replay(1).is_some()
        {
            add_graph(schedule, run, &mut ops);
        } else {
            ops.extend_from_slice(run);
        }
    }
    schedule.ops = ops;
}

/// A graph ends only when all its copies have, and cannot see an event from outside. So a wait for an earlier prefetch
/// goes before it, and a prefetch that is waited for later goes after it.
fn add_graph(schedule: &Schedule, run: &[Op], ops: &mut Vec<Op>) {
    let has_prefetch = |event| {
        run.iter()
            .any(|op| matches!(op, Op::Prefetch(copy) if copy.event() == event))
    };
    let has_wait = |event| {
        run.iter()
            .any(|op| matches!(op, Op::WaitForEvent(_, awaited) if *awaited == event))
    };
    let (mut inside, mut after) = (Vec::with_capacity(run.len()), Vec::new());
    for op in run {
        match op {
            Op::WaitForEvent(_, event) if !has_prefetch(*event) => ops.push(op.clone()),
            Op::Prefetch(copy) if !has_wait(copy.event()) => after.push(op.clone()),
            _ => inside.push(op.clone()),
        }
    }
    let slots = inside
        .iter()
        .flat_map(|op| schedule.reads(op).into_iter().chain(schedule.writes(op)));
    let mut buffers: Vec<_> = slots.map(|slot| schedule.slots[slot].buffer).collect();
    buffers.retain(|&buffer| !matches!(schedule.buffers[buffer].kind, BufferKind::Weight(_)));
    buffers.sort_unstable();
    buffers.dedup();
    ops.push(Op::Replay(Box::new(GraphOp {
        device: schedule.device_of(&run[0]),
        ops: inside,
        buffers,
    })));
    ops.append(&mut after);
}
