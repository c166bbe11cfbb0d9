//! The command line's own limits. `docs/limits.md` lists them beside the libraries'.

pub const MAX_JSON_BYTES: u64 = 1 << 30;
pub const MAX_NPY_HEADER_BYTES: usize = 65_535;
/// For all the arrays of one `.npz` archive together.
pub const MAX_UNPACKED_BYTES: u64 = 256_000_000_000;

/// The machine's free memory, if it is known to be less than `wanted`.
pub fn free_memory_if_below(wanted: u64) -> Option<u64> {
    const WORTH_ASKING: u64 = 16 << 20;
    if wanted < WORTH_ASKING {
        return None;
    }
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = report
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? * 1024).filter(|&free| free < wanted)
}
