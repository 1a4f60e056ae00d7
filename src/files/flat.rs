//! Writing the formats in which one tensor follows another.

use super::Target;
use crate::engine::{Buffer, Engine, Sink, Turn, lock};
use crate::format::{Format, Piece, hex};
use crate::kernel;
use crate::tensor::Header;
use anyhow::Result;
use std::sync::Mutex;

/// One tensor on its way to a flat file.
pub struct Flat<'a> {
    pub format: Format,
    pub header: &'a Header,
    /// How many bits of each element count, for hex and packing.
    pub bits: u32,
    pub pack: bool,
}

impl<'a> Flat<'a> {
    pub fn new(format: Format, header: &'a Header) -> Self {
        Self { format, header, bits: hex::WordType::filling(header.dtype).bits, pack: false }
    }

    fn head(&self) -> Vec<u8> {
        (self.format.spec().head)(self.header)
    }

    /// The size, unless it depends on the values.
    pub fn size(&self) -> Option<usize> {
        match self.pack {
            true => Some(self.header.count().div_ceil(8 / self.bits as usize)),
            false => Some(self.head().len() + (self.format.spec().size)(self.header, self.bits)?),
        }
    }

    /// Writes what `produce` gives its sink. In a file, the tensor starts at `start`.
    pub fn write(
        &self,
        engine: &Engine,
        target: &Target,
        start: u64,
        produce: impl FnOnce(&Engine, &Sink) -> Result<()>,
    ) -> Result<()> {
        let head = self.head();
        if let Some(file) = target.space.as_ref().filter(|_| !self.format.is_text() && !self.pack) {
            let data = start + head.len() as u64;
            file.reserve(start..data + self.header.bytes() as u64);
            file.write(start, &head)?;
            return produce(&engine.writing_at(data), &|offset, bytes| file.write(data + offset as u64, bytes));
        }
        let (out, turn) = (&target.ordered, Turn::default());
        let (spare_text, unpacked) = (Mutex::new(Vec::<Vec<u8>>::new()), Mutex::new(Vec::new()));
        out.expect(self.size().unwrap_or(0));
        // The header waits for the first data, so that an early failure writes nothing at all.
        produce(&engine.writing_at(head.len() as u64), &|offset, bytes| {
            let mut text = lock(&spare_text).pop().unwrap_or_default();
            let encoded = self.encode(offset / self.header.dtype.size(), bytes, &mut text);
            turn.take(engine, offset, bytes.len(), || match offset {
                _ if self.pack => self.write_packed(engine, target, &mut lock(&unpacked), bytes),
                0 => out.write(&head).and_then(|()| out.write(encoded)),
                _ => out.write(encoded),
            })?;
            lock(&spare_text).push(text);
            Ok(())
        })?;
        if self.header.count() == 0 {
            out.write(&head)?;
        }
        // Zeros complete the last byte, if one was begun.
        let padding = &[0; 3][..if self.pack { 8 / self.bits as usize - 1 } else { return Ok(()) }];
        self.write_packed(engine, target, &mut lock(&unpacked), padding)
    }

    fn encode<'b>(&self, first: usize, bytes: &'b [u8], text: &'b mut Vec<u8>) -> &'b [u8] {
        let Some(encode) = self.format.spec().encode else { return bytes };
        text.clear();
        encode(Piece { header: self.header, bits: self.bits, first, bytes }, text);
        text
    }

    /// Chunks need not end on a byte, so `waiting` carries the codes that do not yet fill one.
    fn write_packed(&self, engine: &Engine, target: &Target, waiting: &mut Vec<u8>, codes: &[u8]) -> Result<()> {
        let per_byte = 8 / self.bits as usize;
        waiting.extend_from_slice(codes);
        let mut packed: Buffer = Buffer::new(waiting.len() / per_byte);
        kernel::pack(engine.isa, waiting, self.bits, packed.bytes());
        waiting.drain(..waiting.len() / per_byte * per_byte);
        target.ordered.write(packed.bytes())
    }
}
