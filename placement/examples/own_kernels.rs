//! A caller with kernels of its own plans, measures, and sees the decision change.
//!
//!     cargo run --release -p placewise-placement --example own_kernels

use std::error::Error;
use std::time::Instant;

use placewise_placement::*;

type Kernel = fn(&mut [u32]);

fn insertion_sort(numbers: &mut [u32]) {
    for next in 1..numbers.len() {
        let mut place = next;
        while place > 0 && numbers[place - 1] > numbers[place] {
            numbers.swap(place - 1, place);
            place -= 1;
        }
    }
}

/// Each kernel with a guess at its time. The guesses are the wrong way round.
const KERNELS: [(&str, Kernel, u64); 2] = [
    ("insertion", insertion_sort, 20_000),
    ("library", <[u32]>::sort_unstable, 60_000),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut builder = Problem::builder();
    let sort = builder.add_region(Region::new("sort"));
    for (identity, _, guess_ns) in KERNELS {
        builder.add_candidate(Candidate::new(
            identity,
            sort,
            CandidateKind::CpuLibrary,
            Cost::execution(guess_ns),
        ));
    }
    let problem = builder.build()?;

    let input: Vec<u32> = (0..3_000u32)
        .map(|number| number.wrapping_mul(2_654_435_761))
        .collect();
    let (mut session, key) = (Session::new(), PlanKey::new(1, input.len() as u64));
    let mut plan = session.plan(key, &problem)?;
    let first_choice = plan.steps[0].candidate;
    for call in 1..=200 {
        let (identity, kernel, _) = KERNELS[plan.steps[0].candidate.index()];
        let mut numbers = input.clone();
        let start = Instant::now();
        kernel(&mut numbers);
        let elapsed_ns = start.elapsed().as_nanos().try_into()?;
        assert!(numbers.is_sorted());
        println!(
            "call {call}: {identity}, predicted {} ns, took {elapsed_ns} ns",
            plan.predicted_ns
        );
        if session.observe(key, Observation::call(elapsed_ns)) == Advice::Replan {
            plan = session.plan(key, &problem)?;
        }
        if session.is_settled(key) {
            break;
        }
    }
    assert_ne!(
        plan.steps[0].candidate, first_choice,
        "the measured times should have changed the decision"
    );
    println!("settled on {}", problem[plan.steps[0].candidate].identity);
    Ok(())
}
