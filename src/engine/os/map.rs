//! A file mapped for reading.

use memmap2::Mmap;
use std::ops::{Deref, Range};
use std::sync::{PoisonError, RwLock};
use std::{fs::File, io};

pub const SHRANK: &str = "the file shrank or became unreadable during the run; try again once it is complete";

/// The addresses of each map, with what to say if reading them raises SIGBUS.
pub(super) static MAPS: RwLock<Vec<(Range<usize>, String)>> = RwLock::new(Vec::new());

pub struct Map(Mmap);

impl Map {
    pub fn new(file: &File, label: &str) -> io::Result<Self> {
        // SAFETY: another process can change the bytes under us. They are only ever taken as numbers, for
        // which any bits are valid, and the signal handler turns a file that shrinks into an error.
        let map = unsafe { Mmap::map(file)? };
        // What is not cached yet is then read in large pieces, which are also quicker to map.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let start = map.as_ptr().addr();
        let message = format!("quantool: {}: {SHRANK}\n", label.replace(char::is_control, "?"));
        MAPS.write().unwrap_or_else(PoisonError::into_inner).push((start..start + map.len(), message));
        Ok(Self(map))
    }

    /// Takes pages out of this process's memory. Reading them again brings them back.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub fn forget(&self, range: Range<usize>) {
        // SAFETY: the map is shared and read-only, so its pages come back with the same contents.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}

impl Deref for Map {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        MAPS.write().unwrap_or_else(PoisonError::into_inner).retain(|(range, _)| range.start != self.0.as_ptr().addr());
    }
}
