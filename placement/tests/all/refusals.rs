//! What a caller is told about a problem that is inconsistent, or that has no plan.

use placewise_placement::*;

use crate::fixture;

const GPU: DeviceId = DeviceId::new(1);
const VRAM: MemoryId = MemoryId::new(1);
const LOOKUP: RegionId = RegionId::new(0);
const LAYER: RegionId = RegionId::new(1);
const GATHER: CandidateId = CandidateId::new(0);
const TF32: CandidateId = CandidateId::new(4);

type Change = fn(&mut ProblemBuilder);

fn recommender(change: Change) -> Result<Problem, ProblemError> {
    let mut builder = Problem::from_json(fixture("problems/recommender.json"))
        .unwrap()
        .into_builder();
    change(&mut builder);
    builder.build()
}

#[test]
fn an_inconsistent_problem_is_refused_with_the_place_and_the_cause() {
    let cases: [(Change, &str); 14] = [
        (
            |b| b.candidate_mut(GATHER).identity = "".into(),
            "candidate 0 (\"\") needs an identity of 1 to 128 bytes",
        ),
        (
            |b| b.candidate_mut(GATHER).identity = "x".repeat(129).into(),
            "needs an identity",
        ),
        (
            |b| b.candidate_mut(GATHER).identity = "a\x1b[2J".into(),
            "(\"a\\u{1b}[2J\") needs an identity",
        ),
        (
            |b| b.candidate_mut(GATHER).cost.queue_ns = u64::MAX,
            "(\"gather\") has a cost that overflows",
        ),
        (
            |b| b.candidate_mut(GATHER).device = GPU,
            "vectorized_native_cpu, which runs only on the host",
        ),
        (
            |b| b.candidate_mut(TF32).device = DeviceId::HOST,
            "provider_library, which cannot run on the host",
        ),
        (
            |b| b.candidate_mut(TF32).guards.extend_from_within(..),
            "guards that are not sorted and unique",
        ),
        (
            |b| b.candidate_mut(TF32).guards[0].region = LOOKUP,
            "a guard about a region that it does not cover",
        ),
        (
            |b| b.candidate_mut(GATHER).span = 9,
            "names region 8, but there are only 3",
        ),
        (
            |b| b.region_mut(LAYER).executions = 2,
            "(\"replay\") covers regions with different execution counts",
        ),
        (
            |b| b.region_mut(LOOKUP).inputs.push(ValueId::new(3)),
            "region 0 (\"lookup\") reads value 3 (\"hidden\"), which region 1 (\"layer 1\") has not written yet: the regions form a cycle",
        ),
        (
            |b| b.value_mut(ValueId::new(1)).starts_in = MemorySet::EMPTY,
            "value 1 (\"ids\") starts in no memory",
        ),
        (
            |b| b.link_mut(LinkId::new(1)).bytes_per_second = 0,
            "link 1 has no bandwidth",
        ),
        (
            |b| (0..11).for_each(|_| _ = b.add_memory(Memory::new("more"))),
            "has 13 memories, and the limit is 12",
        ),
    ];
    for (change, expected) in cases {
        let message = recommender(change).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_problem_with_no_plan_names_the_limit_and_the_region() {
    fn on_gpu(builder: &mut ProblemBuilder, region: RegionId) -> &mut ProblemBuilder {
        builder.pin(region, Pin::Device(GPU));
        builder
    }
    let cases: [(Change, Limit, Option<RegionId>, &str); 5] = [
        (
            |b| on_gpu(b, LOOKUP).memory_mut(VRAM).capacity_bytes = Some(513_000_000),
            Limit::Memory(VRAM),
            Some(LOOKUP),
            "room for 513 MB, and 515 MB is enough; it is then fullest at \"lookup\", with \"table\" (512 MB)",
        ),
        (
            |b| b.pin(LAYER, Pin::Candidate(TF32)),
            Limit::Pin,
            Some(LAYER),
            "is ruled out by \"the device has no tf32\"",
        ),
        (
            |b| on_gpu(b, LAYER).device_mut(GPU).lost = true,
            Limit::Pin,
            Some(LAYER),
            "needs a device that is lost",
        ),
        (
            |b| *on_gpu(b, LOOKUP).link_mut(LinkId::new(0)) = Link::new(VRAM, MemoryId::HOST, 0, 1),
            Limit::Route(ValueId::new(0)),
            Some(LOOKUP),
            "no links take value 0 (\"table\") to region 0",
        ),
        (
            |b| _ = b.add_region(Region::new("svd").unsupported_on(GPU, "no complex numbers")),
            Limit::Candidates,
            Some(RegionId::new(3)),
            "\"cuda:0\" has no support: \"no complex numbers\"",
        ),
    ];
    for (change, limit, region, expected) in cases {
        let Err(SolveError::Infeasible(proof)) = solve(&recommender(change).unwrap()) else {
            panic!("{expected}")
        };
        assert_eq!((proof.limit, proof.region), (limit, region), "{proof}");
        assert!(proof.message.contains(expected), "{proof}");
    }
}

#[test]
fn a_total_past_the_solvers_range_is_an_error() {
    let problem = recommender(|builder| {
        (0..2)
            .for_each(|id| builder.candidate_mut(CandidateId::new(id)).cost = Cost::execution(u64::MAX / 2));
    });
    assert_eq!(solve(&problem.unwrap()), Err(SolveError::Overflow));
}
