//! The binary, used as a user would: a file per subcommand or topic.

#[path = "../common/mod.rs"]
mod common;

mod calibrate;
mod cast;
mod compare;
mod containers;
mod dequantize;
mod elementwise;
mod explain;
mod gguf;
mod info;
#[cfg(unix)]
mod limits;
mod manual;
mod model_files;
mod model_reading;
mod models;
mod npy;
mod overwriting;
mod parameters;
mod quantize;
mod reorder;
mod text_formats;
#[cfg(unix)]
mod unix;
mod version;
mod warnings;
