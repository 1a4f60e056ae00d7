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
use crate::tensor::{DType, bracketed};
use anyhow::Result;
use std::ops::Range;

/// Codes are chosen so that they are refused, not silently left as they are.
fn unless_floating(tensor: &Tensor) -> Option<&'static str> {
    (!tensor.header.dtype.is_float() && tensor.params.is_none()).then_some("not floating")
}

/// Writes `convert` of each chunk of `data`, which gives as many elements of `dtype`.
pub fn map_chunks(
    engine: &Engine,
    data: &Data,
    dtype: DType,
    sink: &Sink,
    convert: impl Fn(Range<usize>, &[u8], &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    engine.run(data.pass(Phase::Compute), |range| {
        let mut out = Buffer::new(range.len() * dtype.size());
        data.visit(engine, range.clone(), |x| convert(range.clone(), x, out.bytes()))?;
        sink(range.start * dtype.size(), out.bytes())
    })
}

/// Where the elements of `tile` lie in the bytes of a chunk that starts at the element `origin`.
pub fn bytes_of(tile: &Range<usize>, origin: usize, dtype: DType) -> Range<usize> {
    (tile.start - origin) * dtype.size()..(tile.end - origin) * dtype.size()
}

/// Names an element in a message: `x.npy: the value nan at index [3, 4]`.
pub fn culprit(data: &Data, position: usize, dtype: DType, element: &[u8]) -> String {
    let (value, index) = (text::to_string(dtype, element), bracketed(&data.header.index_of(position)));
    format!("{}: the value {} at index {index}", data.label, value.replace("nan", "NaN"))
}
