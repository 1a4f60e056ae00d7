//! Somewhere to write at offsets: an output file, or a spool in memory or in `TMPDIR`.

use super::reservation::Reservation;
use super::{Region, lock, os};
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Writes smaller than this wait in a queue, to be joined with their neighbours.
const SMALL_WRITE: usize = 4096;
const QUEUE: usize = 256 << 10;
/// Threads have queues of their own, unless there are more of them than this.
const QUEUES: usize = 8;

pub struct Space(Medium);

enum Medium {
    Memory(Mutex<Vec<u8>>),
    File { file: Arc<File>, label: String, queues: Box<[Queue; QUEUES]>, reservation: Reservation },
}

/// Aligned so that no two share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Queue(Mutex<SmallWrites>);

fn queue_of_this_thread() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % QUEUES);
    OWN.with(|own| *own)
}

#[derive(Default)]
struct SmallWrites {
    bytes: Vec<u8>,
    writes: Vec<(u64, Range<usize>)>,
}

impl Space {
    pub fn of_file(file: Arc<File>, label: String) -> Self {
        Self(Medium::File { file, label, queues: Box::default(), reservation: Reservation::default() })
    }

    /// A spool for at most `size` bytes. It takes no room until it is written or reserved.
    pub fn spool(size: u64) -> Result<Self> {
        if Region::fits_memory(size) { Ok(Self(Medium::Memory(Mutex::default()))) } else { Self::on_disk() }
    }

    /// A spool that will be filled.
    pub fn reserved_spool(size: u64) -> Result<Self> {
        let spool = Self::spool(size)?;
        spool.reserve(0..size);
        Ok(spool)
    }

    fn on_disk() -> Result<Self> {
        temporary_file().map(|(file, label)| Self::of_file(file.into(), label))
    }

    /// `bytes`, which were read from `stream`, and up to `limit` more bytes of it.
    pub fn spool_stream(mut bytes: Vec<u8>, stream: &File, limit: u64) -> Result<Region> {
        let mut rest = stream.take(limit);
        let mut fill = |bytes: &mut Vec<u8>| {
            rest.by_ref().take(os::HUGE_PAGE.saturating_sub(bytes.len()) as u64).read_to_end(bytes)
        };
        fill(&mut bytes)?;
        if bytes.len() < os::HUGE_PAGE {
            return Ok(bytes.into());
        }
        let (spool, mut len) = (Self::on_disk()?, 0);
        while !bytes.is_empty() {
            spool.reserve(len as u64..(len + bytes.len()) as u64);
            spool.write(len as u64, &bytes)?;
            len += bytes.len();
            bytes.clear();
            fill(&mut bytes)?;
        }
        Ok(spool.into_region()?.slice(0..len))
    }

    /// Says that `range` will be written, which makes the writes cheaper.
    pub fn reserve(&self, range: Range<u64>) {
        if let Medium::File { reservation, .. } = &self.0 {
            reservation.expect(range);
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match &self.0 {
            _ if bytes.is_empty() => Ok(()),
            Medium::Memory(memory) => {
                let (mut memory, end) = (lock(memory), offset as usize + bytes.len());
                let len = memory.len().max(end);
                memory.resize(len, 0);
                memory[offset as usize..end].copy_from_slice(bytes);
                Ok(())
            }
            Medium::File { queues, .. } if bytes.len() < SMALL_WRITE => {
                let waiting = &mut *lock(&queues[queue_of_this_thread()].0);
                let start = waiting.bytes.len();
                waiting.bytes.extend_from_slice(bytes);
                waiting.writes.push((offset, start..start + bytes.len()));
                if start >= QUEUE { self.write_joined(waiting) } else { Ok(()) }
            }
            Medium::File { .. } => self.write_now(offset, bytes),
        }
    }

    fn write_now(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let Medium::File { file, label, reservation, .. } = &self.0 else { return self.write(offset, bytes) };
        let reserved = reservation.cover(offset..offset + bytes.len() as u64, |range| os::preallocate(file, range));
        reserved.and_then(|()| os::write_at(file, offset, bytes)).with_context(|| cannot_write(label))
    }

    fn write_joined(&self, SmallWrites { bytes, writes }: &mut SmallWrites) -> Result<()> {
        writes.sort_by_key(|(offset, _)| *offset);
        let mut joined = Vec::new();
        for neighbours in writes.chunk_by(|(offset, range), (next, _)| offset + range.len() as u64 == *next) {
            joined.clear();
            neighbours.iter().for_each(|(_, range)| joined.extend_from_slice(&bytes[range.clone()]));
            self.write_now(neighbours[0].0, &joined)?;
        }
        bytes.clear();
        writes.clear();
        Ok(())
    }

    /// Writes what waits in the queues.
    pub fn flush(&self) -> Result<()> {
        let Medium::File { queues, .. } = &self.0 else { return Ok(()) };
        queues.iter().try_for_each(|queue| self.write_joined(&mut lock(&queue.0)))
    }

    /// Writes what waits, and leaves a file's position at its end for whoever shares it.
    pub fn finish(self) -> Result<()> {
        self.flush()?;
        if let Medium::File { mut file, .. } = self.0 {
            file.seek(io::SeekFrom::End(0))?;
        }
        Ok(())
    }

    /// What was written, to be read back.
    pub fn into_region(self) -> Result<Region> {
        self.flush()?;
        match self.0 {
            Medium::Memory(memory) => Ok(std::mem::take(&mut *lock(&memory)).into()),
            Medium::File { mut file, label, .. } => {
                os::check_written(&file).with_context(|| cannot_write(&label))?;
                file.rewind()?;
                Region::of_file(file, &label)
            }
        }
    }
}

/// A file in `TMPDIR` with no name, and what messages call it.
pub fn temporary_file() -> Result<(File, String)> {
    let label = format!("a temporary file in {} (set TMPDIR to use another folder)", std::env::temp_dir().display());
    Ok((tempfile::tempfile().with_context(|| format!("cannot create {label}"))?, label))
}

pub(super) fn cannot_write(label: &str) -> String {
    format!("cannot write {label}")
}
