//! The numbers behind `info`, `compare`, `explain` and `vectors`. How they look is up to the command line.

mod candidates;
mod compare;
mod errors;
mod explain;
mod histogram;
mod rows;
mod statistics;
mod vectors;

pub use candidates::{Candidate, Ends};
pub use compare::{Comparison, Criterion, compare};
pub use errors::{Errors, Mismatch};
pub use explain::{Explanation, Verdict, explain};
pub use histogram::Histogram;
pub use statistics::Statistics;
pub use vectors::vectors;
