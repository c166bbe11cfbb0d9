//! A session against a machine with a fake clock.

use placewise_placement::*;

use crate::fixture;
use crate::properties::changed;

pub const KEY: PlanKey = PlanKey::new(1, 2);
const ON_GPU: CandidateId = CandidateId::new(1);
const MICROSECOND: u64 = 1_000;

/// One region that takes these microseconds on each side. Its two copies take 100 each.
pub fn offload(host_us: u64, device_us: u64) -> Problem {
    let mut builder = Problem::builder();
    let vram = builder.add_memory(Memory::new("gpu"));
    let gpu = builder.add_device(Device::new("gpu", vram));
    builder.add_link(Link::new(MemoryId::HOST, vram, 0, 10_000_000_000));
    builder.add_link(Link::new(vram, MemoryId::HOST, 0, 10_000_000_000));
    let input = builder.add_value(Value::new("x", 1_000_000).starting_in(MemoryId::HOST));
    let output = builder.add_value(Value::new("y", 1_000_000).ending_in(MemoryId::HOST));
    let region = builder.add_region(Region::new("f").reading([input]).writing([output]));
    let [host, device] = [host_us, device_us].map(|us| Cost::execution(us * MICROSECOND));
    builder.add_candidate(Candidate::new(
        "simd",
        region,
        CandidateKind::VectorizedNativeCpu,
        host,
    ));
    builder
        .add_candidate(Candidate::new("kernel", region, CandidateKind::ProviderFusion, device).on(gpu, vram));
    builder.build().unwrap()
}

fn with_bandwidth(problem: &Problem, bytes_per_second: u64) -> Problem {
    changed(problem, |builder| {
        (0..2).for_each(|link| builder.link_mut(LinkId::new(link)).bytes_per_second = bytes_per_second)
    })
}

/// Runs what a session asks for. `truth` is the same problem with the machine's real costs.
struct Machine {
    session: Session,
    stated: Problem,
    truth: Problem,
    noise: f64,
    /// What a call on the device takes beyond its timed parts.
    overhead_ns: u64,
    times_parts: bool,
    state: u64,
}

impl Machine {
    fn new(stated: Problem, truth: Problem) -> Self {
        Self {
            session: Session::new(),
            stated,
            truth,
            noise: 0.0,
            overhead_ns: 0,
            times_parts: true,
            state: 1,
        }
    }

    /// For each call, whether it ran on the device.
    fn run(&mut self, calls: usize) -> Vec<bool> {
        let mut plan = self.session.plan(KEY, &self.stated).unwrap();
        let mut call = || {
            check(&plan).unwrap();
            self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let jitter = 1.0 + self.noise * ((self.state >> 40) as f64 / f64::from(1 << 23) - 1.0);
            let timed = |ns: Option<u64>| (ns.unwrap() as f64 * jitter) as u64;
            let steps = [timed(self.truth[plan.steps[0].candidate].cost.total_ns())];
            let copies: Vec<_> = plan
                .transfers
                .iter()
                .map(|copy| timed(self.truth[copy.link].transfer_ns(copy.bytes)))
                .collect();
            let on_device = plan.steps[0].kind.is_provider();
            let whole = Observation::call(
                steps[0] + copies.iter().sum::<u64>() + u64::from(on_device) * self.overhead_ns,
            );
            let observation = if self.times_parts {
                whole.with_steps(&steps).with_transfers(&copies)
            } else {
                whole
            };
            if self.session.observe(KEY, observation) == Advice::Replan {
                plan = self.session.plan(KEY, &self.stated).unwrap();
            }
            on_device
        };
        (0..calls).map(|_| call()).collect()
    }

    fn settles_on_device(&mut self, calls: usize) -> bool {
        self.run(calls);
        let after = self.run(100);
        assert!(self.session.is_settled(KEY) && after.iter().all(|&place| place == after[0]));
        after[0]
    }
}

fn switches(places: &[bool]) -> usize {
    places.windows(2).filter(|pair| pair[0] != pair[1]).count()
}

