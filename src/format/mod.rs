//! The file formats: headers in, headers out. Nothing here opens a file or computes on a tensor.
//!
//! Each has a file with its [`Spec`], and a line in the list below.

pub mod c_header;
pub mod hex;
pub mod npy;
pub mod npz;
pub mod safetensors;
pub mod text;

use crate::tensor::{Header, Order};
use anyhow::{Result, bail};
use std::{collections::BTreeMap, fmt, path::Path};

/// A container's own notes. Sorted, so that the same input gives the same bytes.
pub type Metadata = BTreeMap<String, String>;

macro_rules! formats {
    ($($format:ident: $spec:path,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Format {
            $($format,)*
        }

        impl Format {
            pub const ALL: &[Self] = &[$(Self::$format,)*];

            pub fn spec(self) -> &'static Spec {
                match self {
                    $(Self::$format => &$spec,)*
                }
            }
        }
    };
}

formats! {
    Npy: npy::SPEC,
    Npz: npz::SPEC,
    Safetensors: safetensors::SPEC,
    Raw: RAW,
    Hex: hex::SPEC,
    C: c_header::SPEC,
    Text: text::SPEC,
}

/// What sets a format apart from [`RAW`].
pub struct Spec {
    name: &'static str,
    extensions: &'static [&'static str],
    /// Whether a file that starts with these bytes has this format.
    recognizes: fn(&[u8]) -> bool,
    naming: Naming,
    /// Whether it can hold a tensor in Fortran order.
    keeps_order: bool,
    /// What stands before a tensor's elements.
    pub head: fn(&Header) -> Vec<u8>,
    /// Appends elements as text. Without it they are written as they are.
    pub encode: Option<fn(Piece, &mut Vec<u8>)>,
    /// The bytes that a tensor's elements take, given how many of their bits count, unless the values decide.
    pub size: fn(&Header, u32) -> Option<usize>,
}

#[derive(PartialEq)]
enum Naming {
    None,
    InText,
    /// It has a directory, and a file in `files/containers`.
    Container,
}

/// Some elements of a tensor, on their way to text.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub header: &'a Header,
    /// How many bits of each element count.
    pub bits: u32,
    /// The position of the first.
    pub first: usize,
    pub bytes: &'a [u8],
}

/// The elements of one tensor in C order, and nothing else.
const RAW: Spec = Spec {
    name: "raw",
    extensions: &["bin", "raw"],
    recognizes: |_| false,
    naming: Naming::None,
    keeps_order: false,
    head: |_| Vec::new(),
    encode: None,
    size: |header, _| Some(header.bytes()),
};

/// Extensions that promise a format which we do not write.
const FOREIGN: &str = "arrow bz2 c cc ckpt coe cpp csv engine feather ggml gguf gz h5 hdf5 ihex jpeg jpg json \
    keras mat mif mlmodel msgpack onnx ort parquet pb pickle pkl png pt pte pth tar tflite tsv wav xls xlsx xml xz \
    yaml zip zst";

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl Format {
    /// How many bytes [`Format::sniff`] needs.
    pub const MAGIC_LEN: usize = 12;

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn of_extension(path: &Path) -> Option<Self> {
        let extension = extension(path);
        Self::ALL.iter().copied().find(|format| format.spec().extensions.contains(&&*extension))
    }

    /// The format that an output's name asks for.
    pub fn of_output(path: &Path) -> Result<Option<Self>> {
        let (format, extension) = (Self::of_extension(path), extension(path));
        if format.is_none() && FOREIGN.split(' ').any(|foreign| foreign == extension) {
            let ours: Vec<&str> = Self::ALL.iter().flat_map(|format| format.spec().extensions).copied().collect();
            bail!("quantool does not write .{extension} files; use one of .{}", ours.join(", ."));
        }
        Ok(format)
    }

    /// Tells an input's format from its first bytes.
    pub fn sniff(start: &[u8]) -> Result<Self> {
        const EXPECTED: &str = "expected .npy, .npz or .safetensors";
        if let Some(&format) = Self::ALL.iter().find(|format| (format.spec().recognizes)(start)) {
            return Ok(format);
        }
        match start {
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
        self.spec().naming == Naming::Container
    }

    /// Whether tensors have names in it, and so parameters have a place.
    pub fn has_names(self) -> bool {
        self.spec().naming != Naming::None
    }

    /// Whether it is read with the type and shape that the user supplies.
    pub fn is_headerless(self) -> bool {
        matches!(self, Self::Raw | Self::Hex)
    }

    pub fn is_text(self) -> bool {
        self.spec().encode.is_some()
    }

    /// The order in which it holds a tensor that has `order`.
    pub fn order_for(self, order: Order) -> Order {
        if self.spec().keeps_order { order } else { Order::C }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
