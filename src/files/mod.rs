//! Files as lists of named tensors. A lone array, an archive and a model folder all look alike from above,
//! so no command has a case per format.

mod archive;
mod arrays;
mod c_header;
mod containers;
mod flat;
pub mod foreign;
mod headerless;
mod input;
mod output;
mod params;
mod params_file;
mod plan;
mod selection;
mod target;
mod tensor;

pub use crate::engine::STANDARD;
pub use archive::Archive;
pub use headerless::Headerless;
pub use input::{Input, Reading};
pub use output::{Destination, Output, ParamsTo};
pub use params::Params;
pub use params_file::ParamsFile;
pub use plan::{Codes, Content, Part, Plan, Step, Transform, Work};
pub use selection::Selection;
pub use target::{Place, Target};
pub use tensor::{Auxiliary, Entry, Original, Tensor, ensure_unique};
