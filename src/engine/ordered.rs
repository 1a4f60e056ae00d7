//! An output that is written from start to end.

use super::reservation::Reservation;
use super::space::cannot_write;
use super::{Engine, Region, Space, lock, os};
use crate::kernel::pieces;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The last byte so far is held back until [`Ordered::finish`]. So however late a failure comes, it leaves
/// an incomplete array, and the next command in the pipeline fails too.
pub struct Ordered {
    file: File,
    label: String,
    held: Mutex<Option<u8>>,
    reservation: Reservation,
    /// How long a regular file has become.
    end: AtomicU64,
    ending: Mutex<Option<Region>>,
}

impl Ordered {
    pub fn new(file: File, label: String) -> Self {
        Self {
            file,
            label,
            held: Mutex::default(),
            ending: Mutex::default(),
            reservation: Reservation::default(),
            end: 0.into(),
        }
    }

    /// The stream for writing at offsets, if it is a file that is still empty.
    pub fn as_space(&self) -> Option<Space> {
        let file = self.file.try_clone().ok().filter(os::is_blank_file)?;
        Some(Space::of_file(file, self.label.clone()))
    }

    /// Says that `len` more bytes are coming, which makes writing them to a regular file cheaper.
    pub fn expect(&self, len: usize) {
        if let Some(metadata) = self.file.metadata().ok().filter(|metadata| metadata.is_file()) {
            self.reservation.expect(metadata.len()..metadata.len() + len as u64);
            self.end.store(metadata.len(), Relaxed);
        }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let Some((&last, body)) = bytes.split_last() else { return Ok(()) };
        let start = self.end.fetch_add(bytes.len() as u64, Relaxed);
        _ = self
            .reservation
            .cover(start..start + bytes.len() as u64, |range| os::preallocate_unseen(&self.file, range));
        let held = lock(&self.held).replace(last);
        self.write_both(&mut [IoSlice::new(held.as_slice()), IoSlice::new(body)])
            .with_context(|| cannot_write(&self.label))
    }

    fn write_both(&self, mut slices: &mut [IoSlice]) -> io::Result<()> {
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            match (&self.file).write_vectored(slices) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut slices, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Leaves `spool` to be written last. It would complete the array before it, so it waits for the end.
    pub fn end_with(&self, spool: Region) {
        *lock(&self.ending) = Some(spool);
    }

    pub fn finish(self, engine: &Engine) -> Result<()> {
        if let Some(spool) = &*lock(&self.ending) {
            self.release_last_byte()?;
            self.expect(spool.len());
            pieces(spool.send(&self.file)..spool.len(), super::CHUNK)
                .try_for_each(|piece| spool.visit(engine, piece, |bytes| self.write(bytes)))?;
        }
        self.release_last_byte()
    }

    fn release_last_byte(&self) -> Result<()> {
        (&self.file).write_all(lock(&self.held).take().as_slice()).with_context(|| cannot_write(&self.label))
    }
}
