//! End-to-end and property tests across the placewise crates.
