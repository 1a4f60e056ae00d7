//! The `.safetensors` header.

use super::Metadata;
use crate::tensor::{DType, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, fmt};

const MAX_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

impl Record {
    /// A record that has no place yet.
    pub fn new(dtype: String, shape: &[usize], size: usize) -> Self {
        Self { dtype, shape: shape.to_vec(), data_offsets: [0, size as u64] }
    }

    /// The type, if it is one that we compute on.
    pub fn known_dtype(&self) -> Option<DType> {
        DType::ALL.into_iter().find(|&dtype| dtype.short_name().eq_ignore_ascii_case(&self.dtype))
    }

    fn size(&self) -> u64 {
        self.data_offsets[1] - self.data_offsets[0]
    }

    fn count(&self) -> Option<u64> {
        self.shape.iter().try_fold(1_u64, |count, &len| count.checked_mul(len as u64))
    }
}

pub fn dtype_name(dtype: DType) -> String {
    dtype.short_name().to_ascii_uppercase()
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

pub fn read(bytes: &[u8]) -> Result<Contents> {
    let (len, rest) = bytes.split_first_chunk().context("the safetensors header is truncated")?;
    let len = u64::from_le_bytes(*len);
    ensure!(len <= MAX_HEADER, "the safetensors header claims {len} bytes, over the limit of 100 MB");
    let (text, data) = (rest.split_at_checked(len as usize))
        .with_context(|| format!("the safetensors header is truncated: expected {len} bytes, found {}", rest.len()))?;
    let mut json = serde_json::Deserializer::from_slice(text);
    let contents = json.deserialize_map(Contents::default()).and_then(|contents| json.end().map(|()| contents));
    let mut contents = contents.context("the safetensors header is damaged")?;
    contents.records.sort_by_key(|(_, record)| record.data_offsets);
    let (mut end, found) = (0, data.len() as u64);
    for (name, record) in &mut contents.records {
        let [start, stop] = record.data_offsets;
        ensure!(start >= end && stop >= start, "{name} overlaps the tensor before it");
        ensure!(start == end, "{} bytes before {name} belong to no tensor", start - end);
        ensure!(stop <= found, "{name} is truncated: expected {stop} bytes of data, found {found}");
        if let Some(dtype) = record.known_dtype()
            && record.count().and_then(|count| count.checked_mul(dtype.size() as u64)) != Some(record.size())
        {
            bail!("{name} has {} bytes, which is not the size of {dtype} {}", record.size(), bracketed(&record.shape));
        }
        end = stop;
        record.data_offsets = record.data_offsets.map(|offset| offset + 8 + len);
    }
    ensure!(end == found, "{} bytes follow the last tensor", found - end);
    Ok(contents)
}

/// Returns the header and the offset of each record's data in the file.
pub fn write_header(mut records: Vec<(&str, Record)>, metadata: &Metadata) -> Result<(Vec<u8>, Vec<u64>)> {
    // The format allows no gaps, so the widest types go first to keep every tensor aligned.
    let mut by_width: Vec<usize> = (0..records.len()).collect();
    by_width
        .sort_by_key(|&index| Reverse(records[index].1.count().and_then(|n| records[index].1.size().checked_div(n))));
    let mut bytes = b"12345678{".to_vec();
    if !metadata.is_empty() {
        bytes.extend(format!("\"{METADATA}\":{}", serde_json::to_string(metadata)?).as_bytes());
    }
    let mut end = 0;
    for index in by_width {
        let (name, record) = &mut records[index];
        ensure!(*name != METADATA, "safetensors reserves the name {METADATA}; write .npz");
        record.data_offsets = [end, end + record.size()];
        end = record.data_offsets[1];
        bytes.extend((bytes.len() > 9).then_some(b','));
        serde_json::to_writer(&mut bytes, name)?;
        bytes.push(b':');
        serde_json::to_writer(&mut bytes, record)?;
    }
    bytes.push(b'}');
    bytes.resize(bytes.len().next_multiple_of(64), b' ');
    let len = bytes.len() as u64 - 8;
    ensure!(len <= MAX_HEADER, "the safetensors header would be over its limit of 100 MB; write .npz");
    bytes[..8].copy_from_slice(&len.to_le_bytes());
    Ok((bytes, records.iter().map(|(_, record)| 8 + len + record.data_offsets[0]).collect()))
}
