//! The schedule checker passes what the builder writes, and catches each kind of damage to it.

use placewise_program::graph::Graph;
use placewise_providers::contract::Span;
use placewise_tests::random::{for_all, graphs, programs};
use proptest::prelude::*;

use super::{WEIGHT_BYTES, graph_of, layers, limited_device, propose, stage_of, two_devices};
use crate::devices::{Machine, MemoryId, MemorySet};
use crate::planning::{
    Argument, Buckets, DoneSetups, Goal, LoweredStage, Placement, PlanningInput, Policy, Proposal,
};
use crate::schedule::{self, BufferKind, Op, Problem, Schedule};
use crate::tensor::Role;

/// A schedule with all that it is checked against.
struct Subject<'a> {
    schedule: Schedule,
    stage: &'a LoweredStage,
    proposal: &'a Proposal,
    machine: &'a Machine,
}

impl Subject<'_> {
    fn problem_after(&self, damage: impl FnOnce(&mut Schedule)) -> Option<Problem> {
        let mut schedule = self.schedule.clone();
        damage(&mut schedule);
        let outcome = schedule::check(schedule, self.stage, self.proposal, self.machine);
        outcome.err().map(|violation| violation.problem)
    }

    fn is_in_arena(&self, slot: usize) -> bool {
        self.schedule.buffers[self.schedule.slots[slot].buffer].kind == BufferKind::Arena
    }
}

/// How a call gives its arguments and where it wants its outputs. Memories are positions in the machine.
#[derive(Clone, Debug)]
struct CallShape {
    arguments: Vec<(Role, usize)>,
    goals: Vec<usize>,
}

impl CallShape {
    fn any() -> impl Strategy<Value = Self> {
        let role = prop::sample::select(&[Role::Borrowed, Role::Kept, Role::State, Role::Invariant]);
        let lists = (
            prop::collection::vec((role, 0..3usize), 1..3),
            prop::collection::vec(0..5usize, 1..3),
        );
        lists.prop_map(|(arguments, goals)| Self { arguments, goals })
    }

    fn stage(&self, graph: Graph, machine: &Machine) -> LoweredStage {
        let argument = |&(role, memory): &(Role, usize)| match role {
            Role::Borrowed => Argument::borrowed(),
            _ => Argument {
                role,
                residency: MemorySet::only(machine.memories[memory].id),
                is_pinned: false,
            },
        };
        let goal = |&choice: &usize| match choice {
            3 => Goal::Anywhere,
            4 => Goal::WithState,
            memory => Goal::In(machine.memories[memory].id),
        };
        let arguments: Vec<_> = self.arguments.iter().map(argument).collect();
        stage_of(
            graph,
            &arguments,
            &self.goals.iter().map(goal).collect::<Vec<_>>(),
            machine,
        )
    }
}

