//! Aligned working memory. It is reused, because a fresh page costs more than the work done on it.

use super::{lock, os};
use bytemuck::Pod;
use std::sync::Mutex;

const CACHE_LINE: usize = 64;
static POOL: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// `count` zeros, in huge pages if they fill some.
pub fn zeros<T: Pod>(count: usize) -> Vec<T> {
    let mut values = bytemuck::zeroed_vec(count);
    os::prefer_huge_pages(bytemuck::cast_slice_mut(&mut values));
    values
}

/// Holds whatever its last user left in it.
pub struct Buffer {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Self {
        // Sizes come in classes, so that tensors of many sizes share a few buffers.
        let class = len.max(4096).next_power_of_two();
        let alignment = if class >= os::HUGE_PAGE / 2 { os::HUGE_PAGE } else { CACHE_LINE };
        let capacity = class.max(alignment) + alignment;
        let mut pool = lock(&POOL);
        let used = pool.iter().rposition(|memory| memory.len() == capacity).map(|index| pool.remove(index));
        drop(pool);
        let memory = used.unwrap_or_else(|| zeros(capacity));
        Self { start: memory.as_ptr().addr().wrapping_neg() & (alignment - 1), memory, len }
    }

    pub fn of<T>(count: usize) -> Self {
        Self::new(count * size_of::<T>())
    }

    pub fn zeroed<T>(count: usize) -> Self {
        let mut buffer = Self::of::<T>(count);
        buffer.bytes().fill(0);
        buffer
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.start + self.len]
    }

    pub fn values<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes())
    }

    /// The buffer in `N` equal parts.
    pub fn split<T: Pod, const N: usize>(&mut self) -> [&mut [T]; N] {
        let mut rest = self.values();
        let len = rest.len() / N.max(1);
        std::array::from_fn(|_| rest.split_off_mut(..len).unwrap_or_default())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&POOL).push(std::mem::take(&mut self.memory));
    }
}
