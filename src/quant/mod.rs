//! Quantization: what a scheme is, where its parameters come from, and the passes that apply them.

mod calibrate;
mod damage;
mod dequantize;
mod gather;
mod given;
mod long_groups;
mod narrow;
mod quantize;
mod ranges;
mod runtime;
mod settings;
mod table;

pub use dequantize::{Decoder, Dequantizer};
pub use given::{Given, Value};
pub use runtime::{RUNTIMES, Runtime, Style};
pub use settings::{Calibration, Derivation, Origin, Overflow, Precision, Quantizer, Request};
pub use table::{Expansion, Table};
