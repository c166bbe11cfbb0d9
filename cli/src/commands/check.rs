//! `placewise check`: replays a plan against its problem.

use std::path::Path;

use crate::failure::{Failure, Result};
use crate::files;

pub fn execute(path: &Path) -> Result<()> {
    files::read_json(path)?;
    Err(Failure::failed("this build has no checker"))
}
