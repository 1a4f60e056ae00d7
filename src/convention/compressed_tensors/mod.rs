//! The compressed-tensors convention, which transformers and vLLM load. A layer's codes are `weight` or, if several
//! share a word, `weight_packed`. Its scheme is in the model's config.

mod read;
mod targets;
mod write;

pub use read::Quantization;
pub use write::store;
