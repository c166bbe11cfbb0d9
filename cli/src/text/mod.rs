//! Names, figures and tables as plain text.

mod names;
mod table;
mod units;
mod wrap;

pub use names::{clipped, closest, inert, listed, quoted};
pub use table::Table;
pub use units::{array_type, bytes, counted, percent, ratio, time};
pub use wrap::wrapped;
