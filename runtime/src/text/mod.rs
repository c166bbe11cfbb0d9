//! Names, figures and tables as plain text. The command line shares them; they are not part of the API.

#![allow(missing_docs)]

mod names;
mod table;
mod units;
mod wrap;

pub use names::{clipped, closest, inert, listed, quoted};
pub use placewise_placement::units::{bytes, ratio, time};
pub use table::Table;
pub use units::{array_type, counted, percent};
pub use wrap::wrapped;
