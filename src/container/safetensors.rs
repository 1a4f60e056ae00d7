//! Hugging Face's `.safetensors`: a JSON directory, and then the data with no gaps.

use super::entry::keyed_notes;
use super::{Contents, Entry, Format, Frame, Layout, Metadata, Original, Part, Reader, Value, Writer};
use crate::encoding::{Packing, Tensor};
use crate::engine::{Array, Data, Engine, Region};
use crate::tensor::{DType, Header, Order, SmallFloat, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::{cmp::Reverse, fmt, sync::LazyLock};

pub(super) static FORMAT: Format = Format {
    name: "safetensors",
    extensions: &["safetensors"],
    keeps_order: false,
    holds_blocks: false,
    takes_small: |float| FLOAT8.iter().any(|known| known.0 == float),
    reader: Some(Reader::Container { recognizes, read }),
    writer: Some(Writer::Container(lay_out)),
};

const MAX_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

/// It has no magic number, but a length and then JSON. Unlike text, even a damaged length has a byte of all zeros or ones.
fn recognizes(start: &[u8]) -> bool {
    match start.split_at_checked(8) {
        Some((len, [b'{', ..])) => len.contains(&0) || len.contains(&0xff),
        Some(([.., 0, 0, 0, 0], [b' ' | b'\t' | b'\n' | b'\r', ..])) => true,
        _ => false,
    }
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

fn count(shape: &[usize]) -> Option<u64> {
    shape.iter().try_fold(1_u64, |count, &len| count.checked_mul(len as u64))
}

const FLOAT8: [(SmallFloat, &str); 5] = [
    (SmallFloat::E4M3, "F8_E4M3"),
    (SmallFloat::E5M2, "F8_E5M2"),
    (SmallFloat::E4M3Fnuz, "F8_E4M3FNUZ"),
    (SmallFloat::E5M2Fnuz, "F8_E5M2FNUZ"),
    (SmallFloat::E8M0, "F8_E8M0"),
];

static NAMES: LazyLock<Vec<(DType, String)>> = LazyLock::new(|| {
    let wide = DType::ALL.map(|dtype| (dtype, dtype.short_name().to_ascii_uppercase()));
    wide.into_iter().chain(FLOAT8.map(|(float, name)| (DType::Small(float), name.into()))).collect()
});

/// A float of fewer than eight bits is written as its bit patterns, one to a byte.
fn dtype_name(dtype: DType) -> &'static str {
    NAMES.iter().find(|(known, _)| *known == dtype).map_or("U8", |(_, name)| name)
}

/// `F4` has two values to a byte.
fn unpacked_fp4(bytes: &Array, shape: &[usize]) -> Option<Tensor> {
    let values =
        Packing::nibbles(bytes, Header::new(DType::Small(SmallFloat::E2M1), shape.into(), Order::C).ok()?).ok()?;
    Some(Tensor { packed_size: Some(bytes.header.count()), ..values.into() })
}

#[derive(Default)]
struct Directory<'a> {
    records: Vec<(String, Record<'a>)>,
    metadata: BTreeMap<String, String>,
}

/// By hand, because a map would hide a repeated name.
impl<'de> Visitor<'de> for Directory<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA {
                self.metadata.extend(map.next_value::<Option<BTreeMap<_, _>>>()?.unwrap_or_default());
            } else {
                let record = map.next_value().map_err(|error| de::Error::custom(format!("{name}: {error}")))?;
                self.records.push((name, record));
            }
        }
        Ok(self)
    }
}

fn read(engine: &Engine, region: &Region, label: &str) -> Result<Contents> {
    let len = u64::from_le_bytes(region.start(8)?.try_into().ok().context("the safetensors header is truncated")?);
    let rest = region.slice(8..region.len());
    ensure!(len <= MAX_HEADER, "the safetensors header claims {len} bytes, over the limit of 100 MB");
    ensure!(
        len <= rest.len() as u64,
        "the safetensors header is truncated: expected {len} bytes, found {}",
        rest.len()
    );
    let (text, data) = (rest.start(len as usize)?, rest.slice(len as usize..rest.len()));
    rest.release(engine, 0..text.len())?;
    let mut json = serde_json::Deserializer::from_slice(&text);
    let directory = json.deserialize_map(Directory::default()).and_then(|directory| json.end().map(|()| directory));
    let Directory { mut records, metadata } = directory.context("the safetensors header is damaged")?;
    records.sort_by_cached_key(|(_, record)| record.data_offsets);
    let (mut entries, mut end, found) = (Vec::with_capacity(records.len()), 0, data.len() as u64);
    for (name, record) in records {
        let [start, stop] = record.data_offsets;
        ensure!(start >= end && stop >= start, "{name} overlaps the tensor before it");
        ensure!(start == end, "{} bytes before {name} belong to no tensor", start - end);
        ensure!(stop <= found, "{name} is truncated: expected {stop} bytes of data, found {found}");
        end = stop;
        entries.push(entry(name, record, data.slice(start as usize..stop as usize), label)?);
    }
    ensure!(end == found, "{} bytes follow the last tensor", found - end);
    Ok(Contents::with_notes_in(entries, metadata.into_iter().map(|(key, text)| (key, Value::Text(text.into())))))
}

