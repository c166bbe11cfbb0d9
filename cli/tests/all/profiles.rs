//! Planning for another machine, and the cache of this one's profile.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::Folder;

const RECOMMENDER: &str = "plan recommender.onnx --dim rows=2000000 --dim batch=8192 --profile gpu.json";

fn folder() -> Folder {
    Folder::new()
        .with("recommender.onnx")
        .with("black_scholes.onnx")
        .with("profiles/gpu.json")
}

fn devices(plan: &Value) -> Vec<&str> {
    let steps = plan["steps"].as_array().unwrap();
    steps
        .iter()
        .map(|step| step["device"].as_str().unwrap())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

#[test]
fn the_gpu_profile_splits_the_recommender_and_keeps_small_work_on_the_host() {
    let folder = folder();
    assert_eq!(devices(&folder.succeed(RECOMMENDER).json()), ["cpu", "cuda:0"]);
    assert_eq!(
        devices(
            &folder
                .succeed("plan black_scholes.onnx --dim n=100 --profile gpu.json")
                .json()
        ),
        ["cpu"]
    );
}

#[test]
fn the_lookup_stays_on_the_host_because_of_the_tables_upload() {
    let folder = folder();
    folder.write("plan.json", folder.succeed(RECOMMENDER).stdout);
    for command in ["explain plan.json", "explain plan.json --region gather_0"] {
        let text = folder
            .succeed(command)
            .stdout
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let why = text.split_once("Not on cuda:0: it would take ").unwrap().1;
        assert!(
            why.contains(" there against ") && why.contains("the upload of \"table\" (512 MB"),
            "{text}"
        );
    }
}

#[test]
fn pins_limits_runs_and_tf32_reach_the_plan() {
    let folder = folder();
    let plan = |options: &str| folder.succeed(&format!("{RECOMMENDER} {options}"));
    assert_eq!(plan("--pin gather*=cuda").json()["steps"][0]["device"], "cuda:0");
    for options in ["--pin *=cpu", "--memory-limit cuda=1kB", "--runs 1"] {
        assert_eq!(devices(&plan(options).json()), ["cpu"], "{options}");
    }
    assert!(plan("--tf32").stdout.contains("tf32") && !plan("").stdout.contains("tf32"));
}

#[test]
fn a_profile_of_other_hardware_is_never_used_silently() {
    let outcome = folder().succeed("run black_scholes.onnx --dim n=100 --profile gpu.json --threads 3");
    assert!(outcome.stderr.contains("warning: the profile"), "{outcome:?}");
}

#[test]
#[cfg_attr(debug_assertions, ignore = "calibrating unoptimised kernels takes minutes")]
fn a_calibrated_profile_is_cached_used_and_passed_over_once_damaged() {
    let folder = folder();
    let plan = || folder.succeed("plan black_scholes.onnx --dim n=100 --device cpu");
    assert!(!plan().stdout.contains("\"calibration\""));
    assert!(
        folder
            .succeed("calibrate --device cpu")
            .stdout
            .contains("Median error")
    );
    assert!(plan().stdout.contains("\"calibration\""));

    let cached = fs::read_dir(folder.path("cache/profiles"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let (mut profile, gpu) = (
        read(cached.clone()),
        read(folder.path("gpu.json"))["devices"][1].clone(),
    );
    profile["devices"].as_array_mut().unwrap().push(gpu.clone());
    fs::write(&cached, profile.to_string()).unwrap();
    folder.succeed("calibrate --device cpu");
    assert_eq!(
        read(cached.clone())["devices"][1],
        gpu,
        "a device that was not measured keeps its rates"
    );

    fs::write(cached, "{").unwrap();
    let damaged = plan();
    assert!(
        damaged.stderr.contains("using priors") && !damaged.stdout.contains("\"calibration\""),
        "{damaged:?}"
    );
}
