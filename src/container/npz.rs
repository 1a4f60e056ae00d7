//! NumPy's `.npz`: a zip archive of `.npy` files.
//!
//! Reading is rawzip's. Writing is laid out here, because every offset must be known before the data so that
//! all threads can write at once, which no zip library offers.

use super::{
    Contents, Entry, Format, Frame, Layout, Margins, Metadata, NOTE, Original, PICKLE, Part, Reader, Writer, npy,
};
use crate::engine::{Array, Buffer, Checksum, Data, Engine, Phase, Region, Space};
use crate::kernel::pieces;
use crate::tensor::{DType, Header};
use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::DeflateDecoder;
use flate2::{Decompress, FlushDecompress, Status};
use rawzip::{CompressionMethod, ZipLocator};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

pub(super) static FORMAT: Format = Format {
    name: "npz",
    extensions: &["npz"],
    keeps_order: true,
    holds_blocks: false,
    takes_small: |_| false,
    reader: Some(Reader::Container {
        recognizes: |start| matches!(start, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]),
        read,
    }),
    writer: Some(Writer::Container(lay_out)),
};

/// The key under which a comment that is not our JSON is carried along.
const COMMENT: &str = "zip_comment";
/// Deflate cannot expand by more than this.
const MAX_RATIO: u64 = 1032;

/// A region as the zip library reads it.
struct Seekable<'a>(&'a Region);

impl rawzip::ReaderAt for Seekable<'_> {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.slice(offset.min(self.0.len() as u64) as usize..self.0.len()).read(out)
    }
}

/// A member with its bytes as they are stored.
struct Member {
    stored: Region,
    deflated: bool,
    size: usize,
    crc: u32,
}

impl Member {
    /// The contents, once they have passed their checksum.
    fn unzip(&self, engine: &Engine, label: &Arc<str>) -> Result<Region> {
        let (contents, crc) = if self.deflated {
            engine.timed(Phase::Spool, || self.inflate(engine)).context(label.clone())?
        } else {
            (self.stored.clone(), Data::of_bytes(self.stored.clone(), label.clone()).checksum(engine)?)
        };
        ensure!(crc == self.crc, "{label}: the data fails its CRC; the archive is damaged");
        Ok(contents)
    }

    fn inflate(&self, engine: &Engine) -> Result<(Region, u32)> {
        const STEP: usize = 512 << 10;
        let size = self.size as u64;
        let (spool, mut buffer) = (Space::spool(size)?, Buffer::new(STEP));
        let (mut stream, mut crc) = (Decompress::new(false), crc32fast::Hasher::new());
        engine.monitor.started(Phase::Spool, self.size);
        loop {
            let (read, written) = (stream.total_in() as usize, stream.total_out());
            let piece = pieces(read..self.stored.len(), STEP).next().unwrap_or(read..read);
            let step = |bytes: &[u8]| Ok(stream.decompress(bytes, &mut buffer, FlushDecompress::None)?);
            let status = self.stored.visit(engine, piece, step).context("the compressed data is damaged")?;
            let fresh = &buffer[..(stream.total_out() - written) as usize];
            let complete = status == Status::StreamEnd;
            let sound = if complete { stream.total_out() == size } else { stream.total_out() <= size };
            ensure!(sound && status != Status::BufError, "the compressed data is damaged: it should hold {size} bytes");
            crc.update(fresh);
            spool.write(written, fresh)?;
            engine.monitor.advanced(fresh.len());
            if complete {
                return Ok((spool.into_region()?, crc.finalize()));
            }
        }
    }

    /// The `.npy` header that the contents start with.
    fn head(&self, engine: &Engine) -> Result<Vec<u8>> {
        let head = match self.deflated {
            true => npy::take_header(DeflateDecoder::new(BufReader::with_capacity(512, self.stored.clone()))),
            false => npy::take_header(self.stored.clone()),
        };
        self.stored.release(engine, 0..0).and(head)
    }

    fn into_entry(
        self: Arc<Self>,
        engine: &Engine,
        parser: &mut npy::Parser,
        file: &str,
        stored_name: String,
        comment: &str,
    ) -> Result<Entry> {
        let name = stored_name.strip_suffix(".npy").unwrap_or(&stored_name).to_owned();
        let label: Arc<str> = format!("{file}: {name}").into();
        // The array of `header` that ends the member.
        let array = |header: Header, big_endian: bool| {
            let (member, label) = (self.clone(), label.clone());
            Array::new(header.clone(), label.clone(), move |engine| {
                let elements = member.unzip(engine, &label)?.slice(member.size - header.bytes()..member.size);
                Ok(Data::new(header.clone(), label.clone(), elements, big_endian))
            })
        };
        let tensor = match self.head(engine).and_then(|head| Ok((head.len(), parser.parse(&head)?))) {
            Ok((start, npy::Parsed { header, big_endian })) => {
                let (expected, found) = (header.bytes(), self.size.saturating_sub(start));
                ensure!(found == expected, "{name} is damaged: expected {expected} bytes for {header}, found {found}");
                Ok(array(header, big_endian).into())
            }
            // Passing over an array that we cannot read would leave it silently unchanged.
            Err(error) if name != stored_name && !error.is::<npy::Unsupported>() => return Err(error.context(name)),
            Err(error) => Err(error.to_string()),
        };
        let bytes = array(Header::flat(DType::U8, self.size), false);
        let original =
            Original { format: FORMAT.name, bytes, kind: None, undecoded: false, stored_name, comment: comment.into() };
        Ok(Entry { name, tensor, original: Some(original.into()) })
    }
}

