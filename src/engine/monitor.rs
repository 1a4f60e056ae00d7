//! What the engine tells whoever shows its progress.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Open,
    Spool,
    Verify,
    Reorder,
    Scan,
    Calibrate,
    Compute,
    Commit,
}

/// Watches the work go by.
pub trait Monitor: Send + Sync {
    /// The compute passes to come will read this many bytes.
    fn planned(&self, _bytes: usize) {}
    fn started(&self, _phase: Phase, _bytes: usize) {}
    fn advanced(&self, _bytes: usize) {}
    fn wants_times(&self) -> bool {
        false
    }
    fn finished(&self, _phase: Phase, _time: Duration) {}
    /// The work goes on, but its result may not be what the user meant.
    fn warn(&self, _message: String) {}
}

impl Monitor for () {}
