//! Model folders in the compressed-tensors layout, which transformers and vLLM load.

mod config;
mod extras;
mod family;
mod folder;
mod layout;
mod targets;
mod unpack;
mod write;

pub use folder::Folder;
pub use layout::Layout;
pub use write::Conversion;
