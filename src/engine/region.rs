//! Bytes that can be read in any order: a mapped file, or a small one in memory.

use super::{Engine, Space, lock, os};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Below this, reading is quicker than mapping.
const SMALL_FILE: u64 = 128 << 10;
/// The most that touching one byte can map.
const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone)]
pub struct Region {
    backing: Arc<Backing>,
    range: Range<usize>,
}

enum Backing {
    Memory(Vec<u8>),
    Mapped {
        map: os::Map,
        file: File,
        label: String,
        /// The huge pages that have been read since pages were last dropped.
        touched: Mutex<BTreeSet<usize>>,
    },
}

impl From<Vec<u8>> for Region {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), backing: Arc::new(Backing::Memory(bytes)) }
    }
}

impl Region {
    /// The rest of a regular file.
    pub fn of_file(mut file: File, label: &str) -> Result<Self> {
        let (start, len) = (file.stream_position()?, file.metadata()?.len());
        if len.saturating_sub(start) <= SMALL_FILE {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(bytes.into());
        }
        let map = os::Map::new(&file, label).context("cannot map it into memory")?;
        file.seek(io::SeekFrom::End(0))?;
        let range = map.len().min(start as usize)..map.len();
        Ok(Self {
            range,
            backing: Arc::new(Backing::Mapped { map, file, label: label.into(), touched: Mutex::default() }),
        })
    }

    /// `bytes`, which were read from `stream`, and up to `limit` more bytes of it.
    pub fn of_stream(mut bytes: Vec<u8>, stream: &File, limit: u64) -> Result<Self> {
        let mut rest = stream.take(limit);
        let mut fill =
            |bytes: &mut Vec<u8>| rest.by_ref().take(HUGE_PAGE.saturating_sub(bytes.len()) as u64).read_to_end(bytes);
        fill(&mut bytes)?;
        if bytes.len() < HUGE_PAGE {
            return Ok(bytes.into());
        }
        let (spool, mut len) = (Space::temporary_file()?, 0);
        spool.reserve(0..u64::MAX);
        while !bytes.is_empty() {
            spool.write(len as u64, &bytes)?;
            len += bytes.len();
            bytes.clear();
            fill(&mut bytes)?;
        }
        Ok(spool.into_region()?.slice(0..len))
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

    /// For headers. Data goes through [`Region::visit`], which keeps memory bounded.
    pub fn bytes(&self) -> &[u8] {
        match &*self.backing {
            Backing::Memory(bytes) => &bytes[self.range.clone()],
            Backing::Mapped { map, .. } => &map[self.range.clone()],
        }
    }

    /// Lends the bytes of `range`, and lets their pages go afterwards.
    pub fn visit<R>(&self, engine: &Engine, range: Range<usize>, work: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        let result = work(&self.bytes()[range.clone()]);
        self.release(engine, range)?;
        result
    }

    /// Notes that `range` has been read.
    pub fn release(&self, engine: &Engine, range: Range<usize>) -> Result<()> {
        let Backing::Mapped { map, file, label, touched } = &*self.backing else { return Ok(()) };
        let (start, end) = (self.range.start + range.start, self.range.start + range.end);
        let mut touched = lock(touched);
        touched.extend(start / HUGE_PAGE..=end / HUGE_PAGE);
        // Dropping pages interrupts every core, so it is done in batches.
        let due = Vec::from_iter(if touched.len() > 4 + engine.threads {
            std::mem::take(&mut *touched)
        } else {
            BTreeSet::new()
        });
        drop(touched);
        for run in due.chunk_by(|page, next| page + 1 == *next) {
            map.forget(run[0] * HUGE_PAGE..map.len().min((run[0] + run.len()) * HUGE_PAGE));
        }
        // A file that shrinks raises SIGBUS, except within its new last page, which reads as zeros.
        ensure!(range.end < self.len() || file.metadata()?.len() >= end as u64, "{label}: {}", os::SHRANK);
        Ok(())
    }

    /// Lets the pages of the whole file go, for one that will not be read again soon.
    pub fn forget(&self) {
        if let Backing::Mapped { map, .. } = &*self.backing {
            map.forget(0..map.len());
        }
    }

    /// Copies without mapping pages, for small pieces that lie far apart.
    pub fn copy_to(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match &*self.backing {
            Backing::Memory(_) => out.copy_from_slice(&self.bytes()[offset..offset + out.len()]),
            Backing::Mapped { file, label, .. } => os::read_at(file, (self.range.start + offset) as u64, out)
                .with_context(|| format!("{label}: {}", os::SHRANK))?,
        }
        Ok(())
    }
}
