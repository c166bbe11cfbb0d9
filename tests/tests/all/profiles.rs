//! Stored profiles: the frozen sample, the published schema, and what is refused.

use placewise::Profile;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/profiles/gpu.json");
const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/schemas/profile.schema.json");

#[test]
fn a_version_1_profile_opens_whole() {
    let stored = std::fs::read_to_string(SAMPLE).unwrap();
    let profile = Profile::from_json(&stored).unwrap();
    assert_eq!(
        profile.devices().map(|device| device.name()).collect::<Vec<_>>(),
        ["cpu", "cuda:0"]
    );
    assert!(profile.devices().all(|device| device.fit().is_some()));
    assert!(profile.to_json().lines().eq(stored.lines()));
}

#[test]
fn a_profile_from_a_later_release_is_refused_by_its_version() {
    let later = std::fs::read_to_string(SAMPLE)
        .unwrap()
        .replacen("\"version\": 1", "\"version\": 99", 1);
    assert!(Profile::from_json(later).unwrap_err().to_string().contains("99"));
}

#[test]
fn measuring_one_device_again_keeps_the_others_rates() {
    let stored = std::fs::read_to_string(SAMPLE).unwrap();
    let edited = |edit: &dyn Fn(&mut serde_json::Value)| {
        let mut json = serde_json::from_str(&stored).unwrap();
        edit(&mut json);
        Profile::from_json(json.to_string()).unwrap()
    };
    let remeasure = |json: &mut serde_json::Value| json["devices"][0]["fit"]["samples"] = 7.into();
    let host_only = edited(&|json| {
        remeasure(json);
        json["devices"].as_array_mut().unwrap().truncate(1);
    });
    assert_eq!(host_only.completed_from(&edited(&|_| {})), edited(&remeasure));
    assert_eq!(
        host_only.completed_from(&edited(&|json| json["threads"] = 3.into())),
        host_only
    );
}

#[test]
fn the_published_schema_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(SCHEMA, Profile::json_schema()).unwrap();
    }
    let published = std::fs::read_to_string(SCHEMA).unwrap();
    assert!(
        published.lines().eq(Profile::json_schema().lines()),
        "run this test with UPDATE_DOCS=1"
    );
}
