//! The options that several subcommands share, so that a flag has one name and one meaning everywhere.

mod gguf;
mod input;
mod machine;
mod names;
mod output;
mod scheme;

pub use gguf::{ConversionOptions, MODELS, RecipeOptions};
pub use input::{Choice, InputOptions, NoInput, Opened, TensorName};
pub use machine::Machine;
pub use output::{OutputOptions, ParamsOutput};
pub use scheme::{ArithmeticOptions, DeriveOptions, GivenOptions, GroupOptions, RoundOptions, precision};
