//! Disk space that is allocated a window at a time, as the writes reach it. Not all at once: the size of a piped
//! array is only what its header claims.

use super::lock;
use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

const WINDOW: u64 = 64 << 20;

#[derive(Default)]
pub struct Reservation(Mutex<Windows>);

#[derive(Default)]
struct Windows {
    expected: Range<u64>,
    allocated: BTreeSet<u64>,
}

impl Reservation {
    pub fn expect(&self, expected: Range<u64>) {
        *lock(&self.0) = Windows { expected, allocated: BTreeSet::new() };
    }

    /// Calls `allocate` with the expected part of each window that `write` is the first to touch.
    pub fn cover(&self, write: Range<u64>, allocate: impl Fn(Range<u64>) -> io::Result<()>) -> io::Result<()> {
        let Windows { expected, allocated } = &mut *lock(&self.0);
        (write.start / WINDOW..write.end.div_ceil(WINDOW))
            .filter(|&window| allocated.insert(window))
            .map(|window| expected.start.max(window * WINDOW)..expected.end.min((window + 1) * WINDOW))
            .filter(|range| !range.is_empty())
            .try_for_each(allocate)
    }
}
