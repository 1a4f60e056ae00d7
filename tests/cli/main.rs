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
mod info;
mod manual;
mod models;
mod npy;
mod parameters;
mod quantize;
mod reorder;
mod text_formats;
#[cfg(unix)]
mod unix;
mod version;
