//! `run`, `bench`, `plan` and `devices` on models.

use crate::support::Folder;

const LOOKUP: &str = "lookup.onnx --inputs clean.npz";

#[test]
fn run_says_what_ran_where_and_writes_a_measured_plan_that_checks() {
    let folder = Folder::new();
    let summary = folder
        .succeed(&format!("run {LOOKUP} --plan plan.json --verify"))
        .stdout;
    for part in [
        "Ran on cpu in ",
        "agrees with the reference",
        "Nothing moved",
        "f32[2, 3]  4.5, 5.0, 5.5, 0.0, …",
    ] {
        assert!(summary.contains(part), "{summary}");
    }
    folder.succeed("check plan.json");
    let plan = folder.json("plan.json");
    assert!(plan["measured_ns"].is_u64() && plan["steps"][0]["measured_ns"].is_u64());
    let explained = folder.succeed("explain plan.json --region stretch").stdout;
    assert!(
        explained.contains("stretch \\u001b[31m<b>") && !(summary + &explained).contains('\x1b'),
        "{explained}"
    );
}

#[test]
fn bench_reports_its_figures_and_writes_the_outputs_that_run_does() {
    let folder = Folder::new();
    folder.succeed(&format!("run {LOOKUP} --output run.npz"));
    let figures = folder
        .succeed(&format!(
            "bench {LOOKUP} --seconds 0.02 --json --output bench.npz --plan plan.json"
        ))
        .json();
    let [least, median, p99, first, predicted] =
        ["min_ns", "median_ns", "p99_ns", "first_run_ns", "predicted_ns"]
            .map(|key| figures[key].as_u64().unwrap());
    assert!(
        0 < least && least <= median && median <= p99 && first > 0 && predicted > 0,
        "{figures}"
    );
    assert_eq!(figures["devices"], serde_json::json!(["cpu"]));
    assert_eq!(folder.json("plan.json")["measured_ns"], median);
    assert_eq!(folder.arrays("bench.npz"), folder.arrays("run.npz"));
}

#[test]
fn a_trace_has_a_slice_for_each_step_on_a_named_track() {
    let folder = Folder::new();
    folder.succeed(&format!("run {LOOKUP} --trace trace.json --plan plan.json"));
    let trace = folder.json("trace.json");
    let events = trace["traceEvents"].as_array().unwrap();
    let steps: Vec<_> = events.iter().filter(|event| event["cat"] == "step").collect();
    assert_eq!(
        steps.len(),
        folder.json("plan.json")["steps"].as_array().unwrap().len()
    );
    let track = events
        .iter()
        .find(|event| event["name"] == "thread_name" && event["tid"] == steps[0]["tid"]);
    assert_eq!(track.unwrap()["args"]["name"], "cpu");
}

#[test]
fn a_saved_plan_is_followed_for_its_own_model_and_sizes_only() {
    let folder = Folder::new().with("mlp.onnx");
    folder.write(
        "saved.json",
        folder.succeed("plan mlp.onnx --dim batch=2 --device cpu").stdout,
    );
    folder.succeed("run mlp.onnx --dim batch=2 --use-plan saved.json --plan ran.json");
    let kinds = |name| {
        folder.json(name)["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["kind"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(kinds("ran.json"), kinds("saved.json"));
    for other in ["mlp.onnx --dim batch=3", LOOKUP] {
        let outcome = folder.run(&format!("run {other} --use-plan saved.json"));
        assert!(
            outcome.status == 2 && outcome.stderr.contains("plan"),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_memory_limit_that_nothing_fits_is_refused_by_name() {
    let outcome = Folder::new()
        .with("mlp.onnx")
        .run("run mlp.onnx --dim batch=64 --device cpu --memory-limit cpu=1kB");
    assert!(
        outcome.status == 2 && outcome.stderr.contains("host"),
        "{outcome:?}"
    );
}

#[test]
fn devices_lists_the_host_and_gives_a_cause_for_whatever_is_missing() {
    let folder = Folder::new();
    let devices = folder.succeed("devices --json").json();
    assert!(
        devices[0]["name"] == "cpu" && devices[0]["available"] == true,
        "{devices}"
    );
    let text = folder.succeed("devices").stdout;
    for device in devices
        .as_array()
        .unwrap()
        .iter()
        .filter(|device| device["available"] == false)
    {
        assert!(
            text.contains(device["missing"][0]["cause"].as_str().unwrap()),
            "{text}"
        );
    }
}

#[test]
fn mapped_weights_give_what_read_ones_do() {
    let folder = Folder::new();
    let weights: Vec<u8> = (0..40_001)
        .flat_map(|index| (index as f32).to_le_bytes())
        .collect();
    folder.write("external.bin", &weights);
    folder.succeed("run external.onnx --dim n=1 --output read.npz");
    folder.succeed("run external.onnx --dim n=1 --output mapped.npz --map-weights");
    let mapped = folder.arrays("mapped.npz");
    assert_eq!((&mapped, mapped[0].2[0]), (&folder.arrays("read.npz"), 20_001.0));
    folder.write("external.bin", &weights[..70_000]);
    let refusal = folder.run("run external.onnx --dim n=1 --map-weights").stderr;
    assert!(
        refusal.contains("takes 80000 bytes, and it holds 70000"),
        "{refusal}"
    );
}

/// Hugging Face's cache links each file of a snapshot to a blob.
#[cfg(unix)]
#[test]
fn external_data_lies_beside_the_model_or_what_it_links_to_and_nowhere_else() {
    use std::fs;
    use std::os::unix::fs::symlink;

    let folder = Folder::new();
    for name in ["blobs", "snapshot", "elsewhere"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    folder.write("blobs/0", folder.read("external.onnx"));
    symlink("../blobs/0", folder.path("snapshot/model.onnx")).unwrap();
    for (place, is_allowed) in [("blobs", true), ("elsewhere", false)] {
        let link = folder.path("snapshot/external.bin");
        folder.write(&format!("{place}/1"), [0; 160_004]);
        symlink(format!("../{place}/1"), &link).unwrap();
        let errors = folder.run("run snapshot/model.onnx --dim n=1").stderr;
        assert_eq!(errors.contains("error"), !is_allowed, "{errors}");
        fs::remove_file(link).unwrap();
    }
}
