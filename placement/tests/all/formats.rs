//! Stored documents: frozen samples, schemas, and files as people save and damage them.

use placewise_placement::*;
use proptest::prelude::*;
use serde_json::Value as Json;

use crate::random::{Dice, config, dice};
use crate::{fixture, in_project};

/// Reads a document and does all that can be done with it.
type Reader = fn(&str) -> Result<String, Box<dyn std::error::Error>>;

const DOCUMENTS: [(&str, Reader); 6] = [
    ("plans/decoder_v2.json", |json| {
        let plan = Plan::from_json(json)?;
        Ok(format!("{:?}", Analysis::new(&plan)?.loads())
            + &Solver::new().with_work_limit(0).solve(&plan.problem)?.to_json())
    }),
    ("problems/recommender.json", |json| {
        Ok(solve(&Problem::from_json(json)?)?.to_json())
    }),
    ("problems/runmat_chain.json", |json| {
        Ok(runmat::Request::from_json(json)?.solve(&Solver::new())?.to_json())
    }),
    ("problems/iopddl.json", |json| {
        Ok(format!(
            "{:?}",
            iopddl::Instance::from_json(json)?.solve(&Solver::new())?
        ))
    }),
    ("plans/recommender_v1.json", |json| {
        let plan = Plan::from_json(json)?;
        let analysis = Analysis::new(&plan)?;
        let regions = (0..plan.problem.regions().len()).map(RegionId::new);
        Ok(format!(
            "{:?}",
            regions
                .map(|region| analysis.rejections(region))
                .collect::<Vec<_>>()
        ))
    }),
    ("sessions/offload_v1.json", |json| {
        let mut session = Session::new();
        session.restore(json)?;
        let steps = session
            .plan(crate::session::KEY, &crate::session::offload(1_000, 100))?
            .steps
            .clone();
        (0..4).for_each(|_| _ = session.observe(crate::session::KEY, Observation::call(1_000)));
        Ok(format!("{steps:?}"))
    }),
];

#[test]
fn the_published_schemas_are_current() {
    for (name, schema) in [("problem", Problem::json_schema()), ("plan", Plan::json_schema())] {
        let path = in_project(&format!("docs/schemas/{name}.schema.json"));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &schema).unwrap();
        }
        let published: Json = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!(
            published == serde_json::from_str::<Json>(&schema).unwrap(),
            "run this test with UPDATE_DOCS=1"
        );
    }
}

#[test]
fn a_version_1_problem_gives_the_version_1_plan() {
    let frozen = Plan::from_json(fixture("plans/recommender_v1.json")).unwrap();
    check(&frozen).unwrap();
    assert_eq!(
        solve(&Problem::from_json(fixture("problems/recommender.json")).unwrap()).unwrap(),
        frozen
    );
    let steps: Vec<_> = frozen
        .steps
        .iter()
        .map(|step| (step.device.as_str(), step.span))
        .collect();
    assert_eq!(steps, [("cpu", 1), ("cuda:0", 2)]);
}

#[test]
fn the_version_2_samples_open_whole() {
    let plan = Plan::from_json(fixture("plans/decoder_v2.json")).unwrap();
    check(&plan).unwrap();
    assert_eq!(
        Problem::from_json(fixture("problems/decoder_v2.json")).unwrap(),
        plan.problem
    );
    let mut session = Session::new();
    session.restore(fixture("sessions/decoder_v2.json")).unwrap();
    let streamed = |plan: &Plan| {
        plan.transfers
            .iter()
            .filter(|copy| plan.streams(copy))
            .map(|copy| copy.value)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        streamed(&session.plan(PlanKey::new(1, 0), &plan.problem).unwrap()),
        streamed(&plan)
    );
    assert!(!streamed(&plan).is_empty() && plan.carried.len() == 1);
}

#[test]
fn the_table_keeps_the_lookup_on_the_host() {
    let plan = Plan::from_json(fixture("plans/recommender_v1.json")).unwrap();
    let analysis = Analysis::new(&plan).unwrap();
    let all_on_gpu = analysis.all_on(DeviceId::new(1)).unwrap();
    let loss = (all_on_gpu.objective_ns - plan.objective_ns) as i64;
    assert_eq!(
        analysis.rejections(RegionId::new(0))[0].reason,
        Reason::Loses {
            at_least_ns: loss,
            at_most_ns: Some(loss)
        }
    );
    assert_eq!(
        (
            all_on_gpu.transfers[0].bytes,
            all_on_gpu.transfers[0].predicted_ns
        ),
        (512_000_000, 51_208_000)
    );
    assert_eq!(analysis.all_on(DeviceId::HOST).unwrap().predicted_ns, 11_300_000);
    assert_eq!(
        analysis.memory_use(MemoryId::new(1)),
        [
            16_000_000 + 2_097_152,
            16_000_000 + 2_097_152 + 37_748_736 + 32_768
        ]
    );
    assert_eq!(
        analysis.rejections(RegionId::new(1))[2].reason,
        Reason::Guard("the device has no tf32".into())
    );
}

