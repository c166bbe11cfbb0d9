//! RunMat's contract. Requests pass through its own types, and so do our answers.

use placewise_placement::runmat::{Feedback, Invalidation, Request};
use placewise_placement::{Limit, MemoryId, RegionId, Session, SolveError, Solver};
use proptest::prelude::*;
use runmat_execution as theirs;
use serde_json::{Value as Json, json};

use crate::fixture;
use crate::random::{config, dice};

fn candidate(on_device: bool, ns: u64, retained_bytes: u64) -> Json {
    let place = if on_device {
        json!({"kind": "provider", "device_id": 0})
    } else {
        json!({"kind": "host"})
    };
    let components = theirs::ExecutionCostComponents {
        execution_ns: ns,
        ..Default::default()
    };
    json!({
        "descriptor": {
            "identity": if on_device { "gpu" } else { "cpu" },
            "region": null,
            "kind": if on_device { "provider_fusion" } else { "shared_runtime" },
            "execution_location": place,
            "preparation": "warm",
            "cost": {"components": components, "scratch_bytes": 0, "confidence": "exact", "source": "compiler"},
            "output_residency": place,
            "guards": [],
        },
        "resources": {"cpu_millicores": 500, "retained_bytes": retained_bytes, "scratch_bytes": 0, "queue_slots": 2},
        "transactional_results": true,
    })
}

/// A chain with free edges. Each node has a time on the host, one on the device, and an output size.
fn chain(nodes: &[(u64, u64, u64)]) -> Json {
    let mut request: Json = serde_json::from_str(&fixture("problems/runmat_chain.json")).unwrap();
    let node = |(position, &(host, device, bytes))| json!({"identity": format!("n{position}"), "candidates": [candidate(false, host, bytes), candidate(true, device, bytes)]});
    let edge = |to: usize| json!({"from": to - 1, "to": to, "bytes": 1, "host_to_provider_ns": 0, "provider_to_host_ns": 0, "cross_provider_ns": 0});
    request["graph"] = json!({"nodes": Json::from_iter(nodes.iter().enumerate().map(node)), "edges": Json::from_iter((1..nodes.len()).map(edge))});
    request
}

fn with(mut request: Json, changes: &[(&str, Json)]) -> Json {
    changes
        .iter()
        .for_each(|(pointer, value)| *request.pointer_mut(pointer).unwrap() = value.clone());
    request
}

fn ours(request: &Json) -> Request {
    Request::from_json(request.to_string()).unwrap()
}

/// The chosen identities and their total, as RunMat reads them.
fn answer(request: &Request) -> (String, u64) {
    let decision: theirs::PlacementDecision =
        serde_json::from_str(&request.solve(&Solver::new()).unwrap().to_json()).unwrap();
    let chosen: Vec<_> = decision
        .selections
        .into_iter()
        .map(|selection| selection.candidate)
        .collect();
    (chosen.join(" "), decision.predicted_total_ns)
}

#[test]
fn the_fixtures_reach_their_known_optima() {
    for (name, best) in [("chain", 623_102), ("tangle", 11_757_280)] {
        let request: theirs::PlacementPlanRequest =
            serde_json::from_str(&fixture(&format!("problems/runmat_{name}.json"))).unwrap();
        let decision = ours(&json!(request)).solve(&Solver::new()).unwrap();
        let decision: theirs::PlacementDecision = serde_json::from_str(&decision.to_json()).unwrap();
        assert_eq!(
            (decision.predicted_total_ns, decision.signature),
            (best, request.signature)
        );
    }
}

#[test]
fn each_resource_rules_out_a_single_candidate() {
    let request = with(
        chain(&[(900, 100, 0)]),
        &[("/graph/nodes/0/candidates/1/resources/scratch_bytes", json!(64))],
    );
    let cases = [
        ("/resources/providers/0/queue_depth", json!(62), json!(63)),
        (
            "/resources/providers/0/scratch_available_bytes",
            json!(64),
            json!(63),
        ),
        ("/resources/providers/0/lost", json!(false), json!(true)),
        ("/resources/providers/0/device_id", json!(0), json!(9)),
        ("/resources/providers/0/capacity_bytes", json!(64), json!(63)),
        (
            "/graph/nodes/0/candidates/1/transactional_results",
            json!(true),
            json!(false),
        ),
    ];
    for (pointer, enough, too_little) in cases {
        let chosen =
            [enough, too_little].map(|value| answer(&ours(&with(request.clone(), &[(pointer, value)]))).0);
        assert_eq!(chosen, ["gpu", "cpu"], "{pointer}");
    }
    let millicores = |count: u32| {
        answer(&ours(&with(
            chain(&[(100, 900, 0)]),
            &[("/resources/cpu_millicores_available", json!(count))],
        )))
        .0
    };
    assert_eq!([millicores(500), millicores(499)], ["cpu", "gpu"]);
}

