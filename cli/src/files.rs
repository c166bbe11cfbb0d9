//! Reading files within a limit, and writing them whole or not at all.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::failure::{Refuse, Result};

const MAX_JSON_BYTES: u64 = 1 << 30;

/// The bytes of a JSON document, which may come from a pipe.
pub fn read_json(path: &Path) -> Result<Vec<u8>> {
    let too_large = || Err("it is larger than 1 GiB, the limit for a JSON file").or_refuse(path);
    let file = File::open(path).or_refuse(path)?;
    let size = file.metadata().or_refuse(path)?.len();
    if size > MAX_JSON_BYTES {
        return too_large();
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes).or_refuse(path)?;
    if bytes.len() as u64 > MAX_JSON_BYTES { too_large() } else { Ok(bytes) }
}
