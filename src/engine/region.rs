//! Bytes that can be read in any order: a file, or a small one in memory.
//!
//! A file is mapped where that works, and read a piece at a time where it does not: on some FUSE file systems, and
//! under `ulimit -v`. Either way only the pieces in use count towards memory.

use super::os::{self, HUGE_PAGE};
use super::{Buffer, Engine, lock};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

/// Below this, reading is quicker than mapping.
const SMALL_FILE: u64 = 16 << 10;

/// Of the small pages that systems have.
const LARGEST_PAGE: usize = 64 << 10;

#[derive(Clone)]
pub struct Region {
    backing: Arc<Backing>,
    range: Range<usize>,
}

enum Backing {
    Memory(Vec<u8>),
    /// The file is closed when descriptors are scarce, so that there can be more inputs than descriptors.
    Mapped {
        map: Arc<os::Map>,
        file: Option<Arc<File>>,
        label: String,
    },
    Unmapped {
        file: Arc<File>,
        label: String,
    },
}

/// The huge pages that have been read since pages were last dropped, by the address of their map and their
/// index in it. One list serves all files, so that memory does not grow with their number.
static TOUCHED: Mutex<BTreeMap<(usize, usize), Weak<os::Map>>> = Mutex::new(BTreeMap::new());

/// The address of a page that is known to be in that list, which spares small tensors the lock.
static LAST_TOUCHED: AtomicUsize = AtomicUsize::new(0);

/// Drops the pages of `range` and of its end once more than `batch` huge pages wait, since each drop interrupts
/// every core.
fn forget_soon(map: &Arc<os::Map>, range: Range<usize>, batch: usize) {
    let [first, last] = [range.start, range.end].map(|offset| map.as_ptr().addr() + offset / HUGE_PAGE * HUGE_PAGE);
    if first == last && LAST_TOUCHED.load(Relaxed) == last {
        return;
    }
    let mut touched = lock(&TOUCHED);
    for page in range.start / HUGE_PAGE..=range.end / HUGE_PAGE {
        let known = touched.entry((map.as_ptr().addr(), page)).or_default();
        if known.as_ptr() != Arc::as_ptr(map) {
            *known = Arc::downgrade(map);
        }
    }
    LAST_TOUCHED.store(if touched.len() <= batch { last } else { 0 }, Relaxed);
    if touched.len() <= batch {
        return;
    }
    let due = Vec::from_iter(std::mem::take(&mut *touched));
    drop(touched);
    for run in due.chunk_by(|((map, page), _), (next, _)| (*map, page + 1) == *next) {
        let ((_, last), map) = &run[run.len() - 1];
        if let Some(map) = map.upgrade() {
            map.forget(((last + 1 - run.len()) * HUGE_PAGE).min(map.len())..map.len().min((last + 1) * HUGE_PAGE));
        }
    }
}

/// The size of all regions that are in memory.
static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

impl Drop for Backing {
    fn drop(&mut self) {
        if let Self::Memory(bytes) = self {
            IN_MEMORY.fetch_sub(bytes.len(), Relaxed);
        }
    }
}

impl From<Vec<u8>> for Region {
    fn from(bytes: Vec<u8>) -> Self {
        IN_MEMORY.fetch_add(bytes.len(), Relaxed);
        Self { range: 0..bytes.len(), backing: Arc::new(Backing::Memory(bytes)) }
    }
}

impl Region {
    /// Whether one of `size` bytes should stay in memory. Calibration can hold thousands at once.
    pub(super) fn fits_memory(size: u64) -> bool {
        size <= SMALL_FILE || (size <= 2 << 20 && IN_MEMORY.load(Relaxed) < 16 << 20)
    }