#[test]
fn a_cancelled_request_and_one_that_cannot_fit_are_errors() {
    let cancelled = ours(&with(
        chain(&[(1, 1, 0)]),
        &[("/resources/cancellation_requested", json!(true))],
    ));
    assert_eq!(cancelled.solve(&Solver::new()), Err(SolveError::Cancelled));
    assert_eq!(Session::new().plan_runmat(&cancelled), Err(SolveError::Cancelled));
    let changes = [
        ("/resources/memory_available_bytes", json!(15)),
        ("/resources/providers/0/lost", json!(true)),
    ];
    let Err(SolveError::Infeasible(proof)) =
        ours(&with(chain(&[(1, 1, 9), (1, 1, 9)]), &changes)).solve(&Solver::new())
    else {
        panic!()
    };
    assert_eq!(
        (proof.limit, proof.region),
        (Limit::Memory(MemoryId::HOST), Some(RegionId::new(1)))
    );
}

#[test]
fn an_unknown_residency_pays_for_a_copy_wherever_it_is_read() {
    let changes = [
        (
            "/graph/nodes/0/candidates/1/descriptor/output_residency",
            json!({"kind": "unknown"}),
        ),
        ("/graph/edges/0/provider_to_host_ns", json!(30)),
        ("/graph/edges/0/cross_provider_ns", json!(70)),
    ];
    assert_eq!(
        answer(&ours(&with(chain(&[(900, 1, 0), (2, 900, 0)]), &changes))),
        ("gpu cpu".into(), 33)
    );
    assert_eq!(
        answer(&ours(&with(chain(&[(900, 1, 0), (900, 2, 0)]), &changes))),
        ("gpu gpu".into(), 73)
    );
}

#[test]
fn the_device_margin_is_off_by_default_and_is_the_larger_of_two() {
    for (host, just_enough) in [(20_000, 15_000), (1_000_000, 975_000)] {
        let chosen = |device| answer(&ours(&chain(&[(host, device, 0)])).with_device_margin()).0;
        assert_eq!([chosen(just_enough), chosen(just_enough + 1)], ["gpu", "cpu"]);
        assert_eq!(answer(&ours(&chain(&[(host, host - 1, 0)]))).0, "gpu");
    }
}

#[test]
fn we_refuse_what_runmat_finds_inconsistent_but_not_its_size_limits() {
    let request = chain(&[(1, 1, 0), (1, 1, 0), (1, 1, 0)]);
    let guard = json!({"region": {"function": 0, "ordinal": 0}, "ordinal": 0});
    let cases = [
        ("/signature/operation", json!("")),
        ("/graph/nodes", json!([])),
        ("/graph/nodes/1/identity", json!("n0")),
        ("/graph/nodes/1/identity", json!("n\n")),
        ("/graph/nodes/0/candidates", json!([candidate(true, 1, 0)])),
        ("/graph/nodes/0/candidates/1/descriptor/identity", json!("cpu")),
        (
            "/graph/nodes/0/candidates/1/descriptor/kind",
            json!("cpu_library"),
        ),
        (
            "/graph/nodes/0/candidates/0/descriptor/cost/components/queue_ns",
            json!(u64::MAX),
        ),
        (
            "/graph/nodes/0/candidates/0/descriptor/guards",
            json!([guard, guard]),
        ),
        ("/graph/edges/0/from", json!(2)),
        ("/graph/edges/1/to", json!(3)),
        ("/graph/edges/1", request["graph"]["edges"][0].clone()),
        ("/limits/max_expansions", json!(0)),
        ("/resources/providers/1/device_id", json!(0)),
        ("/resources/providers/0/live_bytes", json!(1u64 << 40)),
        ("/resources/providers/0/reclaimable_bytes", json!(1)),
        (
            "/resources/providers/0/scratch_available_bytes",
            json!(1u64 << 40),
        ),
        ("/resources/providers/0/queue_depth", Json::Null),
        ("/resources/providers/0/queue_depth", json!(65)),
    ];
    let verdicts = |change: (&str, Json)| {
        let request = with(request.clone(), &[change]);
        let parsed: theirs::PlacementPlanRequest = serde_json::from_value(request.clone()).unwrap();
        (
            parsed.validate().is_ok(),
            Request::from_json(request.to_string()).is_ok(),
        )
    };
    for case in cases {
        assert_eq!(verdicts(case.clone()), (false, false), "{case:?}");
    }
    for limit in [
        "/limits/max_nodes",
        "/limits/max_edges",
        "/limits/max_candidates_per_node",
        "/limits/max_providers",
    ] {
        assert_eq!(verdicts((limit, json!(1))), (false, true));
    }
}

