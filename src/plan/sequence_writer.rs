//! Writing a format in which one part follows another. Binary parts of a file are written at their offsets, by all
//! threads at once. For text or a stream the threads take turns.

use super::writer::{FileWriter, PartWriter};
use crate::container::{Margins, Part, Piece, Sequence};
use crate::encoding::Role;
use crate::engine::{Data, Engine, Output, Phase, Space, Turn, lock};
use anyhow::Result;
use crc32fast::Hasher;
use std::sync::Mutex;

/// The most scales that anything is derived from, since they are held together for that.
const MOST_DERIVED: usize = 1 << 16;

pub(super) struct SequenceWriter<'a> {
    sequence: &'a Sequence,
    stem: &'a str,
    parts: &'a [&'a Part],
    output: &'a Output,
    /// The checksum so far of source code, whose epilogue needs it.
    hasher: Option<Mutex<Hasher>>,
    /// Memory for text, which is used again.
    spare_text: Mutex<Vec<Vec<u8>>>,
}

/// The bytes that `part` takes in the file, unless its values decide.
pub(super) fn size(sequence: &Sequence, part: &Part) -> Option<usize> {
    let Margins { before, after } = (sequence.margins)(part, "");
    Some(before.len() + (sequence.size)(part)? + after.len())
}

impl<'a> SequenceWriter<'a> {
    pub fn new(sequence: &'a Sequence, stem: &'a str, parts: &'a [&'a Part], output: &'a Output) -> Result<Self> {
        let hasher = sequence.source_code.as_ref().map(|_| Mutex::default());
        let this = Self { sequence, stem, parts, output, hasher, spare_text: Mutex::default() };
        if let Some(source_code) = &sequence.source_code {
            this.append((source_code.prologue)(parts, stem)?.as_bytes())?;
        }
        Ok(this)
    }

    /// The checksum of some text by itself, if the file needs one. A thread can take it before its turn comes.
    fn checksum(&self, bytes: &[u8]) -> Hasher {
        let mut own = Hasher::new();
        own.update(if self.hasher.is_some() { bytes } else { &[] });
        own
    }

    fn append_summed(&self, bytes: &[u8], checksum: &Hasher) -> Result<()> {
        self.hasher.iter().for_each(|hasher| lock(hasher).combine(checksum));
        self.output.append(bytes)
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        self.append_summed(bytes, &self.checksum(bytes))
    }
}

impl FileWriter for SequenceWriter<'_> {
    fn part(&self, index: usize, waits: bool) -> Result<Box<dyn PartWriter + '_>> {
        let (part, is_text) = (self.parts[index], self.sequence.spell.is_some());
        let margins = (self.sequence.margins)(part, self.stem);
        if let Some(space) = self.output.space(false).filter(|_| !is_text) {
            let len = [margins.before.len(), part.header.bytes(), margins.after.len()].map(|len| len as u64);
            let start = self.output.claim(len.iter().sum()) + len[0];
            space.write(start - len[0], &margins.before)?;
            space.write(start + len[1], &margins.after)?;
            return Ok(Box::new(AtOffset { space, start }));
        }
        self.output.expect(size(self.sequence, part).unwrap_or(0), is_text);
        let spool = waits.then(|| Space::reserved_spool(part.header.bytes() as u64)).transpose()?;
        Ok(Box::new(InTurn { file: self, part, margins, turn: Turn::default(), spool }))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let (Some(source_code), Some(hasher)) = (&self.sequence.source_code, &self.hasher) else { return Ok(()) };
        self.output.append((source_code.epilogue)(self.stem, lock(hasher).clone().finalize()).as_bytes())
    }
}

struct AtOffset<'a> {
    space: &'a Space,
    start: u64,
}

impl PartWriter for AtOffset<'_> {
    fn start(&self) -> u64 {
        self.start
    }

    fn write(&self, _: &Engine, offset: usize, bytes: &[u8]) -> Result<()> {
        self.space.write(self.start + offset as u64, bytes)
    }

    fn finish(self: Box<Self>, _: &Engine) -> Result<()> {
        Ok(())
    }
}

struct InTurn<'a> {
    file: &'a SequenceWriter<'a>,
    part: &'a Part,
    margins: Margins,
    turn: Turn,
    /// Where the part waits until the one before it is done.
    spool: Option<Space>,
}

impl PartWriter for InTurn<'_> {
    fn start(&self) -> u64 {
        self.margins.before.len() as u64
    }

    fn write(&self, engine: &Engine, offset: usize, bytes: &[u8]) -> Result<()> {
        if let Some(spool) = &self.spool {
            return spool.write(offset as u64, bytes);
        }
        let (file, mut text) = (self.file, lock(&self.file.spare_text).pop().unwrap_or_default());
        let spelled = file.sequence.spell.map_or(bytes, |spell| {
            text.clear();
            spell(Piece { part: self.part, first: offset / self.part.header.dtype.size(), bytes }, &mut text);
            &text
        });
        // The header waits for the first data, so that an early failure writes nothing at all.
        let before = if offset == 0 { &self.margins.before[..] } else { &[] };
        let checksum = file.checksum(spelled);
        engine.in_turn(&self.turn, offset..offset + bytes.len(), || {
            file.append(before).and_then(|()| file.append_summed(spelled, &checksum))
        })?;
        lock(&file.spare_text).push(text);
        Ok(())
    }

    fn finish(mut self: Box<Self>, engine: &Engine) -> Result<()> {
        let mut derived = None;
        if let Some(spool) = self.spool.take() {
            let data = Data::new(self.part.header.clone(), self.part.name.as_str().into(), spool.into_region()?, false);
            data.copy(engine, Phase::Commit, &|offset, bytes| self.write(engine, offset, bytes))?;
            let (count, is_scale) = (data.header.count(), self.part.role == Role::Scale);
            if let Some(source_code) =
                self.file.sequence.source_code.as_ref().filter(|_| is_scale && count <= MOST_DERIVED)
            {
                derived = (source_code.derived)(self.part, self.file.stem, &data.to_vec(engine, count)?);
            }
        }
        if self.part.header.count() == 0 {
            self.file.append(&self.margins.before)?;
        }
        self.file.append(&self.margins.after)?;
        self.file.append(derived.unwrap_or_default().as_bytes())
    }
}
