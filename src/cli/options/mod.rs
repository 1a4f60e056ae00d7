//! The options that several subcommands share, so that a flag has one name and one meaning everywhere.

mod gguf;
mod given;
mod input;
mod layer;
mod machine;
mod names;
mod output;
mod scheme;

pub use gguf::{ConversionOptions, MODELS, RecipeOptions};
pub use given::GivenOptions;
pub use input::{Choice, InputOptions, NoInput, Opened, TensorName};
pub use layer::{BiasScales, LayerOptions, LayerScales};
pub use machine::Machine;
pub use names::one_of;
pub use output::{OutputOptions, ParamsOutput};
pub use scheme::{ArithmeticOptions, DeriveOptions, GroupOptions, RoundOptions, precision};
