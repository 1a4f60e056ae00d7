//! Writing the formats in which one tensor follows another: `.npy`, raw, hex, text and C.

use super::{Step, Target};
use crate::engine::{Buffer, Data, Engine, Phase, Sink, Turn, lock};
use crate::format::{Format, c_header, hex, npy, text};
use crate::kernel;
use crate::tensor::Header;
use anyhow::{Result, ensure};
use std::collections::HashSet;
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

    fn word(&self) -> hex::WordType {
        hex::WordType { storage: self.header.dtype, bits: self.bits }
    }

    fn head(&self) -> Vec<u8> {
        if self.format == Format::Npy { npy::write_header(self.header) } else { Vec::new() }
    }

    /// The size, unless it depends on the values.
    pub fn size(&self) -> Option<usize> {
        match self.format {
            Format::Text | Format::C => None,
            Format::Hex => self.header.count().checked_mul(self.word().digits() + 1),
            _ if self.pack => Some(self.header.count().div_ceil(8 / self.bits as usize)),
            _ => Some(self.head().len() + self.header.bytes()),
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
        if let Some(file) = target.space()?.filter(|_| !self.format.is_text() && !self.pack) {
            let data = start + head.len() as u64;
            file.reserve(start..data + self.header.bytes() as u64);
            file.write(start, &head)?;
            produce(&engine.writing_at(data), &|offset, bytes| file.write(data + offset as u64, bytes))?;
            return file.flush();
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
        text.clear();
        match self.format {
            Format::Hex => hex::encode(self.word(), bytes, text),
            Format::Text => text::encode(self.header, first, bytes, text),
            Format::C => c_header::encode(self.header, first, bytes, text),
            _ => return bytes,
        }
        text
    }

    /// Chunks need not end on a byte, so `waiting` carries the codes that do not yet fill one.
    fn write_packed(&self, engine: &Engine, target: &Target, waiting: &mut Vec<u8>, codes: &[u8]) -> Result<()> {
        let per_byte = 8 / self.bits as usize;
        waiting.extend_from_slice(codes);
        let mut packed = Buffer::new(waiting.len() / per_byte);
        kernel::pack(engine.isa, waiting, self.bits, packed.bytes());
        waiting.drain(..waiting.len() / per_byte * per_byte);
        target.ordered.write(packed.bytes())
    }
}

/// Writes a C header named after `file`, with every tensor and its parameters.
pub fn write_c(engine: &Engine, target: &Target, file: &str, steps: &[Step], lone: bool) -> Result<()> {
    let (file, mut taken) = (c_header::identifier(file), HashSet::new());
    let names = steps.iter().map(|step| {
        let name = if lone { file.clone() } else { c_header::identifier(&format!("{file} {}", step.name)) };
        ensure!(taken.insert(name.clone()), "two tensors would both be called {name} in C; pick one with --tensor");
        Ok(name)
    });
    let names: Vec<String> = names.collect::<Result<_>>()?;
    let say = |text: &str| target.ordered.write(text.as_bytes());
    let array = |name: String, header: &Header, produce: &mut dyn FnMut(&Sink) -> Result<()>| {
        let [opening, closing] = c_header::brackets(&name, header);
        say(&opening)?;
        Flat::new(Format::C, header).write(engine, target, 0, |_, sink| produce(sink))?;
        say(&closing)
    };
    say(&c_header::prologue(&file))?;
    for (step, name) in steps.iter().zip(names) {
        let (header, codes) = (step.header(), step.codes.as_ref().filter(|_| step.parts.len() > 1));
        say(&c_header::description(&name, &header, codes.map(|codes| &codes.scheme)))?;
        let main = format!("{name}_{}", if step.codes.is_some() { "codes" } else { "data" });
        let Some(codes) = codes else {
            array(main, &header, &mut |sink| step.write(engine, &[sink]))?;
            continue;
        };
        // The parameters are found along with the codes, and wait in spools for their turn.
        let mut zero_point = None;
        let scale = Data::spooled(codes.scale.clone(), "scale".into(), |scales| {
            let all = |zeros: &Sink| array(main, &header, &mut |sink| step.write(engine, &[sink, scales, zeros]));
            Data::spooled(codes.zero_point(), "zero_point".into(), all).map(|data| zero_point = Some(data))
        })?;
        for data in [Some(scale), zero_point].into_iter().flatten() {
            array(format!("{name}_{}", data.label), &data.header, &mut |sink| data.copy(engine, Phase::Commit, sink))?;
        }
    }
    say(c_header::EPILOGUE)
}
