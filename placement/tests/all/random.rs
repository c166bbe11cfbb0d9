//! Small random problems, valid by construction, with every feature switched on at random.

use placewise_placement::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Random numbers drawn by proptest, so that a failing case shrinks towards the plainest choices.
#[derive(Clone, Debug)]
pub struct Dice(Vec<u16>);

pub fn dice() -> impl Strategy<Value = Dice> {
    prop::collection::vec(any::<u16>(), 500).prop_map(Dice)
}

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        (usize::from(self.0.pop().unwrap_or(0)) * bound) >> 16
    }

    pub fn up_to(&mut self, most: u64) -> u64 {
        self.below(most as usize + 1) as u64
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

pub fn problem(dice: &mut Dice) -> Problem {
    let mut builder = Problem::builder();
    builder.set_expected_calls(dice.pick(&[None, Some(1), Some(3)]));
    let memories = add_machine(&mut builder, dice);
    for position in 0..dice.below(4) {
        let setup = Setup::new(format!("setup {position}"), dice.up_to(150));
        builder.add_setup(setup.with_resident(dice.pick(&memories), dice.up_to(1) * dice.up_to(12)));
    }
    add_program(&mut builder, &memories, dice);
    let bare = builder.clone().build().unwrap();
    for region in (0..bare.regions().len()).map(RegionId::new) {
        let cost = Cost::execution(dice.up_to(200));
        builder.add_candidate(Candidate::new(
            "reference",
            region,
            CandidateKind::SharedRuntime,
            cost,
        ));
        for position in 0..dice.below(4) {
            let id = builder.add_candidate(candidate(&bare, region, format!("option {position}"), dice));
            if dice.one_in(40) {
                builder.pin(region, Pin::Candidate(id));
            }
        }
        if dice.one_in(30) {
            builder.pin(
                region,
                Pin::Device(DeviceId::new(dice.below(bare.devices().len()))),
            );
        }
    }
    builder.build().unwrap()
}

fn add_machine(builder: &mut ProblemBuilder, dice: &mut Dice) -> Vec<MemoryId> {
    let mut memories = vec![MemoryId::HOST];
    for position in 0..1 + dice.below(3) {
        if !dice.one_in(5) {
            memories.push(builder.add_memory(Memory::new(format!("memory {position}"))));
        }
        let device = builder.add_device(Device::new(
            format!("gpu:{position}"),
            memories[memories.len() - 1],
        ));
        builder.device_mut(device).lost = dice.one_in(12);
    }
    for &from in &memories {
        let (odds, most) = if from == MemoryId::HOST { (4, 70) } else { (2, 35) };
        builder.memory_mut(from).capacity_bytes = dice.one_in(odds).then(|| dice.up_to(most));
        for &to in memories.iter().filter(|&&to| to != from) {
            for _ in 0..dice.pick(&[1, 1, 1, 1, 2, 0]) {
                let latency_ns = dice.pick(&[0, 3, 10, 90]);
                builder.add_link(Link::new(
                    from,
                    to,
                    latency_ns,
                    dice.pick(&[2_000_000_000, 300_000_000]),
                ));
            }
        }
    }
    memories
}

fn some_memories(memories: &[MemoryId], first: MemoryId, dice: &mut Dice) -> MemorySet {
    [
        first,
        if dice.one_in(4) {
            dice.pick(memories)
        } else {
            first
        },
    ]
    .into()
}

fn add_program(builder: &mut ProblemBuilder, memories: &[MemoryId], dice: &mut Dice) {
    let mut values = Vec::new();
    let mut new_value = |builder: &mut ProblemBuilder, dice: &mut Dice, is_input: bool| {
        let place = |dice: &mut Dice| {
            let first = if dice.one_in(4) {
                dice.pick(memories)
            } else {
                MemoryId::HOST
            };
            some_memories(memories, first, dice)
        };
        let mut value = Value::new("value", dice.up_to(12));
        if is_input {
            value = value.starting_in(place(dice));
        }
        if dice.one_in(4) {
            value = value.ending_in(place(dice));
        }
        if dice.one_in(5) {
            value.lifetime = if is_input && dice.one_in(2) {
                Lifetime::Weight
            } else {
                Lifetime::State
            };
        }
        values.push(builder.add_value(value));
        values.clone()
    };
    let mut readable = new_value(builder, dice, true);
    if dice.one_in(2) {
        readable = new_value(builder, dice, true);
    }
    let mut executions = 1;
    for position in 0..1 + dice.below(5) {
        if dice.one_in(5) {
            executions = 1 + dice.up_to(3);
        }
        let inputs: Vec<_> = (0..dice.below(3))
            .map(|_| dice.pick(&readable))
            .chain(readable.last().copied())
            .collect();
        let before = readable.len();
        for _ in 0..dice.pick(&[1, 1, 1, 2, 0]) {
            readable = new_value(builder, dice, false);
        }
        let region = Region::new(format!("region {position}"))
            .reading(inputs)
            .writing(readable[before..].to_vec());
        builder.add_region(region.with_executions(executions));
    }
}

/// A candidate that starts at a region of a problem.
pub fn candidate(problem: &Problem, region: RegionId, identity: String, dice: &mut Dice) -> Candidate {
    let memories: Vec<_> = (0..problem.memories().len()).map(MemoryId::new).collect();
    let device = DeviceId::new(dice.below(problem.devices().len()));
    let kind = if device == DeviceId::HOST {
        CandidateKind::CpuLibrary
    } else {
        CandidateKind::ProviderFusion
    };
    let confidence = dice.pick(&[Confidence::Exact, Confidence::Medium, Confidence::Prior]);
    let cost = Cost::execution(dice.up_to(100))
        .with_confidence(confidence)
        .with_scratch(dice.up_to(1) * dice.up_to(15));
    let mut candidate = Candidate::new(identity, region, kind, cost).on(device, problem[device].memory);
    if dice.one_in(5) {
        candidate.reads = dice.pick(&memories);
    }
    let first = if dice.one_in(6) {
        dice.pick(&memories)
    } else {
        problem[device].memory
    };
    candidate.writes = some_memories(&memories, first, dice);
    if dice.one_in(3) {
        let alike = problem.regions()[region.index()..]
            .iter()
            .take_while(|next| next.executions == problem[region].executions);
        candidate = candidate.covering(1 + dice.below(alike.count()));
    }
    for setup in (0..problem.setups().len()).map(SetupId::new) {
        if dice.one_in(3) {
            candidate = candidate.with_setup(setup);
        }
    }
    if dice.one_in(12) {
        candidate = candidate
            .with_guard(Guard::Fact { id: 1, revision: 2 })
            .ruled_out_by("fact 1 has changed");
    }
    candidate
}
