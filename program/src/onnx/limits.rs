//! Limits on a model, set well above real use. One that is past them is refused before the memory is taken.

/// Bytes in a model's file: the most that a protobuf message can hold. Larger weights go in external data.
pub const MOST_FILE_BYTES: u64 = i32::MAX as u64;
/// Operators in a model, with its functions expanded.
pub const MOST_NODES: usize = 2_000_000;
/// Branches, loops and function calls inside one another.
pub const DEEPEST_NESTING: usize = 24;
/// The last version of the standard operator set whose meaning is known.
pub const NEWEST_OPSET: i64 = 29;
/// The last version of the file format that is known.
pub const NEWEST_IR_VERSION: i64 = 14;
