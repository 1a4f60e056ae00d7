//! All the formats, and how a file's name or first bytes tell which one it has.

use super::{Format, PICKLE, c_header, gguf, image, npy, npz, onnx, raw, safetensors, text, tflite};
use anyhow::{Result, bail};
use std::path::Path;

pub static FORMATS: &[&Format] = &[
    &npy::FORMAT,
    &npz::FORMAT,
    &safetensors::FORMAT,
    &gguf::FORMAT,
    &raw::FORMAT,
    &image::HEX,
    &c_header::FORMAT,
    &text::TEXT,
    &text::CSV,
    &text::TSV,
    &image::BINARY,
    &image::COE,
    &image::MIF,
    &tflite::FORMAT,
    &onnx::FORMAT,
];

/// The format of a tensor by itself, unless another is asked for.
pub static LONE: &Format = &npy::FORMAT;
/// The format of parameters that stand apart from their codes.
pub static ARCHIVE: &Format = &npz::FORMAT;
/// The format of the weights in a model folder.
pub static SHARD: &Format = &safetensors::FORMAT;

/// The format of llama.cpp's models, and of ggml's blocks unless another is asked for.
pub static GGUF: &Format = &gguf::FORMAT;
/// The format of any other file, which is just copied.
pub static BYTES: &Format = &raw::FORMAT;

/// How many bytes [`sniff`] needs.
pub const MAGIC_LEN: usize = 12;

/// Extensions that promise a format which we do not write.
const FOREIGN: &str = "arrow bvecs bz2 c cc ckpt cpp engine feather fvecs ggml gz h5 hdf5 ihex inc ivecs jpeg jpg json \
    keras mat mlmodel msgpack ort parquet pb pcm pickle pkl png pt pte pth svh tar vh wav xls xlsx xml xz yaml zip zst";

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub fn of_extension(path: &Path) -> Option<&'static Format> {
    let extension = extension(path);
    FORMATS.iter().copied().find(|format| format.extensions.contains(&&*extension))
}

/// The format that an output's name asks for.
pub fn of_output(path: &Path) -> Result<Option<&'static Format>> {
    let (format, extension) = (of_extension(path), extension(path));
    if format.map_or(FOREIGN.split(' ').any(|foreign| foreign == extension), |format| format.writer.is_none()) {
        let written = FORMATS.iter().filter(|format| format.writer.is_some());
        let ours: Vec<&str> = written.flat_map(|format| format.extensions).copied().collect();
        bail!("quantool does not write .{extension} files; use one of .{}", ours.join(", ."));
    }
    Ok(format)
}

/// Tells an input's format from its first bytes.
pub fn sniff(start: &[u8]) -> Result<&'static Format> {
    const EXPECTED: &str = "expected .npy, .npz, .safetensors, .gguf, .tflite or .onnx";
    if let Some(format) = FORMATS.iter().find(|format| format.recognizes(start)) {
        return Ok(format);
    }
    match start {
        [] => bail!("it is empty; {EXPECTED}"),
        [0x80, 2..=5, ..] => bail!(PICKLE),
        _ if start.starts_with(b"version http") => {
            bail!("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
        }
        [b'l', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] => {
            bail!("this is a GGML file, the format before GGUF; convert the model again from its source")
        }
        _ => bail!("the format is unknown; {EXPECTED} (text needs --input-format, and raw or hex --input-dtype too)"),
    }
}