#[test]
fn estimates_that_are_wrong_by_ten_times_are_corrected_within_fifty_calls() {
    for times_parts in [true, false] {
        for (host, device, device_wins) in [(1_000, 400, true), (400, 700, false)] {
            let truth = offload(host, device);
            let wrong = [
                offload(host * 10, device),
                offload(host / 10, device),
                offload(host, device / 10),
                offload(host, device * 10),
                with_bandwidth(&offload(host, device * 10), 1_000_000_000),
                with_bandwidth(&offload(host, device / 10), 100_000_000_000),
                with_bandwidth(&offload(host * 10, device * 10), 1_000_000_000),
            ];
            for (case, stated) in wrong.into_iter().enumerate() {
                let mut machine = Machine {
                    times_parts,
                    ..Machine::new(stated, truth.clone())
                };
                assert_eq!(
                    machine.settles_on_device(50),
                    device_wins,
                    "case {case}, {times_parts}"
                );
                let predicted_ns = machine.session.plan(KEY, &machine.stated).unwrap().predicted_ns;
                assert!(predicted_ns.abs_diff(host.min(device + 200) * MICROSECOND) < MICROSECOND);
            }
        }
    }
}

#[test]
fn noise_of_a_fifth_causes_no_flapping_between_equal_plans() {
    for state in 0..10 {
        let mut machine = Machine {
            noise: 0.2,
            state,
            ..Machine::new(offload(600, 400), offload(600, 400))
        };
        machine.run(100);
        let switches = switches(&machine.run(1_500));
        assert!(switches <= 1, "seed {state}: {switches} switches");
    }
}

#[test]
fn halving_the_bandwidth_moves_the_crossover_and_restoring_it_moves_it_back() {
    let problem = offload(400, 100);
    let mut machine = Machine::new(problem.clone(), problem.clone());
    assert!(machine.settles_on_device(60));
    machine.truth = with_bandwidth(&problem, 5_000_000_000);
    assert!(!machine.settles_on_device(30));
    machine.truth = problem;
    assert!(machine.settles_on_device(9_000));
}

#[test]
fn a_plan_that_measures_slower_as_a_whole_is_undone() {
    let mut machine = Machine::new(offload(100, 100), offload(1_000, 100));
    machine.overhead_ns = 720 * MICROSECOND;
    let places = machine.run(200);
    assert_eq!((switches(&places), places[199]), (2, false));
}

#[test]
fn trials_stay_within_their_share_of_the_time() {
    let mut machine = Machine::new(offload(100, 600), offload(100, 600));
    let calls_on_device = machine
        .run(2_000)
        .into_iter()
        .filter(|&on_device| on_device)
        .count();
    assert!(
        calls_on_device > 0 && calls_on_device * 700 <= 2_000 * 100 / 20,
        "{calls_on_device}"
    );

    let slow_start = changed(&offload(100, 600), |builder| {
        let start = builder.add_setup(Setup::new("start", 250_000 * MICROSECOND));
        builder.candidate_mut(ON_GPU).setups.push(start);
    });
    assert!(
        !Machine::new(slow_start, offload(100, 600))
            .run(2_000)
            .contains(&true)
    );
}

/// The time of a run with these slow spells, over that of always choosing right. The device is ten times faster than
/// the host, and `slow_us` is its time in a spell.
fn cost_of_spells(spells: &[usize], calls_between: usize, slow_us: u64) -> f64 {
    let (usual, slow) = (offload(10_000, 800), offload(10_000, slow_us - 200));
    let mut machine = Machine {
        noise: 0.03,
        ..Machine::new(usual.clone(), usual.clone())
    };
    let (mut taken_us, mut least_us) = (0, 0);
    for &spell in spells {
        for (truth, device_us, calls) in [(&slow, slow_us, spell), (&usual, 1_000, calls_between)] {
            machine.truth = truth.clone();
            let times = machine
                .run(calls)
                .into_iter()
                .map(|on_device| if on_device { device_us } else { 10_000 });
            taken_us += times.sum::<u64>();
            least_us += calls as u64 * device_us.min(10_000);
        }
    }
    taken_us as f64 / least_us as f64
}

