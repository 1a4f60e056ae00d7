//! The commands that act on each element by itself: rounding, fmax and fmin, and cast.

mod cast;
mod extremum;
mod noise;
mod round;

pub use cast::{Cast, convert_checked, converted};
pub use extremum::{Number, WithNumber, WithTensor};
pub use noise::Noise;
pub use round::Round;

use crate::engine::Data;
use crate::files::Tensor;
use crate::format::text;
use crate::tensor::{DType, bracketed};

/// Codes are chosen so that they are refused, not silently left as they are.
fn unless_floating(tensor: &Tensor) -> Option<&'static str> {
    let kept = tensor.is_auxiliary().then_some("part of a quantization");
    (!tensor.header.dtype.is_float() && tensor.params.is_none()).then_some("not floating").or(kept)
}

/// Names an element in a message: `x.npy: the value nan at index [3, 4]`.
pub fn culprit(data: &Data, position: usize, dtype: DType, element: &[u8]) -> String {
    let (value, index) = (text::to_string(dtype, element), bracketed(&data.header.index_of(position)));
    format!("{}: the value {} at index {index}", data.label, value.replace("nan", "NaN"))
}
