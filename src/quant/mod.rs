//! Turning values into scaled codes: what the options mean, where the parameters come from, and the passes that apply
//! them. The way back is in [`encoding`](crate::encoding), since every command needs it.

mod calibrate;
mod damage;
mod dequantize;
mod gather;
pub mod ggml;
mod long_groups;
mod quantize;
mod ranges;
mod runtime;
mod settings;
mod shrink;
mod two_pass;

pub use runtime::{RUNTIMES, Runtime, Style};
pub use settings::{Calibration, Derivation, Overflow, Quantizer, Request, Scaling};
