//! The `.safetensors` header.

use super::{Metadata, Naming, RAW, Spec};
use crate::tensor::{DType, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, fmt, sync::LazyLock};

pub(super) const SPEC: Spec = Spec {
    name: "safetensors",
    extensions: &["safetensors"],
    // JSON may start with white space. Unlike text, the length before it has zeros in its high bytes.
    recognizes: |start| matches!(start.get(4..9), Some([.., b'{'] | [0, 0, 0, 0, b' ' | b'\t' | b'\n' | b'\r'])),
    naming: Naming::Container,
    ..RAW
};

const MAX_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

#[derive(Clone, Debug, Deserialize)]
pub struct Record {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

impl Record {
    /// The type, if it is one that we compute on.
    pub fn known_dtype(&self) -> Option<DType> {
        DType::ALL.into_iter().find(|&dtype| dtype.short_name().eq_ignore_ascii_case(&self.dtype))
    }

    fn size(&self) -> u64 {
        self.data_offsets[1] - self.data_offsets[0]
    }
}

fn count(shape: &[usize]) -> Option<u64> {
    shape.iter().try_fold(1_u64, |count, &len| count.checked_mul(len as u64))
}

pub fn dtype_name(dtype: DType) -> &'static str {
    static NAMES: LazyLock<[(DType, String); DType::ALL.len()]> =
        LazyLock::new(|| DType::ALL.map(|dtype| (dtype, dtype.short_name().to_ascii_uppercase())));
    NAMES.iter().find(|(known, _)| *known == dtype).map_or("", |(_, name)| name)
}

#[derive(Default)]
pub struct Contents {
    /// In the order of their data, with offsets from the start of the file.
    pub records: Vec<(String, Record)>,
    pub metadata: Metadata,
}

/// By hand, because a map would hide a repeated name.
impl<'de> Visitor<'de> for Contents {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA {
                self.metadata.extend(map.next_value::<Option<Metadata>>()?.unwrap_or_default());
            } else {
                let record = map.next_value().map_err(|error| de::Error::custom(format!("{name}: {error}")))?;
                self.records.push((name, record));
            }
        }
        Ok(self)
    }
}

/// Reads the header from the start of a file of `size` bytes.
pub fn read(mut file: impl std::io::Read, size: usize) -> Result<Contents> {
    let mut len = [0; 8];
    file.read_exact(&mut len).ok().context("the safetensors header is truncated")?;
    let (len, rest) = (u64::from_le_bytes(len), size as u64 - 8);
    ensure!(len <= MAX_HEADER, "the safetensors header claims {len} bytes, over the limit of 100 MB");
    ensure!(len <= rest, "the safetensors header is truncated: expected {len} bytes, found {rest}");
    let mut text = vec![0; len as usize];
    file.read_exact(&mut text)?;
    let mut json = serde_json::Deserializer::from_slice(&text);
    let contents = json.deserialize_map(Contents::default()).and_then(|contents| json.end().map(|()| contents));
    let mut contents = contents.context("the safetensors header is damaged")?;
    contents.records.sort_by_key(|(_, record)| record.data_offsets);
    let (mut end, found) = (0, rest - len);
    for (name, record) in &mut contents.records {
        let [start, stop] = record.data_offsets;
        ensure!(start >= end && stop >= start, "{name} overlaps the tensor before it");
        ensure!(start == end, "{} bytes before {name} belong to no tensor", start - end);
        ensure!(stop <= found, "{name} is truncated: expected {stop} bytes of data, found {found}");
        if let Some(dtype) = record.known_dtype()
            && count(&record.shape).and_then(|count| count.checked_mul(dtype.size() as u64)) != Some(record.size())
        {
            bail!("{name} has {} bytes, which is not the size of {dtype} {}", record.size(), bracketed(&record.shape));
        }
        end = stop;
        record.data_offsets = record.data_offsets.map(|offset| offset + 8 + len);
    }
    ensure!(end == found, "{} bytes follow the last tensor", found - end);
    Ok(contents)
}

/// A tensor to write.
pub struct Planned<'a> {
    pub name: &'a str,
    pub dtype: &'a str,
    pub shape: &'a [usize],
    pub size: u64,
}

#[derive(Serialize)]
struct Placed<'a> {
    dtype: &'a str,
    shape: &'a [usize],
    data_offsets: [u64; 2],
}

/// Returns the header and the offset of each tensor's data in the file.
pub fn write_header(tensors: &[Planned], metadata: &Metadata) -> Result<(Vec<u8>, Vec<u64>)> {
    // The format allows no gaps, so the widest types go first to keep every tensor aligned.
    let mut by_width: Vec<(usize, &Planned)> = tensors.iter().enumerate().collect();
    by_width.sort_by_cached_key(|(_, tensor)| Reverse(count(tensor.shape).and_then(|n| tensor.size.checked_div(n))));
    let (mut bytes, mut offsets, mut end) = (vec![0; 8], vec![0; tensors.len()], 0);
    let mut json = serde_json::Serializer::new(&mut bytes);
    let mut object = json.serialize_map(None)?;
    if !metadata.is_empty() {
        object.serialize_entry(METADATA, metadata)?;
    }
    for (index, &Planned { name, dtype, shape, size }) in by_width {
        ensure!(name != METADATA, "safetensors reserves the name {METADATA}; write .npz");
        object.serialize_entry(name, &Placed { dtype, shape, data_offsets: [end, end + size] })?;
        offsets[index] = end;
        end += size;
    }
    object.end()?;
    bytes.resize(bytes.len().next_multiple_of(64), b' ');
    let len = bytes.len() as u64 - 8;
    ensure!(len <= MAX_HEADER, "the safetensors header would be over its limit of 100 MB; write .npz");
    bytes[..8].copy_from_slice(&len.to_le_bytes());
    Ok((bytes, offsets.into_iter().map(|offset| 8 + len + offset).collect()))
}
