//! Aligned working memory. It is reused, because a fresh page costs more than the work done on it.

use super::lock;
use bytemuck::Pod;
use std::sync::Mutex;

const ALIGNMENT: usize = 64;
static POOL: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Holds whatever its last user left in it.
pub struct Buffer {
    memory: Vec<u8>,
    len: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Self {
        // Sizes come in classes, so that tensors of many sizes share a few buffers.
        let capacity = len.max(4096).next_power_of_two() + ALIGNMENT;
        let mut pool = lock(&POOL);
        let used = pool.iter().rposition(|memory| memory.len() == capacity).map(|index| pool.remove(index));
        drop(pool);
        Self { memory: used.unwrap_or_else(|| vec![0; capacity]), len }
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
        let start = self.memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        &mut self.memory[start..start + self.len]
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
