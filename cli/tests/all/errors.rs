//! The text and exit status of the common mistakes.

use crate::support::Folder;

#[test]
fn bad_inputs() {
    let folder = Folder::new();
    folder.write("cut.npz", &folder.read("clean.npz")[..300]);
    folder.write("cut.npy", &folder.read("ids.npy")[..136]);
    insta::assert_snapshot!(folder.transcript(&[
        "run lookup.onnx",
        "run lookup.onnx --inputs misspelt.npz",
        "run lookup.onnx --input ids=ids.npy",
        "run lookup.onnx --input scael=scale.npy",
        "run lookup.onnx --dim row=4",
        "run lookup.onnx --inputs clean.npz --dim rows=5",
        "run lookup.onnx --inputs wrong_shape.npz",
        "run lookup.onnx --inputs out_of_range.npz",
        "run lookup.onnx --inputs overflow.npz",
        "run lookup.onnx --inputs strings.npz",
        "run lookup.onnx --inputs ids.npy",
        "run lookup.onnx --inputs cut.npz",
        "run lookup.onnx --inputs clean.npz --input ids=cut.npy",
        "run lookup.onnx --dim rows=9000000000000000000 --dim ids:0=1",
    ]));
}

#[test]
fn bad_models() {
    let folder = Folder::new();
    folder.write(
        "pointer.onnx",
        "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90387606\n",
    );
    let header = br#"{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    folder.write(
        "model.safetensors",
        [&(header.len() as u64).to_le_bytes()[..], header, &[0; 4]].concat(),
    );
    folder.write("cut.onnx", &folder.read("lookup.onnx")[..100]);
    folder.write("empty.onnx", "");
    insta::assert_snapshot!(folder.transcript(&[
        "run absent.onnx",
        "run pointer.onnx",
        "run model.safetensors",
        "run cut.onnx",
        "run empty.onnx",
        "run cycle.onnx",
        "run unsupported.onnx",
    ]));
}

#[test]
fn bad_options_and_documents() {
    let folder = Folder::new();
    folder.write("future.json", r#"{"version": 99, "new": true}"#);
    folder.write("cut.json", r#"{"version": 1, "#);
    insta::assert_snapshot!(folder.transcript(&[
        "run lookup.onnx --inputs clean.npz --device abacus",
        "run lookup.onnx --inputs clean.npz --pin nothing*=cpu",
        "run lookup.onnx --inputs clean.npz --memory-limit cpu=lots",
        "run lookup.onnx --inputs clean.npz --threads 0",
        "run lookup.onnx --inputs clean.npz --output absent/out.npz",
        "run lookup.onnx --inputs clean.npz --output ./clean.npz",
        "run lookup.onnx --inputs clean.npz --output out.npy",
        "run lookup.onnx --inputs clean.npz --profile future.json",
        "plan future.json",
        "plan future.json --memory-limit cpu=1GB",
        "explain future.json",
        "check cut.json",
    ]));
}

#[test]
fn a_required_device_that_is_missing_fails_and_a_listed_one_warns() {
    let folder = Folder::new();
    let required = folder.run("run lookup.onnx --inputs clean.npz --device CUDA:99 --output out.npz");
    assert!(
        required.status == 1 && required.stderr.contains("cuda:99"),
        "{required:?}"
    );
    assert!(!folder.path("out.npz").exists());
    let listed = folder.succeed("run lookup.onnx --inputs clean.npz --device cuda:99,cpu");
    assert!(
        listed.stderr.starts_with("warning: ") && listed.stdout.starts_with("Ran on cpu"),
        "{listed:?}"
    );
}
