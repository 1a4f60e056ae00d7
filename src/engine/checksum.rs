//! A CRC-32 of pieces that arrive in any order.

use crc32fast::Hasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub struct Checksum {
    len: usize,
    crc: AtomicU32,
}

impl Checksum {
    /// For `len` bytes in all.
    pub fn new(len: usize) -> Self {
        Self { len, crc: AtomicU32::new(0) }
    }

    /// A CRC is linear: that of the whole is the XOR of each piece's, shifted past the bytes that follow it.
    pub fn add(&self, offset: usize, bytes: &[u8]) {
        let mut hasher = Hasher::new();
        hasher.update(bytes);
        hasher.combine(&Hasher::new_with_initial_len(0, (self.len - offset - bytes.len()) as u64));
        self.crc.fetch_xor(hasher.finalize(), Relaxed);
    }

    pub fn value(&self) -> u32 {
        self.crc.load(Relaxed)
    }
}
