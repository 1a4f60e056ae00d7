//! The zip archive of `.npz`.
//!
//! Reading is rawzip's. Writing is laid out here, because every offset must be known before the data so that
//! all threads can write at once, which no zip library offers.

use super::{Metadata, Naming, RAW, Spec};
use anyhow::{Context, Result, bail, ensure};
use rawzip::{CompressionMethod, ReaderAt, ZipLocator};
use std::io::Read;
use std::ops::Range;

pub(super) const SPEC: Spec = Spec {
    name: "npz",
    extensions: &["npz"],
    recognizes: |start| matches!(start, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]),
    naming: Naming::Container,
    keeps_order: true,
    ..RAW
};

pub const PICKLE: &str =
    "this is a PyTorch or Python pickle, which can run code and is never loaded; save it as .safetensors or .npz";
/// The key under which a comment that is not our JSON is carried along.
const COMMENT: &str = "zip_comment";
/// Deflate cannot expand by more than this.
const MAX_RATIO: u64 = 1032;

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub comment: String,
    pub stored: Range<usize>,
    pub deflated: bool,
    pub size: usize,
    pub crc: u32,
}

/// Gives each member to `found` as it is met, and returns the archive's metadata.
pub fn read(file: impl ReaderAt, len: u64, mut found: impl FnMut(Member) -> Result<()>) -> Result<Metadata> {
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE.min(len as usize + 1024)];
    let archive = ZipLocator::new().locate_in_reader(file, &mut buffer, len);
    let archive = archive.ok().context("the zip archive is truncated: it has no directory")?;
    ensure!(archive.end_offset() <= len, "the zip archive is truncated in its comment");
    ensure!(archive.end_offset() == len, "{} bytes follow the zip archive", len - archive.end_offset());
    let mut extents = Vec::new();
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().context("the zip directory is damaged")? {
        let name = decode_name(entry.file_path().as_bytes());
        ensure!(!name.ends_with("/data.pkl"), PICKLE);
        let local = archive.get_entry(entry.wayfinder()).with_context(|| format!("{name} is damaged"))?;
        let (start, end) = local.compressed_data_range();
        ensure!(start <= end && end <= len, "{name} is damaged: it ends outside the archive");
        let deflated = match entry.compression_method() {
            _ if entry.flags().is_encrypted() => bail!("{name} is encrypted"),
            CompressionMethod::STORE => false,
            CompressionMethod::DEFLATE => true,
            other => bail!("{name} is compressed with {other}; expected stored or deflated"),
        };
        let size = entry.uncompressed_size_hint();
        let possible = if deflated { size / MAX_RATIO <= end - start } else { size == end - start };
        ensure!(possible, "{name} is damaged: {} bytes cannot hold its {size}", end - start);
        extents.push((entry.local_header_offset(), end, name.clone()));
        // Folders, and what macOS adds to a folder that it zips.
        if name.ends_with('/') || name.starts_with("__MACOSX/") || name.rsplit('/').next() == Some(".DS_Store") {
            continue;
        }
        let comment = String::from_utf8_lossy(entry.comment().as_bytes()).into_owned();
        let stored = start as usize..end as usize;
        found(Member { name, comment, stored, deflated, size: size.try_into()?, crc: entry.crc32() })?;
    }
    let listed = archive.entries_hint();
    // The count has 16 bits, and some writers let it wrap.
    ensure!(listed as u16 == extents.len() as u16, "the zip directory lists {} of {listed} members", extents.len());
    extents.sort_unstable();
    ensure!(extents.first().is_none_or(|first| first.0 == 0), "other data comes before the last zip archive");
    if let Some(pair) = extents.windows(2).find(|pair| pair[0].1 > pair[1].0) {
        bail!("{} overlaps {}", pair[0].2, pair[1].2);
    }
    let mut comment = Vec::new();
    archive.comment().read_to_end(&mut comment)?;
    let comment = String::from_utf8_lossy(&comment);
    let foreign = || Metadata::from_iter((!comment.is_empty()).then(|| (COMMENT.into(), comment.to_string())));
    Ok(serde_json::from_str(&comment).unwrap_or_else(|_| foreign()))
}

/// A name is CP437 unless it is flagged as UTF-8, but macOS and Linux leave the flag out.
fn decode_name(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| yore::code_pages::CP437.decode(bytes).into_owned(), str::to_owned)
}

/// A member to write. All are stored, not deflated.
pub struct Planned {
    pub name: String,
    pub comment: String,
    pub size: u64,
}

pub struct Layout {
    /// Each member with the offset of its local header.
    members: Vec<(Planned, u64)>,
    comment: String,
    pub directory_offset: u64,
}

