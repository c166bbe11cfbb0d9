//! Arrays as people save them. NumPy wrote these files: see `tests/data/make.py`.

use crate::support::Folder;

#[test]
fn every_way_of_saving_the_inputs_gives_the_same_outputs_in_the_models_order() {
    let expected = [
        ("sum.npy".into(), String::new(), vec![16.5]),
        (
            "scaled/é.npy".into(),
            "2,3,".into(),
            vec![4.5, 5.0, 5.5, 0.0, 0.5, 1.0],
        ),
    ];
    let folder = Folder::new();
    for (inputs, remark) in [
        ("--inputs clean.npz", ""),
        ("--inputs fortran.npz", ""),
        ("--inputs big_endian.npz", ""),
        ("--inputs compressed.npz", ""),
        (
            "--inputs numpy_defaults.npz",
            "note: converted input \"ids\" from i32 to i64",
        ),
        ("--inputs unnamed.npz", "taken in order"),
        (
            "--inputs extra.npz",
            "warning: the model has no input for \"labels\"",
        ),
        (
            "--input scale=scale.npy --input données/table=table.npy --input ids=ids.npy",
            "",
        ),
        ("--inputs strings.npz --input ids=ids.npy", ""),
    ] {
        let stderr = folder
            .succeed(&format!("run lookup.onnx {inputs} --output out.npz"))
            .stderr;
        assert_eq!(folder.arrays("out.npz"), expected, "{inputs}");
        assert!(
            stderr.contains(remark) && stderr.is_empty() == remark.is_empty(),
            "{inputs}: {stderr}"
        );
    }
}

#[test]
fn empty_arrays_go_in_and_come_out() {
    let folder = Folder::new();
    folder.succeed("run lookup.onnx --inputs no_ids.npz --output out.npz");
    let arrays = folder.arrays("out.npz");
    assert_eq!(
        (&*arrays[0].2, &*arrays[1].1, arrays[1].2.len()),
        (&[0.0][..], "0,3,", 0)
    );
}

#[test]
fn an_input_with_a_default_takes_a_given_array_instead() {
    let folder = Folder::new();
    for (option, expected) in [("", [11.0, 22.0]), ("--input y=pair.npy", [2.0, 4.0])] {
        folder.succeed(&format!(
            "run default.onnx --input x=pair.npy {option} --output out.npz"
        ));
        assert_eq!(folder.arrays("out.npz")[0].2, expected);
    }
}

#[test]
fn a_lone_output_written_as_npy_can_be_the_next_input() {
    let folder = Folder::new().with("damped_wave.onnx");
    folder.succeed("run damped_wave.onnx --dim n=5 --output wave.npy");
    assert!(
        folder
            .succeed("run damped_wave.onnx --input wave.npy")
            .stdout
            .contains("f32[5]")
    );
}

#[test]
fn random_inputs_are_announced_repeatable_and_sized_by_the_given_ones() {
    let folder = Folder::new();
    let command = "run lookup.onnx --input données/table=table.npy --dim ids:0=7 --output";
    let stderr = folder.succeed(&format!("{command} a.npz")).stderr;
    assert_eq!(
        stderr,
        "note: using seeded random inputs: ids i64[7], scale f32[]\n"
    );
    folder.succeed(&format!("{command} b.npz"));
    assert_eq!(folder.read("a.npz"), folder.read("b.npz"));
}

#[test]
fn a_flipped_bit_in_an_archive_is_refused() {
    let folder = Folder::new();
    let mut bytes = folder.read("clean.npz");
    let eleven = bytes
        .windows(4)
        .position(|window| window == 11f32.to_le_bytes())
        .unwrap();
    bytes[eleven] ^= 1;
    folder.write("flipped.npz", bytes);
    let outcome = folder.run("run lookup.onnx --inputs flipped.npz");
    assert!(
        outcome.status == 2 && outcome.stderr.contains("checksum"),
        "{outcome:?}"
    );
}
