//! The sizes that kernels work in, and the macros that pick a kernel's type at run time.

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
