//! Accounts of a call or a plan, for people.

pub mod summary;
pub mod trace;
