//! The SIMD module: slices in, slices out.
//!
//! Each kernel is one plain loop over a function of [`scalar`]. `vectorized!` compiles it for every ISA and
//! picks one at run time, so a loop's tail has the same arithmetic as its body, and every ISA the same bits.
//! Longer jobs are stages over a [`TILE`], not a function per combination.

mod convert;
mod elementwise;
mod histogram;
mod intrinsics;
mod isa;
mod layout;
mod operand;
mod peaks;
mod quantize;
mod ranges;
pub mod scalar;
mod sums;

pub use convert::{Working, convert, copy_words, load, load_parts, store, widened};
pub use elementwise::{extremum, fill_noise, round};
pub use histogram::{BINS, ROWS, count_bins, count_digits, count_rows};
pub use intrinsics::prefetch;
pub use isa::{Isa, Level};
pub use layout::{Axis, copy_strided, pack, repeat_start, unpack};
pub use operand::Operand;
pub use peaks::{fold_peaks, keep_finite, kth_highest, merge_peaks};
pub use quantize::{dequantize, first_overflow, quantize};
pub use ranges::{best_fractions, derive, total_loss};
pub use sums::{
    Differences, Moments, Products, Tolerance, any_noisier, count_unequal, differences, dot, first_outside, moments,
    products, subtract,
};

/// How many elements pass through all stages together: few enough that the stages stay in the first cache.
pub const TILE: usize = 2048;
/// How many elements are searched for peaks together, which has more overhead to spread.
pub const BATCH: usize = 2 * TILE;

/// `range` in pieces of `size`, the last possibly short.
pub fn pieces(range: std::ops::Range<usize>, size: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// Evaluates `$body` with `$word` the unsigned integer type of `$size` bytes.
macro_rules! with_word {
    ($size:expr, $word:ident => $body:expr) => {
        $crate::kernel::with_word!(@each $size, $word, $body, 1 u8, 2 u16, 4 u32, 8 u64)
    };
    (@each $size:expr, $word:ident, $body:expr, $($bytes:literal $type:ty),*) => {
        match $size {
            $($bytes => {
                type $word = $type;
                $body
            })*
            size => unreachable!("no type has {size} bytes"),
        }
    };
}
pub(crate) use with_word;

/// Evaluates `$body` with `$real` the working type: `f64` if `$double`, else `f32`.
macro_rules! with_real {
    ($double:expr, $real:ident => $body:expr) => {
        if $double {
            type $real = f64;
            $body
        } else {
            type $real = f32;
            $body
        }
    };
}
pub(crate) use with_real;
