//! What a signal handler needs to know: which files to remove, and which addresses belong to which input.
//!
//! A handler may take no lock and free no memory. So each list only grows, and reading it takes atomic loads alone.

use std::ffi::CString;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};

/// The temporary files that have names.
pub static LEFTOVERS: Notices<CString> = Notices::new();
/// The addresses of each mapped file, with what to say if reading them raises SIGBUS.
pub static MAPS: Notices<(Range<usize>, String)> = Notices::new();

type Link<T> = OnceLock<&'static Node<T>>;

pub struct Notices<T: 'static> {
    first: Link<T>,
    last: Mutex<Option<&'static Node<T>>>,
}

struct Node<T: 'static> {
    value: T,
    current: AtomicBool,
    next: Link<T>,
}

/// Dropping it withdraws its value from the list.
pub struct Notice(&'static AtomicBool);

impl<T> Notices<T> {
    const fn new() -> Self {
        Self { first: OnceLock::new(), last: Mutex::new(None) }
    }

    pub fn post(&'static self, value: T) -> Notice {
        let node: &'static Node<T> = Box::leak(Box::new(Node { value, current: true.into(), next: OnceLock::new() }));
        let before = self.last.lock().unwrap_or_else(PoisonError::into_inner).replace(node);
        _ = before.map_or(&self.first, |before| &before.next).set(node);
        Notice(&node.current)
    }

    #[cfg_attr(not(unix), expect(dead_code))]
    pub fn current(&self) -> impl Iterator<Item = &T> {
        let nodes = std::iter::successors(self.first.get(), |node| node.next.get());
        nodes.filter(|node| node.current.load(SeqCst)).map(|node| &node.value)
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}
