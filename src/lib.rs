pub mod engine;
pub mod files;
pub mod format;
pub mod gpu;
pub mod kernel;
pub mod math;
pub mod quant;
pub mod tensor;