/// Some readers take the 32-bit fields for signed.
const ZIP64_FROM: u64 = 1 << 31;
const LOCAL_LEN: u64 = 30;
/// 1980-01-01, so that the bytes do not depend on the clock.
const DATE: u16 = 0x21;
const UTF8_NAMES: u16 = 0x800;
/// Readers skip an extra field that they do not know.
const PADDING_FIELD: u16 = 0x7471;

macro_rules! put {
    ($bytes:expr; $($field:expr),*) => { $($bytes.extend_from_slice(&$field.to_le_bytes());)* };
}

fn field32(value: u64) -> u32 {
    if value < ZIP64_FROM { value as u32 } else { u32::MAX }
}

impl Planned {
    /// Extra fields: the 64-bit sizes if needed, and the offset too in the directory.
    fn zip64(&self, offset: u64) -> Vec<u8> {
        let wide: Vec<u64> = [self.size, self.size, offset].into_iter().filter(|&value| value >= ZIP64_FROM).collect();
        let mut extra = Vec::new();
        if !wide.is_empty() {
            put!(extra; 1_u16, (8 * wide.len() as u16));
            extra.extend(wide.iter().flat_map(|value| value.to_le_bytes()));
        }
        extra
    }

    /// The padding that ends a local header at `offset`, so that the data can be used in place, aligned.
    fn padding(&self, offset: u64) -> Range<u64> {
        let start = offset + LOCAL_LEN + (self.name.len() + self.zip64(0).len()) as u64 + 4;
        start..start.next_multiple_of(if self.size < 1 << 16 { 8 } else { 64 })
    }

    fn put_common(&self, bytes: &mut Vec<u8>, crc: u32, extra: &[u8]) {
        let size = field32(self.size);
        put!(bytes; 45_u16, UTF8_NAMES, 0_u16, 0_u16, DATE, crc, size, size);
        put!(bytes; (self.name.len() as u16), (extra.len() as u16));
    }
}

impl Layout {
    pub fn new(planned: Vec<Planned>, metadata: &Metadata) -> Result<Self> {
        let comment = match metadata.get(COMMENT) {
            Some(comment) if metadata.len() == 1 => comment.clone(),
            _ if metadata.is_empty() => String::new(),
            _ => serde_json::to_string(metadata)?,
        };
        ensure!(comment.len() <= 0xffff, "the metadata is over the 64 KiB that .npz has room for; write .safetensors");
        let (mut members, mut offset) = (Vec::new(), 0);
        for member in planned {
            let fits = member.name.len().max(member.comment.len()) <= 0xffff && !member.name.contains('\0');
            ensure!(fits, "the name {:.80} does not fit a zip archive; write .safetensors", member.name);
            let end = member.padding(offset).end + member.size;
            members.push((member, std::mem::replace(&mut offset, end)));
        }
        Ok(Self { members, comment, directory_offset: offset })
    }

    pub fn data_offset(&self, index: usize) -> u64 {
        let (member, offset) = &self.members[index];
        member.padding(*offset).end
    }

    /// What stands just before a member's data.
    pub fn local_header(&self, index: usize, crc: u32) -> Vec<u8> {
        let (member, offset) = &self.members[index];
        let (mut bytes, mut extra, padding) = (Vec::with_capacity(256), member.zip64(0), member.padding(*offset));
        put!(extra; PADDING_FIELD, ((padding.end - padding.start) as u16));
        extra.extend(padding.map(|_| 0));
        put!(bytes; 0x0403_4b50_u32);
        member.put_common(&mut bytes, crc, &extra);
        bytes.extend(member.name.bytes().chain(extra));
        bytes
    }

    /// What follows the last member.
    pub fn directory(&self, crcs: impl Iterator<Item = u32>) -> Vec<u8> {
        const UNIX_45: u16 = 3 << 8 | 45;
        let mut bytes = Vec::new();
        for ((member, offset), crc) in self.members.iter().zip(crcs) {
            let extra = member.zip64(*offset);
            put!(bytes; 0x0201_4b50_u32, UNIX_45);
            member.put_common(&mut bytes, crc, &extra);
            put!(bytes; (member.comment.len() as u16), 0_u16, 0_u16, (0o100_644_u32 << 16), field32(*offset));
            bytes.extend(member.name.bytes().chain(extra).chain(member.comment.bytes()));
        }
        let (count, size, start) = (self.members.len() as u64, bytes.len() as u64, self.directory_offset);
        if count >= 0xffff || start + size >= ZIP64_FROM {
            put!(bytes; 0x0606_4b50_u32, 44_u64, UNIX_45, 45_u16, 0_u32, 0_u32, count, count, size, start);
            put!(bytes; 0x0706_4b50_u32, 0_u32, (start + size), 1_u32);
        }
        let count = count.min(0xffff) as u16;
        put!(bytes; 0x0605_4b50_u32, 0_u32, count, count, field32(size), field32(start), (self.comment.len() as u16));
        bytes.extend(self.comment.as_bytes());
        bytes
    }
}
