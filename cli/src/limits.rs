//! The command line's own limits. `docs/limits.md` lists them beside the libraries'.

pub const MAX_JSON_BYTES: u64 = 1 << 30;
pub const MAX_NPY_HEADER_BYTES: usize = 65_535;
/// For all the arrays of one `.npz` archive together.
pub const MAX_UNPACKED_BYTES: u64 = 256_000_000_000;
