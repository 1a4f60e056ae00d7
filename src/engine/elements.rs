//! A chunk's elements, handed out a tile at a time, aligned and little-endian.

use super::Buffer;
use crate::kernel::{self, Isa, pieces};
use anyhow::Result;
use std::ops::Range;

/// The most that the processor fetches in the background. Asking for more delays the loads that are needed now.
const FETCH_BYTES: usize = 4096;

/// Elements as they are stored.
#[derive(Clone, Copy)]
pub struct InPlace<'a> {
    pub(super) bytes: &'a [u8],
    /// The position of the first.
    pub(super) origin: usize,
    pub(super) size: usize,
    pub(super) big_endian: bool,
    /// Whether the reader needs them aligned.
    pub(super) aligned: bool,
}

impl InPlace<'_> {
    pub(super) fn is_native(self) -> bool {
        !self.big_endian && (!self.aligned || self.bytes.as_ptr().addr().is_multiple_of(self.size))
    }

    /// Starts to fetch the elements `lead` places after `tile`. A tile goes through several stages, and
    /// without this the memory would stand idle during all but the first.
    pub fn fetch_ahead(self, tile: &Range<usize>, lead: usize) {
        let start = (tile.start - self.origin) * self.size + FETCH_BYTES.max(lead * self.size);
        let len = tile.len() * self.size;
        kernel::prefetch(self.bytes.get(start..start + len).filter(|_| len <= FETCH_BYTES).unwrap_or_default());
    }
}

pub struct Elements<'a> {
    pub stored: InPlace<'a>,
    isa: Isa,
    /// Where elements that cannot be used in place are put right.
    room: Option<Buffer>,
}

impl<'a> Elements<'a> {
    pub(super) fn new(isa: Isa, stored: InPlace<'a>) -> Self {
        Self { stored, isa, room: None }
    }

    pub fn get(&mut self, range: &Range<usize>) -> &[u8] {
        let InPlace { bytes, origin, size, big_endian, .. } = self.stored;
        let bytes = &bytes[(range.start - origin) * size..(range.end - origin) * size];
        if self.stored.is_native() {
            return bytes;
        }
        self.room.take_if(|room| room.len() < bytes.len());
        let room = &mut self.room.get_or_insert_with(|| Buffer::new(bytes.len()))[..bytes.len()];
        kernel::copy_words(self.isa, size, big_endian, bytes, room);
        room
    }

    /// The bytes of `tile`, with the next tile on its way if it is small.
    pub fn tile(&mut self, tile: &Range<usize>) -> &[u8] {
        self.stored.fetch_ahead(tile, tile.len());
        self.get(tile)
    }
}

/// A range of elements, and room for as many results.
pub struct Mapping<'a> {
    pub range: Range<usize>,
    /// The most elements that a tile has.
    pub tile_len: usize,
    elements: Elements<'a>,
    out: &'a mut [u8],
}

impl<'a> Mapping<'a> {
    pub(super) fn new(range: Range<usize>, elements: Elements<'a>, mut tile_len: usize, out: &'a mut [u8]) -> Self {
        // Tiles that must be copied first are kept short, so that the next one is fetched meanwhile.
        if !elements.stored.is_native() && tile_len <= kernel::TILE {
            tile_len = tile_len.min(FETCH_BYTES / elements.stored.size);
        }
        Self { tile_len: tile_len.min(range.len().max(1)), range, elements, out }
    }

    /// Calls `convert` with each tile of `part`, its elements, and the room for its results.
    #[inline]
    pub fn each_tile(
        &mut self,
        part: Range<usize>,
        mut convert: impl FnMut(&Range<usize>, &[u8], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let size = self.out.len().checked_div(self.range.len()).unwrap_or(0);
        pieces(part, self.tile_len).try_for_each(|tile| {
            let out = &mut self.out[(tile.start - self.range.start) * size..][..tile.len() * size];
            convert(&tile, self.elements.tile(&tile), out)
        })
    }
}
