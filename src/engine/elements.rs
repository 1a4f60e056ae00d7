//! A chunk's elements, handed out a tile at a time.

use crate::kernel::{self, pieces};
use std::ops::Range;

/// How far ahead a narrow type is fetched, at least.
const LEAD_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Elements<'a> {
    bytes: &'a [u8],
    /// The position of the first.
    origin: usize,
    size: usize,
}

impl<'a> Elements<'a> {
    pub(super) fn new(bytes: &'a [u8], origin: usize, size: usize) -> Self {
        Self { bytes, origin, size }
    }

    pub fn get(self, range: &Range<usize>) -> &'a [u8] {
        &self.bytes[(range.start - self.origin) * self.size..(range.end - self.origin) * self.size]
    }

    /// Starts to fetch the elements `lead` places after `tile`. A tile goes through several stages, and
    /// without this the memory would stand idle during all but the first.
    pub fn fetch_ahead(self, tile: &Range<usize>, lead: usize) {
        let start = (tile.start - self.origin) * self.size + LEAD_BYTES.max(lead * self.size);
        let rest = self.bytes.get(start..).unwrap_or_default();
        kernel::prefetch(&rest[..rest.len().min(tile.len() * self.size).min(2 * LEAD_BYTES)]);
    }

    /// The bytes of `tile`, with the next tile on its way.
    pub fn tile(self, tile: &Range<usize>) -> &'a [u8] {
        self.fetch_ahead(tile, tile.len());
        self.get(tile)
    }

    pub fn tiles(self, range: Range<usize>, len: usize) -> impl Iterator<Item = (Range<usize>, &'a [u8])> {
        pieces(range, len).map(move |tile| (tile.clone(), self.tile(&tile)))
    }
}
