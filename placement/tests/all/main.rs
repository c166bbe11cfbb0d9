//! The crate as its users see it.

mod analysis;
mod counterfactuals;
mod damage;
mod decoder;
mod formats;
mod oracle;
mod properties;
mod random;
mod refusals;
mod runmat;
mod scale;
mod schedule_oracle;
mod schedules;
mod session;
mod transformer;

use std::path::{Path, PathBuf};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn fixture(path: &str) -> String {
    std::fs::read_to_string(in_project("fixtures").join(path)).unwrap()
}