#[test]
fn a_session_plans_observes_and_invalidates_with_runmats_messages() {
    let digest = |text: &str| theirs::Digest::sha256(text);
    let environment =
        theirs::ProgramEnvironment::new(1, 1, digest("runtime"), digest("catalog"), "matlab").unwrap();
    let revision = theirs::ProgramRevision::new(digest("graph"), digest("source"), environment).unwrap();
    let wire = with(
        chain(&[(900, 100, 0)]),
        &[("/signature/revision/program", json!(revision))],
    );
    let signature: theirs::PlacementSignature = serde_json::from_value(wire["signature"].clone()).unwrap();
    let feedback = |total_elapsed_ns, succeeded| {
        let report = theirs::PlacementFeedback {
            signature: signature.clone(),
            candidate: "gpu".into(),
            total_elapsed_ns,
            succeeded,
        };
        Feedback::from_json(json!(report).to_string()).unwrap()
    };
    let plan = |session: &mut Session| {
        let decision = session.plan_runmat(&ours(&wire)).unwrap();
        (decision.selections[0].candidate.to_string(), decision.from_cache)
    };
    let invalidate = |session: &mut Session, scope| {
        session.invalidate_runmat(&Invalidation::from_json(json!(scope).to_string()).unwrap())
    };
    let scopes = [
        theirs::PlacementInvalidation::All,
        theirs::PlacementInvalidation::Program { revision },
        theirs::PlacementInvalidation::Provider {
            digest: signature.revision.provider,
        },
        theirs::PlacementInvalidation::Policy {
            digest: signature.revision.policy,
        },
        theirs::PlacementInvalidation::Signature {
            key: signature.cache_key(),
        },
    ];
    let mut session = Session::new();
    for (position, scope) in scopes.into_iter().enumerate() {
        assert_eq!(
            [plan(&mut session), plan(&mut session)],
            [("gpu".into(), false), ("gpu".into(), true)]
        );
        (0..3).for_each(|_| session.observe_runmat(&feedback(880, true)));
        assert_eq!(plan(&mut session), ("gpu".into(), true), "the gain is not clear");
        (0..4).for_each(|_| session.observe_runmat(&feedback(5_000, position % 2 == 0)));
        assert_eq!(plan(&mut session), ("cpu".into(), false));
        let saved = std::mem::take(&mut session).save();
        session.restore(saved).unwrap();
        invalidate(
            &mut session,
            theirs::PlacementInvalidation::Policy {
                digest: digest("another"),
            },
        );
        assert_eq!(plan(&mut session), ("cpu".into(), true));
        invalidate(&mut session, scope);
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn evictions_cost_what_exhaustive_search_finds(mut dice in dice()) {
        let nodes: Vec<_> = (0..1 + dice.below(5)).map(|_| (10 * dice.up_to(15_000), dice.up_to(9_000), dice.up_to(9_000))).collect();
        let (free, reclaimable) = (dice.up_to(9_000), dice.up_to(9_000));
        let total = |on_device: usize| {
            let held = |node: usize| (on_device >> node & 1) as u64 * nodes[node].2;
            (0..nodes.len()).map(|node| match (held(node) + node.checked_sub(1).map_or(0, held)).saturating_sub(free) {
                _ if on_device >> node & 1 == 0 => Some(nodes[node].0),
                0 => Some(nodes[node].1),
                evicted => (evicted <= reclaimable).then(|| nodes[node].1 + 50_000 + evicted.div_ceil(8)),
            }).sum::<Option<u64>>()
        };
        let request = with(chain(&nodes), &[
            ("/resources/providers/0/capacity_bytes", json!(free + reclaimable + 5)),
            ("/resources/providers/0/live_bytes", json!(reclaimable + 5)),
            ("/resources/providers/0/reclaimable_bytes", json!(reclaimable)),
        ]);
        prop_assert_eq!(Some(answer(&ours(&request)).1), (0..1 << nodes.len()).filter_map(total).min());
    }
}
