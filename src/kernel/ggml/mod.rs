//! ggml's block types, to the bit. The formats and the methods are those of llama.cpp.
//!
//! ggml searches one block at a time, with sums in a fixed order, which no compiler may vectorize. Here a batch of
//! blocks is transposed so that each has a lane of its own. The arithmetic of a block is then the same as there, one
//! float32 operation after another and none of them fused, while every instruction serves a whole vector of blocks.

mod decode;
mod encode;
mod layout;
mod search;

pub use super::lanes::LANES;
pub use decode::decode;
pub use encode::{BlockEncoder, Weighting, mean_squares};
