//! JSON as editors and other tools save it.

use std::fs;

use serde_json::Value;

use crate::support::{Folder, fixture};

/// With the keys in reverse order, and odd spacing.
fn reversed(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .rev()
                .map(|(key, value)| format!("{} :\t{}", Value::from(&**key), reversed(value)));
            format!("{{ {} }}", fields.collect::<Vec<_>>().join(" ,\r"))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(reversed).collect::<Vec<_>>().join(",")),
        other => other.to_string(),
    }
}

/// Runs `command`, which reads `form.json`, on each form of each JSON file in a folder of fixtures.
fn assert_forms_agree(fixtures: &str, command: impl Fn(&Value) -> &'static str) {
    let folder = Folder::new().with("mlp.onnx");
    let paths = fs::read_dir(fixture(fixtures))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .collect();
    assert!(!paths.is_empty());
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        let value: Value = serde_json::from_str(&text).unwrap();
        let result = |form: &str| {
            folder.write("form.json", form);
            folder.succeed(command(&value)).stdout
        };
        let expected = result(&text);
        for form in [
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
            value.to_string(),
            reversed(&value),
        ] {
            assert!(
                result(&form) == expected,
                "{} differs when it starts {:?}",
                path.display(),
                &form[..20]
            );
        }
    }
}

#[test]
fn resaved_problems_give_the_same_plan() {
    assert_forms_agree("problems", |problem| {
        match (problem.get("graph"), problem.get("problem")) {
            (Some(_), _) => "plan form.json --format runmat",
            (_, Some(_)) => "plan form.json --format iopddl",
            _ => "plan form.json",
        }
    });
}

#[test]
fn resaved_plans_give_the_same_explanation() {
    assert_forms_agree("plans", |_| "explain form.json");
}

#[test]
fn resaved_profiles_give_the_same_plan() {
    assert_forms_agree(
        "profiles",
        |_| "plan mlp.onnx --dim batch=4096 --profile form.json",
    );
}