#[test]
fn a_device_is_used_again_soon_after_each_slow_spell() {
    for slow_us in [15_000, 100_000] {
        for spells in [
            [0, 100, 100, 100],
            [0, 300, 1_000, 5_000],
            [100, 5_000, 100, 2_000],
        ] {
            let cost = cost_of_spells(&spells, 5_000, slow_us);
            assert!(cost <= 1.25, "{cost} with spells of {spells:?} at {slow_us} µs");
        }
    }
}

#[test]
fn with_no_spells_trials_cost_little_even_if_the_estimates_are_wrong() {
    for (stated_us, true_us) in [(800, 800), (800, 30_000), (30_000, 30_000), (800, 200_000)] {
        let mut machine = Machine::new(offload(10_000, stated_us), offload(10_000, true_us));
        let times = machine
            .run(20_000)
            .into_iter()
            .map(|on_device| if on_device { true_us + 200 } else { 10_000 });
        let cost = times.sum::<u64>() as f64 / (20_000 * (true_us + 200).min(10_000)) as f64;
        assert!(cost < 1.02, "{cost} with {stated_us} stated for {true_us}");
    }
}

#[test]
fn outliers_change_nothing() {
    let mut machine = Machine::new(offload(400, 100), offload(400, 100));
    assert!(machine.settles_on_device(60));
    for _ in 0..20 {
        assert_eq!(
            machine.session.observe(KEY, Observation::call(u64::MAX)),
            Advice::Keep
        );
        assert!(!machine.run(3).contains(&false));
    }
}

#[test]
fn a_frozen_session_keeps_its_plan_even_when_the_problem_changes() {
    let mut options = SessionOptions::default();
    options.frozen = true;
    let mut machine = Machine {
        session: Session::with_options(options),
        ..Machine::new(offload(100, 100), offload(9_000, 100))
    };
    assert!(!machine.run(100).contains(&true));
    let plan = machine.session.plan(KEY, &offload(9_000, 100)).unwrap();
    assert_eq!(
        (plan.steps[0].device.as_str(), plan.stop),
        ("cpu", StopReason::Session)
    );
}

#[test]
fn a_device_candidate_that_keeps_failing_is_set_aside_until_it_is_invalidated() {
    let (mut session, problem) = (Session::new(), offload(1_000, 100));
    session.plan(KEY, &problem).unwrap();
    let (failure, success) = (
        Observation::failure(ON_GPU),
        Observation::candidate(ON_GPU, 100_000),
    );
    let advice = [failure, failure, success, failure, failure, failure]
        .map(|event| session.observe(KEY, event) == Advice::Replan);
    assert_eq!(advice, [false, false, false, false, false, true]);
    let plan = session.plan(KEY, &problem).unwrap();
    assert!(plan.steps[0].device == "cpu" && plan.problem[ON_GPU].ruled_out.is_some());
    session.invalidate(Invalidation::Signature(KEY));
    assert_eq!(session.plan(KEY, &problem).unwrap().steps[0].candidate, ON_GPU);
}

#[test]
fn timings_of_single_candidates_correct_the_plan_and_raise_confidence() {
    let (mut session, problem) = (Session::new(), offload(1_000, 100));
    session.plan(KEY, &problem).unwrap();
    let advice = [0; 3].map(|_| session.observe(KEY, Observation::candidate(ON_GPU, 5_000 * MICROSECOND)));
    assert_eq!(advice, [Advice::Keep, Advice::Keep, Advice::Replan]);
    let plan = session.plan(KEY, &problem).unwrap();
    let cost = plan.problem[ON_GPU].cost;
    assert_eq!(
        (plan.steps[0].device.as_str(), cost.confidence, cost.source),
        ("cpu", Confidence::Medium, CostSource::Observation)
    );
}

#[test]
fn the_cache_is_bounded_and_invalidated_by_each_part_of_the_key() {
    let mut options = SessionOptions::default();
    options.capacity = 8;
    let (mut session, problem) = (Session::with_options(options), offload(1_000, 100));
    let kept = session.plan(KEY, &problem).unwrap();
    for number in 0..100 {
        session
            .plan(
                PlanKey::new(10 + number % 2, number)
                    .with_provider(number % 4)
                    .with_policy(number),
                &problem,
            )
            .unwrap();
        assert!(std::sync::Arc::ptr_eq(
            &kept,
            &session.plan(KEY, &offload(1_000, 100)).unwrap()
        ));
    }
    let scopes = [
        Invalidation::Policy(99),
        Invalidation::Provider(2),
        Invalidation::Program(11),
        Invalidation::All,
    ];
    let left = scopes.map(|scope| {
        session.invalidate(scope);
        session.remembered()
    });
    assert_eq!(left, [7, 5, 2, 0]);
}

