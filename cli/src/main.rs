//! The placewise command line.

fn main() {}
