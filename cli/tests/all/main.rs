//! The `placewise` binary, run as a user would. `INSTA_UPDATE=always` refreshes the snapshots.

mod arrays;
mod errors;
mod explain;
mod json_forms;
mod options;
mod profiles;
mod released;
mod running;
mod saved_plans;
mod support;