fn entry(name: String, Record { dtype, shape, .. }: Record, stored: Region, file: &str) -> Result<Entry> {
    let label = [file, ": ", &name].concat().into();
    let Some(&(dtype, _)) = NAMES.iter().find(|(_, known)| known.eq_ignore_ascii_case(&dtype)) else {
        let bytes: Array = Data::of_bytes(stored, label).into();
        let tensor = (dtype == "F4").then(|| unpacked_fp4(&bytes, &shape)).flatten();
        let tensor = tensor.ok_or_else(|| format!("the type {dtype} is not supported"));
        let (kind, stored_name) = (Some((dtype.into(), shape)), name.clone());
        let original =
            Original { format: FORMAT.name, bytes, kind, undecoded: false, stored_name, comment: String::new() };
        return Ok(Entry { name, tensor, original: Some(original.into()) });
    };
    if count(&shape).and_then(|count| count.checked_mul(dtype.size() as u64)) != Some(stored.len() as u64) {
        bail!("{name} has {} bytes, which is not the size of {dtype} {}", stored.len(), bracketed(&shape));
    }
    let header = Header::new(dtype, shape, Order::C).with_context(|| name.clone())?;
    Ok(Entry::new(name, Array::from(Data::new(header, label, stored, false))))
}

struct JsonHeader(Vec<u8>);

impl Frame for JsonHeader {
    fn directory(&self) -> (u64, Cow<'_, [u8]>) {
        (0, Cow::Borrowed(&self.0))
    }
}

/// The type's name and the shape, if a part is a copy that has its own.
fn original_kind(part: &Part) -> Option<&(String, Vec<usize>)> {
    part.original.as_ref()?.kind.as_ref()
}

/// Appends a part's record. It is spelled out here, since serde would take most of the time of a file of many tensors.
fn write_record(part: &Part, data_offsets: [u64; 2], out: &mut Vec<u8>) -> Result<()> {
    let own = || (dtype_name(part.header.dtype), part.header.shape());
    let (dtype, shape) = original_kind(part).map_or_else(own, |(dtype, shape)| (dtype, shape));
    serde_json::to_writer(&mut *out, &part.name)?;
    out.extend_from_slice(br#":{"dtype":"#);
    serde_json::to_writer(&mut *out, dtype)?;
    out.extend_from_slice(br#","shape":"#);
    serde_json::to_writer(&mut *out, shape)?;
    out.extend_from_slice(br#","data_offsets":"#);
    serde_json::to_writer(&mut *out, &data_offsets)?;
    out.extend_from_slice(b"},");
    Ok(())
}

fn lay_out(parts: &[&Part], metadata: &Metadata) -> Result<Layout> {
    let given = metadata.to_strings();
    let metadata =
        BTreeMap::from_iter(given.iter().map(|(key, text)| (key.clone(), &**text)).chain(keyed_notes(parts)));
    // The format allows no gaps, so the widest types go first to keep every tensor aligned.
    let width = |part: &Part| {
        let shape = original_kind(part).map_or(part.header.shape(), |(_, shape)| shape);
        count(shape).and_then(|count| (part.header.bytes() as u64).checked_div(count))
    };
    let mut by_width = Vec::from_iter(parts.iter().map(|part| Reverse(width(part))).zip(0..));
    by_width.sort_by_key(|(width, _)| *width);
    let (mut bytes, mut offsets, mut end) = (b"\0\0\0\0\0\0\0\0{".to_vec(), vec![0; parts.len()], 0);
    if !metadata.is_empty() {
        write!(bytes, "\"{METADATA}\":")?;
        serde_json::to_writer(&mut bytes, &metadata)?;
        bytes.push(b',');
    }
    for (_, index) in by_width {
        let part: &Part = parts[index];
        ensure!(part.name != METADATA, "safetensors reserves the name {METADATA}; write .npz");
        (offsets[index], end) = (end, end + part.header.bytes() as u64);
        write_record(part, [offsets[index], end], &mut bytes)?;
    }
    bytes.pop_if(|last| *last == b',');
    bytes.push(b'}');
    bytes.resize(bytes.len().next_multiple_of(64), b' ');
    let len = bytes.len() as u64 - 8;
    ensure!(len <= MAX_HEADER, "the safetensors header would be over its limit of 100 MB; write .npz");
    bytes[..8].copy_from_slice(&len.to_le_bytes());
    Ok(Layout {
        offsets: offsets.into_iter().map(|offset| 8 + len + offset).collect(),
        frame: Box::new(JsonHeader(bytes)),
    })
}
