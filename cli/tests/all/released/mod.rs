//! The API of release 0.1.0, frozen. If this stops compiling or passing, a user's code would too: change the crates,
//! and not these files.
//!
//! `embedder.rs` is a program that uses both public crates. The other modules restate every public type of that
//! release, with its methods' signatures, its fields, its variants and the traits that it implements, `Send` and
//! `Sync` among them. They only have to compile.

// The signatures are never called, and keep the form in which they were released.
#![allow(dead_code, unused_imports, clippy::all)]

/// Compiles only if the type has these traits.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: () = {
            fn check<T: $($bounds)+>() {}
            let _ = check::<$type>;
        };
    };
}

/// Compiles only if the type has this public field.
macro_rules! field {
    ($type:ty, $name:ident: $field:ty) => {
        const _: fn($type) -> $field = |this| this.$name;
    };
}

mod prelude {
    pub use std::borrow::Cow;
    pub use std::ffi::c_void;
    pub use std::fmt::{self, Debug, Display};
    pub use std::hash::Hash;
    pub use std::ops::{Deref, Index, Range};
    pub use std::panic::{RefUnwindSafe, UnwindSafe};
    pub use std::path::{Path, PathBuf};
    pub use std::sync::Arc;
    pub use std::time::{Duration, Instant};

    pub use serde::Serialize;
    pub use serde::de::DeserializeOwned;
}

#[rustfmt::skip]
mod calls;
mod embedder;
#[rustfmt::skip]
mod engine;
#[rustfmt::skip]
mod plan;
#[rustfmt::skip]
mod problem;