fn read(engine: &Engine, region: &Region, label: &str) -> Result<Contents> {
    let (len, mut parser, mut contents) = (region.len() as u64, npy::Parser::default(), Contents::default());
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE.min(len as usize + 1024)];
    let archive = ZipLocator::new().locate_in_reader(Seekable(region), &mut buffer, len);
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
        let stored = region.slice(start as usize..end as usize);
        let member = Member { stored, deflated, size: size.try_into()?, crc: entry.crc32() };
        let entry = Arc::new(member).into_entry(engine, &mut parser, label, name, &comment)?;
        contents.notes.extend(comment.strip_prefix(NOTE).map(|note| (entry.name.clone(), note.to_owned())));
        contents.entries.push(entry);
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
    let foreign = || BTreeMap::from_iter((!comment.is_empty()).then(|| (COMMENT.into(), comment.to_string())));
    Ok(Contents {
        metadata: Metadata::of_strings(serde_json::from_str(&comment).unwrap_or_else(|_| foreign())),
        ..contents
    })
}

/// A name is CP437 unless it is flagged as UTF-8, but macOS and Linux leave the flag out.
fn decode_name(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| yore::code_pages::CP437.decode(bytes).into_owned(), str::to_owned)
}

/// A member to write. All are stored, not deflated.
struct NewMember {
    name: String,
    comment: String,
    /// The `.npy` header that it starts with, and the checksum of that and the data.
    head: Arc<[u8]>,
    checksum: Checksum,
    size: u64,
    /// Where its local header is.
    offset: u64,
}

struct Zip {
    members: Vec<NewMember>,
    comment: String,
    directory_offset: u64,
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

impl NewMember {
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

    /// The padding that ends the local header, so that the data can be used in place, aligned.
    fn padding(&self) -> Range<u64> {
        let start = self.offset + LOCAL_LEN + (self.name.len() + self.zip64(0).len()) as u64 + 4;
        start..start.next_multiple_of(if self.size < 1 << 16 { 8 } else { 64 })
    }

    fn put_common(&self, bytes: &mut Vec<u8>, extra: &[u8]) {
        let (size, crc) = (field32(self.size), self.checksum.value());
        put!(bytes; 45_u16, UTF8_NAMES, 0_u16, 0_u16, DATE, crc, size, size);
        put!(bytes; (self.name.len() as u16), (extra.len() as u16));
    }
}

fn lay_out(parts: &[&Part], metadata: &Metadata) -> Result<Layout> {
    let metadata = metadata.to_strings();
    let comment = match metadata.get(COMMENT) {
        Some(comment) if metadata.len() == 1 => comment.clone(),
        _ if metadata.is_empty() => String::new(),
        _ => serde_json::to_string(&metadata)?,
    };
    ensure!(comment.len() <= 0xffff, "the metadata is over the 64 KiB that .npz has room for; write .safetensors");
    let (mut members, mut offsets, mut offset) = (Vec::with_capacity(parts.len()), Vec::with_capacity(parts.len()), 0);
    // The thousands of tensors in one file mostly share a few headers.
    let mut heads: HashMap<&Header, Arc<[u8]>> = HashMap::new();
    for part in parts {
        let (name, comment, head) = match &part.original {
            Some(original) => (original.stored_name.clone(), original.comment.clone(), Arc::default()),
            None => {
                let comment = part.note.as_deref().map(|note| [NOTE, note].concat()).unwrap_or_default();
                let head = heads.entry(&part.header).or_insert_with(|| npy::write_header(&part.header).into());
                ([&part.name, ".npy"].concat(), comment, head.clone())
            }
        };
        let fits = name.len().max(comment.len()) <= 0xffff && !name.contains('\0');
        ensure!(fits, "the name {name:.80} does not fit a zip archive; write .safetensors");
        let size = head.len() + part.header.bytes();
        let member = NewMember { name, comment, head, checksum: Checksum::new(size), size: size as u64, offset };
        let start = member.padding().end;
        offsets.push(start + member.head.len() as u64);
        offset = start + member.size;
        members.push(member);
    }
    Ok(Layout { offsets, frame: Box::new(Zip { members, comment, directory_offset: offset }) })
}

impl Frame for Zip {
    fn observe(&self, part: usize, offset: usize, bytes: &[u8]) {
        self.members[part].checksum.add(self.members[part].head.len() + offset, bytes);
    }

    fn margins(&self, part: usize) -> Margins {
        let member = &self.members[part];
        member.checksum.add(0, &member.head);
        let (mut before, mut extra, padding) = (Vec::with_capacity(256), member.zip64(0), member.padding());
        put!(extra; PADDING_FIELD, ((padding.end - padding.start) as u16));
        extra.extend(padding.map(|_| 0));
        put!(before; 0x0403_4b50_u32);
        member.put_common(&mut before, &extra);
        [member.name.as_bytes(), &extra, &member.head].iter().for_each(|bytes| before.extend_from_slice(bytes));
        Margins { before, after: Vec::new() }
    }

    fn directory(&self) -> (u64, Cow<'_, [u8]>) {
        const UNIX_45: u16 = 3 << 8 | 45;
        let mut bytes = Vec::new();
        for member in &self.members {
            let extra = member.zip64(member.offset);
            put!(bytes; 0x0201_4b50_u32, UNIX_45);
            member.put_common(&mut bytes, &extra);
            put!(bytes; (member.comment.len() as u16), 0_u16, 0_u16, (0o100_644_u32 << 16), field32(member.offset));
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
        (start, bytes.into())
    }
}
