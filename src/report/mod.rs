//! The numbers behind `info`, `compare`, `explain` and `vectors`. How they look is up to the command line.

pub mod accumulators;
mod candidates;
mod compare;
mod errors;
mod explain;
mod histogram;
mod layouts;
mod rows;
mod statistics;
mod vectors;
mod verdict;

use candidates::Candidate;
pub use compare::{Comparison, Criterion, compare};
pub use errors::{Errors, Mismatch};
pub use explain::explain;
pub use histogram::Histogram;
pub use layouts::{fitting_transpose, worst_channel};
pub use statistics::Statistics;
pub use vectors::vectors;
pub use verdict::{Explanation, Verdict};
