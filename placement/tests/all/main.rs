//! The crate as its users see it.

mod analysis;
mod damage;
mod oracle;
mod properties;
mod random;
