pub mod engine;
pub mod format;
pub mod gpu;
pub mod kernel;
pub mod tensor;