/// Gives `test` the schedules of random graphs and programs on two devices, and of each program's decision reused for
/// a larger shape.
fn for_all_schedules(mut test: impl FnMut(&Subject<'_>)) {
    let policy = Policy::default();
    let mut test_proposal = |stage: &LoweredStage, machine: &Machine, proposal: &Proposal| {
        // A stated cost above the threshold makes the host's launches worth grouping.
        let mut offers = proposal.offers.clone();
        offers
            .iter_mut()
            .for_each(|priced| priced.cost.execution_ns = 1 << 20);
        let placement = Placement {
            solution: None,
            decision: proposal.placement.decision.clone(),
            predicted_ns: 0,
            estimated_ns: 0,
        };
        let proposal = &Proposal {
            placement,
            offers,
            unpaid_ns: 0,
        };
        for concurrent_regions in [1, 3] {
            let schedule = schedule::build(
                PlanningInput {
                    stage,
                    machine,
                    policy: &policy,
                },
                proposal,
                concurrent_regions,
            );
            test(&Subject {
                schedule,
                stage,
                proposal,
                machine,
            });
        }
    };
    let seeds = any::<u64>().no_shrink();
    for_all(
        0..40,
        (graphs(), CallShape::any(), seeds),
        |(recipe, call, seed)| {
            let machine = &two_devices(seed).0.snapshot();
            let stage = &call.stage((*recipe.build().graph).clone(), machine);
            test_proposal(
                stage,
                machine,
                &propose(PlanningInput {
                    stage,
                    machine,
                    policy: &policy,
                }),
            );
        },
    );
    let mut reused = 0;
    for_all(
        0..40,
        (programs(), CallShape::any(), seeds),
        |(recipe, call, seed)| {
            let machine = &two_devices(seed).0.snapshot();
            let stage = &call.stage(graph_of(&recipe, 20), machine);
            let proposal = propose(PlanningInput {
                stage,
                machine,
                policy: &policy,
            });
            test_proposal(stage, machine, &proposal);

            let mut buckets = Buckets::default();
            buckets.insert(stage, &proposal, None);
            let stage = &call.stage(graph_of(&recipe, 33), machine);
            let input = PlanningInput {
                stage,
                machine,
                policy: &policy,
            };
            if let Some(bucket) = buckets.find(stage, None)
                && let Some(offers) = bucket.offers(input)
            {
                test_proposal(
                    stage,
                    machine,
                    &bucket.propose(input, offers, &DoneSetups::default()),
                );
                reused += 1;
            }
        },
    );
    assert!(reused >= 30, "only {reused} decisions were reused");
}

#[test]
fn the_schedules_of_random_programs_pass() {
    let (mut on_both, mut with_graphs, mut with_groups) = (0, 0, 0);
    for_all_schedules(|subject| {
        assert_eq!(subject.problem_after(|_| ()), None);
        let Schedule { ops, launches, .. } = &subject.schedule;
        let runs_on = |device: usize| launches.iter().any(|launch| launch.device.index() == device);
        on_both += usize::from(runs_on(1) && runs_on(2));
        with_graphs += usize::from(ops.iter().any(|op| matches!(op, Op::Replay(_))));
        with_groups += usize::from(ops.iter().any(|op| matches!(op, Op::Concurrent(_))));
    });
    assert!(
        on_both >= 40 && with_graphs >= 10 && with_groups >= 1,
        "{on_both}, {with_graphs}, {with_groups}"
    );
}

#[test]
fn a_missing_wait_is_caught() {
    let mut caught = 0;
    for_all_schedules(|subject| {
        for (position, op) in subject.schedule.ops.iter().enumerate() {
            if let Op::Wait(device) = *op {
                let problem = subject.problem_after(|schedule| drop(schedule.ops.remove(position)));
                assert_eq!(problem, Some(Problem::MissingWait(device)));
                caught += 1;
            }
        }
    });
    assert!(caught >= 200, "only {caught} waits were removed");
}

/// Chains of layers on a device that has room for only some of their weights.
#[test]
fn a_prefetch_that_is_not_ordered_is_caught() {
    let (mut awaited, mut overtaken) = (0, 0);
    for captures in [false, true] {
        let machine = &limited_device(captures, 5 * WEIGHT_BYTES).snapshot();
        let stage = &stage_of(layers(10), &[Argument::borrowed()], &[Goal::HOST], machine);
        let input = PlanningInput {
            stage,
            machine,
            policy: &Policy::default(),
        };
        let proposal = &propose(input);
        let subject = Subject {
            schedule: schedule::build(input, proposal, 1),
            stage,
            proposal,
            machine,
        };
        assert_eq!(subject.problem_after(|_| ()), None);
        fn flat(schedule: &mut Schedule) -> &mut Vec<Op> {
            match schedule.ops.iter().position(|op| matches!(op, Op::Replay(_))) {
                Some(position) => match &mut schedule.ops[position] {
                    Op::Replay(graph) => &mut graph.ops,
                    _ => unreachable!(),
                },
                None => &mut schedule.ops,
            }
        }
        let ops = flat(&mut subject.schedule.clone()).clone();
        for (position, op) in ops.iter().enumerate() {
            if let Op::WaitForEvent(_, event) = *op {
                let problem = subject.problem_after(|schedule| drop(flat(schedule).remove(position)));
                assert_eq!(problem, Some(Problem::MissingEvent(event)));
                awaited += 1;
            }
            // The last prefetch has the room of an earlier one, which it must not overtake.
            if matches!(op, Op::Prefetch(_))
                && !ops[position + 1..].iter().any(|op| matches!(op, Op::Prefetch(_)))
            {
                let problem = subject.problem_after(|schedule| flat(schedule)[..=position].rotate_right(1));
                assert!(
                    matches!(problem, Some(Problem::MissingEvent(_) | Problem::Overlap(_))),
                    "{problem:?}"
                );
                overtaken += 1;
            }
        }
    }
    assert!(awaited >= 10 && overtaken == 2, "{awaited}, {overtaken}");
}

#[test]
fn a_read_of_a_value_that_never_arrived_is_caught() {
    let mut caught = 0;
    for_all_schedules(|subject| {
        for (position, op) in subject.schedule.ops.iter().enumerate() {
            if matches!(op, Op::Copy(copy) if subject.schedule.slots[copy.to].bytes > 0)
                || matches!(op, Op::Launch(_))
            {
                let problem = subject.problem_after(|schedule| drop(schedule.ops.remove(position)));
                assert!(
                    matches!(problem, Some(Problem::StaleRead(_))),
                    "without {op:?}: {problem:?}"
                );
                caught += 1;
            }
        }
    });
    assert!(caught >= 500, "only {caught} ops were removed");
}

#[test]
fn an_output_on_top_of_its_input_is_caught() {
    let mut caught = 0;
    for_all_schedules(|subject| {
        let Schedule { launches, slots, .. } = &subject.schedule;
        for launch in launches {
            let output = launch.outputs().start;
            let fits = |&input: &usize| {
                subject.is_in_arena(input)
                    && subject.schedule.memory_of(input) == subject.schedule.memory_of(output)
                    && slots[input].bytes == slots[output].bytes
            };
            if let Some(input) = launch.inputs().find(fits) {
                let problem = subject.problem_after(|schedule| schedule.slots[output] = slots[input]);
                assert_eq!(problem, Some(Problem::Overlap(slots[input])));
                caught += 1;
            }
        }
    });
    assert!(caught >= 100, "only {caught} outputs were moved");
}

#[test]
fn an_arena_whose_values_all_start_at_zero_is_caught() {
    let mut overlaps = 0;
    for_all_schedules(|subject| {
        if subject.schedule.slots.iter().any(|slot| slot.offset > 0) {
            match subject.problem_after(|schedule| schedule.slots.iter_mut().for_each(|slot| slot.offset = 0))
            {
                Some(Problem::Overlap(_)) => overlaps += 1,
                // The value underneath was the host's end of a copy that had not finished.
                Some(Problem::MissingWait(_)) => {}
                other => panic!("{other:?}"),
            }
        }
    });
    assert!(overlaps >= 50, "only {overlaps} overlaps were made");
}

#[test]
fn an_offset_on_a_device_that_takes_none_is_caught() {
    let mut caught = 0;
    for_all_schedules(|subject| {
        let undivided: MemoryId = subject.machine.memories[2].id;
        for slot in
            (0..subject.schedule.slots.len()).filter(|&slot| subject.schedule.memory_of(slot) == undivided)
        {
            // The buffer grows too, so that the offset is all that is wrong.
            let problem = subject.problem_after(|schedule| {
                schedule.slots[slot].offset = Span::ALIGNMENT;
                let buffer = &mut schedule.buffers[schedule.slots[slot].buffer];
                buffer.bytes += if buffer.kind == BufferKind::Arena {
                    Span::ALIGNMENT
                } else {
                    0
                };
            });
            assert!(
                matches!(problem, Some(Problem::ForbiddenOffset(_))),
                "{problem:?}"
            );
            caught += 1;
        }
    });
    assert!(caught >= 200, "only {caught} slots were moved");
}
