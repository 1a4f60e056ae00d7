//! The commands that act on each element by itself: rounding, fmax and fmin, and cast.

mod cast;
mod extremum;
mod noise;
mod round;

pub use cast::{Cast, convert_checked};
pub use extremum::{Number, WithNumber, WithTensor};
pub use noise::Noise;
pub use round::Round;

use crate::engine::{Buffer, Data, Engine, Phase, Sink};
use crate::files::Tensor;
use crate::format::text;
use crate::kernel::pieces;
use crate::tensor::{DType, bracketed};
use anyhow::Result;
use bytemuck::Pod;
use std::ops::Range;

/// Codes are chosen so that they are refused, not silently left as they are.
fn unless_floating(tensor: &Tensor) -> Option<&'static str> {
    (!tensor.header.dtype.is_float() && tensor.params.is_none()).then_some("not floating")
}

/// Writes `convert` of each tile of `data`, which gives as many elements of `dtype`. It gets the tile, its
/// bytes, `N` rooms of a tile each, and where to write.
pub fn map_tiles<T: Pod, const N: usize>(
    engine: &Engine,
    data: &Data,
    (dtype, sink): (DType, &Sink),
    convert: impl Fn(&Range<usize>, &[u8], [&mut [T]; N], &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    let size = dtype.size();
    engine.run_writing(data.pass(Phase::Compute), size, |chunk| {
        let mut out = Buffer::new(chunk.len() * size);
        data.visit_elements(engine, chunk.clone(), |mut elements| {
            let len = elements.tile_len(engine.backend.tile());
            let mut rooms = Buffer::of::<T>(N * len);
            let mut tiles = pieces(chunk.clone(), len).zip(out.bytes().chunks_mut(len * size));
            tiles.try_for_each(|(tile, out)| convert(&tile, elements.tile(&tile), rooms.split(), out))
        })?;
        sink(chunk.start * size, out.bytes())
    })
}

/// Names an element in a message: `x.npy: the value nan at index [3, 4]`.
pub fn culprit(data: &Data, position: usize, dtype: DType, element: &[u8]) -> String {
    let (value, index) = (text::to_string(dtype, element), bracketed(&data.header.index_of(position)));
    format!("{}: the value {} at index {index}", data.label, value.replace("nan", "NaN"))
}
