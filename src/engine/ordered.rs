//! An output that is written from start to end.

use super::reservation::Reservation;
use super::space::cannot_write;
use super::{Engine, Region, Space, lock, os};
use crate::kernel::pieces;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The last byte so far is held back until [`Ordered::finish`]. So however late a failure comes, it leaves
/// an incomplete array, and the next command in the pipeline fails too. Text has no length to fall short of, so it
/// is ended with [`FAILED`] instead.
pub struct Ordered {
    file: Arc<File>,
    pub is_text: bool,
    label: String,
    held: Mutex<Option<u8>>,
    reservation: Reservation,
    /// How long a regular file has become.
    end: AtomicU64,
    ending: Mutex<Option<Region>>,
    hasher: Mutex<Option<crc32fast::Hasher>>,
}

/// No reader of numbers, hex or C accepts this line.
const FAILED: &str = "\n! quantool failed here, and this output is incomplete\n";

impl Drop for Ordered {
    fn drop(&mut self) {
        if self.is_text && lock(&self.held).is_some() {
            _ = self.file.write_all(FAILED.as_bytes());
        }
    }
}

impl Ordered {
    pub fn new(file: Arc<File>, label: String) -> Self {
        Self {
            is_text: false,
            file,
            label,
            held: Mutex::default(),
            ending: Mutex::default(),
            hasher: Mutex::default(),
            reservation: Reservation::default(),
            end: 0.into(),
        }
    }

    /// The stream for writing at offsets, if it is a file that is still empty.
    pub fn as_space(&self) -> Option<Space> {
        os::is_blank_file(&self.file).then(|| Space::of_file(self.file.clone(), self.label.clone()))
    }

    /// Says that `len` more bytes are coming, which makes writing them to a regular file cheaper.
    pub fn expect(&self, len: usize) {
        if let Some(metadata) = self.file.metadata().ok().filter(|metadata| metadata.is_file()) {
            self.reservation.expect(metadata.len()..metadata.len() + len as u64);
            self.end.store(metadata.len(), Relaxed);
        }
    }

    pub fn start_checksum(&self) {
        *lock(&self.hasher) = Some(crc32fast::Hasher::new());
    }

    /// The CRC-32 of all that was written since [`Ordered::start_checksum`].
    pub fn checksum(&self) -> u32 {
        lock(&self.hasher).take().unwrap_or_default().finalize()
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        lock(&self.hasher).iter_mut().for_each(|hasher| hasher.update(bytes));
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
            match (&*self.file).write_vectored(slices) {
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

    /// Writes the rest, and learns whether all that was written to the file, by any means, has arrived.
    pub fn finish(self, engine: &Engine) -> Result<()> {
        if let Some(spool) = &*lock(&self.ending) {
            self.release_last_byte()?;
            self.expect(spool.len());
            pieces(spool.send(&self.file)..spool.len(), super::CHUNK)
                .try_for_each(|piece| spool.visit(engine, piece, |bytes| self.write(bytes)))?;
        }
        self.release_last_byte()?;
        os::check_written(&self.file).with_context(|| cannot_write(&self.label))
    }

    fn release_last_byte(&self) -> Result<()> {
        (&*self.file).write_all(lock(&self.held).take().as_slice()).with_context(|| cannot_write(&self.label))
    }
}
