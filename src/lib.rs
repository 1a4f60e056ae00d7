pub mod kernel;
pub mod tensor;
