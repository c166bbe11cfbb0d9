//! Options and files at their edges.

use std::fs;

use crate::support::Folder;

#[track_caller]
fn assert_fails(folder: &Folder, arguments: &str, status: i32, words: &str) {
    let outcome = folder.run(arguments);
    assert!(
        outcome.status == status && outcome.stderr.contains(words),
        "{}",
        outcome.stderr
    );
}

#[test]
fn the_path_of_a_lone_input_may_hold_an_equals_sign() {
    let folder = Folder::new();
    fs::create_dir(folder.path("lr=0.1")).unwrap();
    folder.write("lr=0.1/x.npy", folder.read("pair.npy"));
    folder.succeed("run default.onnx --input lr=0.1/x.npy");
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let empty = [
        "PLACEWISE_CACHE",
        "PLACEWISE_ORT_LIBRARY",
        "PLACEWISE_CUDA_LIBRARIES",
    ]
    .map(|name| (name, ""));
    let outcome = Folder::new().run_with("run default.onnx --input pair.npy --no-cache", &empty);
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = Folder::new();
    folder.write("kept.npz", "old");
    let mut permissions = fs::metadata(folder.path("kept.npz")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(folder.path("kept.npz"), permissions).unwrap();
    assert_fails(
        &folder,
        "run default.onnx --output kept.npz",
        2,
        "it is read-only",
    );
    assert_eq!(folder.read("kept.npz"), b"old");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_in_one_line() {
    let outcome = Folder::new().run("run default.onnx --input pair.npy --output /dev/full");
    assert!(
        outcome
            .stderr
            .starts_with("error: cannot write /dev/full: No space"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_model_in_the_text_format_is_called_that() {
    let folder = Folder::new();
    folder.write("text.onnx", "<\n   ir_version: 10\n>\nmain () => () {}");
    assert_fails(&folder, "run text.onnx", 2, "ONNX's text format");
}

#[test]
fn a_cache_that_cannot_be_written_stops_calibration_before_it_starts() {
    assert_fails(
        &Folder::new(),
        "calibrate --device cpu --cache pair.npy",
        1,
        "cannot write pair.npy",
    );
}

#[test]
fn a_profile_without_this_cpu_is_passed_over_with_a_warning() {
    let folder = Folder::new();
    let profile = fs::read_to_string(crate::support::fixture("profiles/gpu.json")).unwrap();
    folder.write(
        "renamed.json",
        profile.replace("\"name\": \"cpu\"", "\"name\": \"xeon\""),
    );
    let outcome = folder.succeed("run default.onnx --device cpu --profile renamed.json");
    assert!(
        outcome.stderr.contains("no device named cpu"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_timeout_ends_planning_and_running() {
    let folder = Folder::new();
    for command in ["plan", "run", "bench --seconds 0"] {
        assert_fails(
            &folder,
            &format!("{command} default.onnx --timeout 0"),
            1,
            "deadline passed",
        );
        folder.succeed(&format!("{command} default.onnx --timeout 600"));
    }
}

#[test]
fn state_is_planned_to_stay_where_it_is_computed() {
    let folder = Folder::new().with("profiles/gpu.json");
    let predicted_ns = |option: &str| {
        let plan = folder.succeed(&format!(
            "plan external.onnx --dim n=64 --profile gpu.json --device cuda {option}"
        ));
        plan.json()["predicted_ns"].as_u64().unwrap()
    };
    folder.write("external.bin", [0; 160_004]);
    assert!(10 * predicted_ns("--state x=y") < predicted_ns(""));
    folder.succeed("bench external.onnx --dim n=1 --seconds 0 --state *x=*y");
    assert_fails(
        &folder,
        "plan external.onnx --dim n=1 --state past.*=present.*",
        2,
        "no input matches",
    );
    assert_fails(
        &folder,
        "plan external.onnx --dim n=1 --state x=z",
        2,
        "no output \"z\"",
    );
}
