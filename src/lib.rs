//! The insides of the `quantool` command. They are public for its tests and benchmarks, and are not a stable API.
//!
//! Imports point down this list:
//!
//! - [`cli`]: options and printing
//! - [`model`], [`report`], [`quant`], [`math`]: what the commands compute
//! - [`files`]: inputs and outputs as lists of tensors, and the plan between them
//! - [`engine`]: the chunk loop
//! - [`mod@format`], [`gpu`]: headers and text; the CUDA kernels
//! - [`kernel`]: the SIMD kernels
//! - [`tensor`]: types, shapes and groups

#[cfg(target_endian = "big")]
compile_error!("quantool uses little-endian data in place, so it needs a little-endian target");

pub mod cli;
pub mod engine;
pub mod files;
pub mod format;
pub mod gpu;
pub mod kernel;
pub mod math;
pub mod model;
pub mod quant;
pub mod report;
pub mod tensor;
