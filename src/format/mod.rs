//! The file formats: headers in, headers out. Nothing here opens a file or computes on a tensor.

pub mod c_header;
pub mod hex;
pub mod npy;
pub mod npz;
pub mod safetensors;
pub mod text;

use crate::tensor::Order;
use anyhow::{Result, bail};
use std::{collections::BTreeMap, fmt, path::Path};

/// A container's own notes. Sorted, so that the same input gives the same bytes.
pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Raw,
    Hex,
    C,
    Text,
}

/// Extensions that promise a format which we do not write.
const FOREIGN: &str = "arrow bz2 c cc ckpt coe cpp csv engine feather ggml gguf gz h5 hdf5 ihex jpeg jpg json \
    keras mat mif mlmodel msgpack onnx ort parquet pb pickle pkl png pt pte pth tar tflite tsv wav xls xlsx xml xz \
    yaml zip zst";

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl Format {
    /// Each format with its name and extensions, in the order of the declaration.
    pub const ALL: [(Self, &'static str, &'static [&'static str]); 7] = [
        (Self::Npy, "npy", &["npy"]),
        (Self::Npz, "npz", &["npz"]),
        (Self::Safetensors, "safetensors", &["safetensors"]),
        (Self::Raw, "raw", &["bin", "raw"]),
        (Self::Hex, "hex", &["hex", "mem"]),
        (Self::C, "c", &["h"]),
        (Self::Text, "text", &["txt"]),
    ];
    /// How many bytes [`Format::sniff`] needs.
    pub const MAGIC_LEN: usize = 12;

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn of_extension(path: &Path) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|(.., extensions)| extensions.contains(&&*extension(path)))
            .map(|(format, ..)| format)
    }

    /// The format that an output's name asks for.
    pub fn of_output(path: &Path) -> Result<Option<Self>> {
        let extension = extension(path);
        if FOREIGN.split(' ').any(|foreign| foreign == extension) {
            let ours: Vec<&str> = Self::ALL.iter().flat_map(|format| format.2).copied().collect();
            bail!("quantool does not write .{extension} files; use one of .{}", ours.join(", ."));
        }
        Ok(Self::of_extension(path))
    }

    /// Tells an input's format from its first bytes.
    pub fn sniff(start: &[u8]) -> Result<Self> {
        const EXPECTED: &str = "expected .npy, .npz or .safetensors";
        match start {
            _ if start.starts_with(npy::MAGIC) => Ok(Self::Npy),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Self::Npz),
            [_, _, _, _, _, _, _, _, b'{', ..] => Ok(Self::Safetensors),
            [] => bail!("it is empty; {EXPECTED}"),
            [0x80, 2..=5, ..] => bail!(npz::PICKLE),
            _ if start.starts_with(b"version http") => {
                bail!("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
            }
            _ if start.starts_with(b"GGUF") => bail!("this is a GGUF file; {EXPECTED}"),
            _ => bail!("the format is unknown; {EXPECTED} (raw and hex need --input-format and --input-dtype)"),
        }
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::Npz | Self::Safetensors)
    }

    /// Whether tensors have names in it, and so parameters have a place.
    pub fn has_names(self) -> bool {
        self.is_container() || self == Self::C
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Hex | Self::C | Self::Text)
    }

    pub fn required_order(self) -> Option<Order> {
        (!matches!(self, Self::Npy | Self::Npz)).then_some(Order::C)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