#[test]
fn an_iopddl_instance_sums_repeated_edges_and_avoids_forbidden_costs() {
    let answer = iopddl::Instance::from_json(fixture("problems/iopddl.json"))
        .unwrap()
        .solve(&Solver::new())
        .unwrap();
    assert_eq!(
        (answer.strategies, answer.cost, answer.stop),
        (vec![0, 1, 0], 48, StopReason::Optimal)
    );
    let too_tight =
        iopddl::Instance::from_json(fixture("problems/iopddl.json").replace("100\n", "45\n")).unwrap();
    assert!(
        too_tight
            .solve(&Solver::new())
            .unwrap_err()
            .to_string()
            .ends_with("too low at time 2")
    );
}

/// Writes keys in reverse order, with Windows line ends and tabs.
fn resave(json: &Json) -> String {
    match json {
        Json::Object(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .rev()
                .map(|(key, value)| format!("{key:?} :\t{}", resave(value)))
                .collect();
            format!("{{\r\n{}\r\n}}", fields.join(",\r\n"))
        }
        Json::Array(items) => format!("[ {} ]", items.iter().map(resave).collect::<Vec<_>>().join(" , ")),
        scalar => scalar.to_string(),
    }
}

#[test]
fn a_resaved_document_gives_the_same_answer() {
    for (path, read) in DOCUMENTS {
        let resaved = format!(
            "\u{feff}{}\r\n",
            resave(&serde_json::from_str(&fixture(path)).unwrap())
        );
        assert_eq!(read(&resaved).unwrap(), read(&fixture(path)).unwrap(), "{path}");
    }
}

#[test]
fn a_truncated_document_says_so_and_where() {
    for (path, read) in DOCUMENTS {
        let text = fixture(path);
        let message = read(&text[..text.len() / 2]).unwrap_err().to_string();
        assert!(
            message.contains("cut short") && message.contains("line"),
            "{path}: {message}"
        );
    }
}

#[test]
fn a_future_version_is_named_before_its_unknown_fields() {
    for (path, read) in DOCUMENTS {
        let mut document: Json = serde_json::from_str(&fixture(path)).unwrap();
        if let Some(version) = document.get_mut("version") {
            *version = 7.into();
            document["added_later"] = true.into();
            assert!(
                read(&document.to_string())
                    .unwrap_err()
                    .to_string()
                    .contains("format version 7"),
                "{path}"
            );
        }
    }
}

/// Changes one number, or drops, repeats or swaps one item, somewhere in a document.
fn mutate(json: &mut Json, dice: &mut Dice) {
    match json {
        Json::Object(fields) if !fields.is_empty() => {
            let position = dice.below(fields.len());
            mutate(fields.values_mut().nth(position).unwrap(), dice);
        }
        Json::Array(items) if !items.is_empty() => match (dice.below(8), dice.below(items.len())) {
            (0, position) => _ = items.remove(position),
            (1, position) => items.push(items[position].clone()),
            (2, position) => items.swap(0, position),
            (_, position) => mutate(&mut items[position], dice),
        },
        Json::Number(_) | Json::Null => {
            *json = dice
                .pick(&[
                    0,
                    1,
                    2,
                    3,
                    40,
                    u32::MAX.into(),
                    1 << 52,
                    i64::MAX as u64,
                    u64::MAX,
                ])
                .into()
        }
        Json::Bool(flag) => *flag = !*flag,
        _ => {}
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn a_damaged_document_gives_an_answer_or_a_plain_error(mut dice in dice()) {
        for (path, read) in DOCUMENTS {
            let mut document: Json = serde_json::from_str(&fixture(path)).unwrap();
            (0..1 + dice.below(4)).for_each(|_| mutate(&mut document, &mut dice));
            let error = read(&document.to_string()).err().map(|error| error.to_string());
            prop_assert!(error.as_ref().is_none_or(|message| !message.contains("internal")), "{path}: {error:?}");
        }
    }
}