    /// The rest of a regular file.
    pub fn of_file(file: impl Into<Arc<File>>, label: &str) -> Result<Self> {
        let (mut file, label) = (file.into(), label.to_owned());
        let (start, len) = (file.stream_position()?, file.metadata()?.len());
        if len.saturating_sub(start) <= SMALL_FILE {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(bytes.into());
        }
        let range = usize::try_from(start)?..usize::try_from(len)?;
        file.seek(io::SeekFrom::End(0))?;
        // Under a limit on addresses, a map that just fits would leave none for the work.
        let (scarce, unlimited) = (os::descriptors_are_scarce(&file), os::address_limit().is_none());
        let map = (unlimited || scarce).then(|| os::Map::new(&file, &label).ok()).flatten();
        let backing = match map.filter(|map| map.len() >= range.end) {
            Some(map) => Backing::Mapped { map: Arc::new(map), file: (!scarce).then_some(file), label },
            None => Backing::Unmapped { file, label },
        };
        Ok(Self { range, backing: Arc::new(backing) })
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len(), "headers are checked against the file");
        Self { backing: self.backing.clone(), range: self.range.start + range.start..self.range.start + range.end }
    }

    /// The bytes, unless each piece must be read from the file.
    fn resident(&self) -> Option<&[u8]> {
        match &*self.backing {
            Backing::Memory(bytes) => Some(&bytes[self.range.clone()]),
            Backing::Mapped { map, .. } => Some(&map[self.range.clone()]),
            Backing::Unmapped { .. } => None,
        }
    }

    fn file(&self) -> Option<(&File, &str)> {
        match &*self.backing {
            Backing::Mapped { file: Some(file), label, .. } | Backing::Unmapped { file, label } => Some((file, label)),
            _ => None,
        }
    }

    /// All the bytes, for a parser that needs them in one piece. They are copied only if the file is not mapped.
    pub fn whole(&self) -> Result<impl AsRef<[u8]> + Send + use<>> {
        struct Resident(Region);
        impl AsRef<[u8]> for Resident {
            fn as_ref(&self) -> &[u8] {
                self.0.resident().unwrap_or_default()
            }
        }
        Ok(Resident(if self.resident().is_some() { self.clone() } else { self.start(self.len())?.into() }))
    }

    /// A copy of up to `len` bytes from the start, for a parser.
    pub fn start(&self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len())];
        self.copy_to(0, &mut bytes).map(|()| bytes)
    }

    pub fn copy_to(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let Some(bytes) = self.resident() else { return self.copy_unmapped(offset, out) };
        out.copy_from_slice(&bytes[offset..offset + out.len()]);
        Ok(())
    }

    /// Lends the bytes of `range`, and lets their pages go afterwards.
    pub fn visit<R>(&self, engine: &Engine, range: Range<usize>, work: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        let Some(bytes) = self.resident() else {
            let mut buffer = Buffer::new(range.len());
            return self.copy_unmapped(range.start, &mut buffer).and_then(|()| work(&buffer));
        };
        let result = work(&bytes[range.clone()]);
        self.release(engine, range)?;
        result
    }

    /// Notes that `range` has been read.
    pub fn release(&self, engine: &Engine, range: Range<usize>) -> Result<()> {
        let Backing::Mapped { map, file, label } = &*self.backing else { return Ok(()) };
        let (start, end) = (self.range.start + range.start, self.range.start + range.end);
        // A file that shrinks raises SIGBUS, except within its new last page, which reads as zeros. Touching a
        // later page rules that out more cheaply than asking for the size.
        let beyond = end.next_multiple_of(LARGEST_PAGE);
        if range.end == self.len()
            && std::hint::black_box(map.get(beyond).copied()).is_none()
            && let Some(file) = file
        {
            ensure!(file.metadata()?.len() >= end as u64, "{label}: {}", os::SHRANK);
        }
        forget_soon(map, start..beyond, 6 + engine.workers());
        Ok(())
    }

    /// Sends the first bytes to `out` without copying them, where the system can, and returns how many. They
    /// must never change afterwards, as a spool's do not.
    pub fn send(&self, out: &File) -> usize {
        self.file().map_or(0, |(file, _)| os::send(file, self.range.clone(), out))
    }

    /// Copies small pieces that lie far apart, for which a read costs less than mapping their pages.
    pub fn gather(&self, engine: &Engine, offset: usize, out: &mut [u8]) -> Result<()> {
        match self.file() {
            Some(_) => self.copy_unmapped(offset, out),
            None => self.copy_to(offset, out).and_then(|()| self.release(engine, offset..offset + out.len())),
        }
    }

    fn copy_unmapped(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let (file, label) = self.file().expect("what is not resident has a file");
        os::read_at(file, (self.range.start + offset) as u64, out).with_context(|| format!("{label}: {}", os::SHRANK))
    }
}

/// Reading uses the region up, as it does a slice.
impl Read for Region {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = out.len().min(self.len());
        self.copy_to(0, &mut out[..len]).map_err(io::Error::other)?;
        self.range.start += len;
        Ok(len)
    }
}
