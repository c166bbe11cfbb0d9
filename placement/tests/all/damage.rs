//! The checker against plans that are damaged in each way.

use placewise_placement::*;
use proptest::prelude::*;

use crate::properties::changed;
use crate::random::{self, Dice, config, dice};

/// Each damages a plan, or returns `None` if the plan has no such part.
type Damage = fn(&mut Plan, &mut Dice) -> Option<()>;

fn any<'a, T>(items: &'a mut [T], dice: &mut Dice) -> Option<&'a mut T> {
    let position = dice.below(items.len());
    items.get_mut(position)
}

fn remove<T>(items: &mut Vec<T>, dice: &mut Dice) -> Option<()> {
    (!items.is_empty()).then(|| _ = items.remove(dice.below(items.len())))
}

fn repeat<T: Clone>(items: &mut Vec<T>, dice: &mut Dice) -> Option<()> {
    let position = dice.below(items.len());
    items
        .get(position)
        .cloned()
        .map(|item| items.insert(position, item))
}

fn restate(
    plan: &mut Plan,
    dice: &mut Dice,
    change: fn(&mut ProblemBuilder, CandidateId, &Candidate),
) -> Option<()> {
    let id = any(&mut plan.steps, dice)?.candidate;
    plan.problem = changed(&plan.problem, |builder| change(builder, id, &plan.problem[id]));
    Some(())
}

fn shrink_a_memory(plan: &mut Plan, dice: &mut Dice) -> Option<()> {
    let memory = MemoryId::new(dice.below(plan.problem.memories().len()));
    let too_small = Analysis::new(plan).unwrap().peak_bytes(memory).checked_sub(1)?;
    plan.problem = changed(&plan.problem, |builder| {
        builder.memory_mut(memory).capacity_bytes = Some(too_small)
    });
    Some(())
}

const DAMAGES: &[(FaultKind, Damage)] = &[
    (FaultKind::Cover, |plan, dice| remove(&mut plan.steps, dice)),
    (FaultKind::Cover, |plan, dice| repeat(&mut plan.steps, dice)),
    (FaultKind::Cover, |plan, _| {
        (plan.steps.len() > 1).then(|| plan.steps.swap(0, 1))
    }),
    (FaultKind::Cover, |plan, dice| {
        any(&mut plan.steps, dice).map(|step| step.candidate = CandidateId::new(999))
    }),
    (FaultKind::Cover, |plan, dice| {
        any(&mut plan.steps, dice).map(|step| step.device = "tpu".into())
    }),
    (FaultKind::Cover, |plan, dice| {
        any(&mut plan.steps, dice).map(|step| step.kind = CandidateKind::ProviderGraph)
    }),
    (FaultKind::Forbidden, |plan, dice| {
        restate(plan, dice, |builder, id, _| {
            builder.candidate_mut(id).ruled_out = Some("a guard".into())
        })
    }),
    (FaultKind::Forbidden, |plan, dice| {
        restate(plan, dice, |builder, _, chosen| {
            builder.device_mut(chosen.device).lost = true
        })
    }),
    (FaultKind::Forbidden, |plan, dice| {
        restate(plan, dice, |builder, _, chosen| {
            builder.pin(
                chosen.region,
                Pin::Device(DeviceId::new(usize::from(chosen.device == DeviceId::HOST))),
            );
        })
    }),
    (FaultKind::MissingValue, |plan, _| plan.transfers.pop().map(drop)),
    (FaultKind::Transfer, |plan, dice| {
        repeat(&mut plan.transfers, dice)
    }),
    (FaultKind::Transfer, |plan, dice| {
        any(&mut plan.transfers, dice).map(|copy| copy.bytes += 1)
    }),
    (FaultKind::Transfer, |plan, dice| {
        any(&mut plan.transfers, dice).map(|copy| copy.count += 1)
    }),
    (FaultKind::Transfer, |plan, dice| {
        any(&mut plan.transfers, dice).map(|copy| copy.from = copy.to)
    }),
    (FaultKind::Transfer, |plan, dice| {
        any(&mut plan.transfers, dice).map(|copy| copy.value = ValueId::new(999))
    }),
    (FaultKind::Transfer, |plan, dice| {
        any(&mut plan.transfers, dice).map(|copy| copy.before_step = 999)
    }),
    (FaultKind::Transfer, |plan, _| {
        let first = plan
            .transfers
            .first_mut()
            .filter(|copy| plan.problem.producer(copy.value).is_some());
        first.map(|copy| copy.before_step = 0)
    }),
    (FaultKind::Setup, |plan, dice| remove(&mut plan.setups, dice)),
    (FaultKind::Setup, |plan, dice| repeat(&mut plan.setups, dice)),
    (FaultKind::Capacity, shrink_a_memory),
    (FaultKind::Cost, |plan, dice| {
        any(&mut plan.steps, dice).map(|step| step.predicted_ns += 1)
    }),
    (FaultKind::Cost, |plan, dice| {
        any(&mut plan.transfers, dice).map(|copy| copy.objective_ns += 1)
    }),
    (FaultKind::Cost, |plan, dice| {
        any(&mut plan.setups, dice).map(|paid| paid.objective_ns += 1)
    }),
    (FaultKind::Cost, |plan, _| {
        plan.objective_ns
            .checked_sub(1)
            .map(|less| (plan.objective_ns, plan.lower_bound_ns) = (less, less))
    }),
    (FaultKind::Cost, |plan, _| {
        plan.predicted_ns
            .checked_add(1)
            .map(|more| plan.predicted_ns = more)
    }),
    (FaultKind::Cost, |plan, _| {
        plan.lower_bound_ns
            .checked_add(1)
            .map(|more| plan.lower_bound_ns = more)
    }),
    (FaultKind::Cost, |plan, _| {
        plan.lower_bound_ns
            .checked_sub(1)
            .map(|less| plan.lower_bound_ns = less)
    }),
];

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn each_kind_of_damage_is_caught(mut dice in dice()) {
        let Ok(sound) = solve(&random::problem(&mut dice)) else { return Ok(()) };
        for (position, (kind, damage)) in DAMAGES.iter().enumerate() {
            let mut plan = sound.clone();
            if damage(&mut plan, &mut dice).is_some() {
                let mut staged = sound.clone();
                staged.other_stages.push(plan.clone());
                for faults in [plan, staged].map(|plan| check(&plan).err().map_or_else(Vec::new, |error| error.faults)) {
                    prop_assert!(faults.iter().any(|fault| fault.kind == *kind), "damage {position}: {faults:?}");
                }
            }
        }
    }
}
