//! What a command will write, worked out from headers alone, and the one runner that writes it.
//!
//! [`Rules`] say what becomes of each tensor, which gives a step for each. A [`Plan`] is those steps and the files that
//! their parts go to, be that one array, codes with their archive, or a whole model folder. Every error that headers
//! can reveal has come by then, and `--dry-run` only lists the plan.

mod container_writer;
mod destination;
mod rules;
mod runner;
mod selection;
mod sequence_writer;
mod split;
mod writer;

pub use destination::{Destination, ParamsTo};
pub use rules::{Action, Exception, Rules, Transform};
pub use runner::Plan;
pub use selection::{Pattern, Selection};
pub use writer::PlannedFile;
