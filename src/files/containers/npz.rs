//! Tensors in a `.npz` archive.

use super::{Contents, Frame, Layout};
use crate::engine::{Buffer, Checksum, Data, Engine, Phase, Region, Space};
use crate::files::params::NOTE;
use crate::files::tensor::Source;
use crate::files::{Content, Entry, Original, Part, Tensor};
use crate::format::npz::{self, Member, Planned};
use crate::format::{Metadata, npy};
use crate::kernel::pieces;
use anyhow::{Context, Result, ensure};
use flate2::bufread::DeflateDecoder;
use flate2::{Decompress, FlushDecompress, Status};
use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

/// A region as the zip library reads it.
struct Seekable<'a>(&'a Region);

impl rawzip::ReaderAt for Seekable<'_> {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.slice(offset.min(self.0.len() as u64) as usize..self.0.len()).read(out)
    }
}

/// A member with its bytes as they are stored.
pub struct Zipped {
    pub member: Member,
    stored: Region,
}

impl Zipped {
    /// The contents, once they have passed their checksum.
    pub fn unzip(&self, engine: &Engine, label: &Arc<str>) -> Result<Region> {
        let (contents, crc) = if self.member.deflated {
            engine.timed(Phase::Spool, || self.inflate(engine)).context(label.clone())?
        } else {
            (self.stored.clone(), Data::of_bytes(self.stored.clone(), label.clone()).checksum(engine)?)
        };
        ensure!(crc == self.member.crc, "{label}: the data fails its CRC; the archive is damaged");
        Ok(contents)
    }

    fn inflate(&self, engine: &Engine) -> Result<(Region, u32)> {
        const STEP: usize = 512 << 10;
        let size = self.member.size as u64;
        let (spool, mut buffer) = (Space::spool(size)?, Buffer::new(STEP));
        let (mut stream, mut crc) = (Decompress::new(false), crc32fast::Hasher::new());
        engine.monitor.started(Phase::Spool, self.member.size);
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
        let head = match self.member.deflated {
            true => npy::take_header(DeflateDecoder::new(BufReader::with_capacity(512, self.stored.clone()))),
            false => npy::take_header(self.stored.clone()),
        };
        self.stored.release(engine, 0..0).and(head)
    }
}

pub(super) fn read(engine: &Engine, region: &Region, label: &str) -> Result<Contents> {
    let (mut entries, mut parser, mut notes) = (Vec::new(), npy::Parser::default(), Vec::new());
    let metadata = npz::read(Seekable(region), region.len() as u64, |member| {
        let zipped = Arc::new(Zipped { stored: region.slice(member.stored.clone()), member });
        let Member { name: file, comment, size, .. } = &zipped.member;
        let name = file.strip_suffix(".npy").unwrap_or(file).to_owned();
        let tensor = match zipped.head(engine).and_then(|head| Ok((head.len(), parser.parse(&head)?))) {
            Ok((start, npy::Parsed { header, big_endian })) => {
                let (expected, found) = (header.bytes(), size.saturating_sub(start));
                ensure!(found == expected, "{name} is damaged: expected {expected} bytes for {header}, found {found}");
                Ok(Tensor::new(header, &format!("{label}: {name}"), Source::Zipped(zipped.clone()), big_endian))
            }
            // Passing over an array that we cannot read would leave it silently unchanged.
            Err(error) if file.ends_with(".npy") && !error.is::<npy::Unsupported>() => return Err(error.context(name)),
            Err(error) => Err(error.to_string()),
        };
        notes.extend(comment.strip_prefix(NOTE).map(|note| (name.clone(), note.to_owned())));
        entries.push(Entry { name, tensor, original: Some(Original::Zip(zipped)) });
        Ok(())
    })?;
    Ok(Contents { entries, notes, metadata })
}

struct Zip {
    layout: npz::Layout,
    /// Each member's `.npy` header, and the checksum of that and the data.
    members: Vec<(Arc<[u8]>, Checksum)>,
}

impl Frame for Zip {
    fn observe(&self, part: usize, offset: usize, bytes: &[u8]) {
        let (head, checksum) = &self.members[part];
        checksum.add(head.len() + offset, bytes);
    }

    fn front(&self, part: usize) -> Vec<u8> {
        let (head, checksum) = &self.members[part];
        checksum.add(0, head);
        let mut front = self.layout.local_header(part, checksum.value());
        front.extend_from_slice(head);
        front
    }

    fn directory(&self) -> (u64, Cow<'_, [u8]>) {
        let crcs = self.members.iter().map(|(_, checksum)| checksum.value());
        (self.layout.directory_offset, self.layout.directory(crcs).into())
    }
}

pub(super) fn lay_out(parts: &[&Part], metadata: &Metadata) -> Result<Layout> {
    let (mut planned, mut members) = (Vec::with_capacity(parts.len()), Vec::with_capacity(parts.len()));
    // The thousands of tensors in one file mostly share a few headers.
    let mut heads: HashMap<_, Arc<[u8]>> = HashMap::new();
    for part in parts {
        let (name, comment, head) = match &part.content {
            Content::Tensor(header) => {
                let comment = part.note.as_ref().map(|note| [NOTE, note].concat()).unwrap_or_default();
                let head = heads.entry(header).or_insert_with(|| npy::write_header(header).into());
                ([&part.name, ".npy"].concat(), comment, head.clone())
            }
            Content::Verbatim(Original::Zip(zipped)) => {
                (zipped.member.name.clone(), zipped.member.comment.clone(), Arc::default())
            }
            Content::Verbatim(_) => unreachable!("an entry is only copied verbatim into its own format"),
        };
        let size = head.len() + part.bytes();
        planned.push(Planned { name, comment, size: size as u64 });
        members.push((head, Checksum::new(size)));
    }
    let layout = npz::Layout::new(planned, metadata)?;
    let offsets = members.iter().enumerate().map(|(index, (head, _))| layout.data_offset(index) + head.len() as u64);
    Ok(Layout { offsets: offsets.collect(), frame: Box::new(Zip { layout, members }) })
}