#[test]
fn what_was_learned_survives_saving_and_a_changed_problem() {
    let mut machine = Machine::new(offload(1_000, 100), offload(250, 900));
    assert!(!machine.settles_on_device(50));
    let changed = changed(&machine.stated, |builder| builder.set_expected_calls(5));
    for saved in [machine.session.save(), fixture("sessions/offload_v1.json")] {
        let mut session = Session::new();
        session.restore(&saved).unwrap();
        assert_eq!(
            session.plan(KEY, &changed).unwrap().predicted_ns,
            250 * MICROSECOND
        );
    }
}
#[test]
fn a_trial_goes_on_when_the_problem_changes() {
    let mut machine = Machine::new(offload(1_000, 4_000), offload(1_000, 400));
    assert!((0..50).any(|_| machine.run(1) == [true]));
    machine.stated = changed(&machine.stated, |builder| builder.set_expected_calls(1_000));
    assert!(!machine.run(30).contains(&false));
}

#[test]
fn a_wildly_wrong_guess_does_not_hide_a_rival_on_the_same_device() {
    let mut builder = Problem::builder();
    let sort = builder.add_region(Region::new("sort"));
    let [slow, quick] = [("slow", 100), ("quick", 300)].map(|(name, guess_ns)| {
        builder.add_candidate(Candidate::new(
            name,
            sort,
            CandidateKind::CpuLibrary,
            Cost::execution(guess_ns),
        ))
    });
    let (problem, mut session) = (builder.build().unwrap(), Session::new());
    for _ in 0..50 {
        let is_slow = session.plan(KEY, &problem).unwrap().steps[0].candidate == slow;
        session.observe(KEY, Observation::call(if is_slow { 50_000 } else { 400 }));
    }
    assert_eq!(session.plan(KEY, &problem).unwrap().steps[0].candidate, quick);
}

#[test]
fn a_key_that_is_split_off_keeps_its_decision_and_comes_back_as_the_newest() {
    let mut options = SessionOptions::default();
    options.capacity = 2;
    let (mut session, problem) = (Session::with_options(options), offload(1_000, 100));
    let others = [10, 11, 12].map(|program| PlanKey::new(program, 0));
    let kept = session.plan(KEY, &problem).unwrap();
    assert_eq!(session.split_off(others[0]).remembered(), 0);

    let mut part = session.split_off(KEY);
    assert_eq!((session.remembered(), part.remembered()), (0, 1));
    assert!(std::sync::Arc::ptr_eq(&kept, &part.plan(KEY, &problem).unwrap()));

    session.plan(others[0], &problem).unwrap();
    session.plan(others[1], &problem).unwrap();
    session.merge(part);
    assert_eq!(session.remembered(), 2);
    session.plan(others[2], &problem).unwrap();
    assert!(std::sync::Arc::ptr_eq(
        &kept,
        &session.plan(KEY, &problem).unwrap()
    ));
    assert_eq!(session.split_off(others[1]).remembered(), 0);
}

#[test]
fn saving_and_cloning_keep_the_order_of_use() {
    let mut options = SessionOptions::default();
    options.capacity = usize::MAX / 2;
    let mut session = Session::with_options(options.clone());
    for program in [1, 2, 3, 1] {
        session
            .plan(PlanKey::new(program, 0), &offload(1_000, 100))
            .unwrap();
    }
    options.capacity = 2;
    let mut smaller = Session::with_options(options);
    smaller.restore(session.clone().save()).unwrap();
    let is_kept = [1, 2, 3].map(|program| smaller.split_off(PlanKey::new(program, 0)).remembered() == 1);
    assert_eq!(is_kept, [true, false, true]);
}
