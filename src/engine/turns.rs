//! How threads take turns at a stream, which must be read or written in order.

use anyhow::Result;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A panic ends the process, so a poisoned lock needs no handling.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shared by all streams, so that one failure wakes every thread that waits.
#[derive(Default)]
pub(super) struct Turns {
    abandoned: Mutex<bool>,
    changed: Condvar,
}

/// The error of a job whose turn will never come, because another job failed.
#[derive(Debug)]
pub(super) struct Abandoned;

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("stopped by an earlier failure")
    }
}

impl std::error::Error for Abandoned {}

impl Turns {
    pub(super) fn abandon(&self) {
        *lock(&self.abandoned) = true;
        self.changed.notify_all();
    }
}

/// How far into one tensor a stream has come.
#[derive(Default)]
pub struct Turn(AtomicUsize);

impl Turn {
    pub(super) fn take(&self, turns: &Turns, bytes: Range<usize>, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (Turns { abandoned, changed }, offset) = (turns, bytes.start);
        if bytes.is_empty() {
            return Ok(());
        }
        let waiting = |abandoned: &mut bool| !*abandoned && self.0.load(SeqCst) != offset;
        drop(changed.wait_while(lock(abandoned), waiting).unwrap_or_else(PoisonError::into_inner));
        if self.0.load(SeqCst) != offset {
            return Err(Abandoned.into());
        }
        work()?;
        self.0.store(bytes.end, SeqCst);
        // A thread that saw the old offset holds the lock until it sleeps, so it cannot miss the notice.
        drop(lock(abandoned));
        changed.notify_all();
        Ok(())
    }
}
