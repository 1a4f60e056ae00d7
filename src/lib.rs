pub mod format;
pub mod kernel;
pub mod tensor;
