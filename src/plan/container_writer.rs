//! Writing a container. Every part has its place from the start, so any thread can write any piece.

use super::writer::{FileWriter, PartWriter};
use crate::container::{Layout, Part};
use crate::engine::{Engine, Output, Space};
use anyhow::Result;

pub(super) struct ContainerWriter<'a> {
    layout: Layout,
    parts: &'a [&'a Part],
    output: &'a Output,
    /// The output's own space or, for a stream, a spool that is sent to it once it is whole.
    space: Result<&'a Space, Space>,
}

/// Where the last part ends.
pub(super) fn data_end(layout: &Layout, parts: &[&Part]) -> u64 {
    let ends = parts.iter().zip(&layout.offsets).map(|(part, offset)| offset + part.header.bytes() as u64);
    ends.max().unwrap_or(0) + layout.frame.final_padding()
}

impl<'a> ContainerWriter<'a> {
    /// It is `alone` unless it follows another file in `output`.
    pub fn new(layout: Layout, parts: &'a [&'a Part], output: &'a Output, alone: bool) -> Result<Self> {
        let end = data_end(&layout, parts);
        let space = match output.space(alone) {
            Some(space) => Ok(space),
            None => Err(Space::spool(end)?),
        };
        let this = Self { layout, parts, output, space };
        this.space().reserve(0..end);
        Ok(this)
    }

    fn space(&self) -> &Space {
        match &self.space {
            Ok(space) => space,
            Err(spool) => spool,
        }
    }
}

impl FileWriter for ContainerWriter<'_> {
    fn part(&self, index: usize, _waits: bool) -> Result<Box<dyn PartWriter + '_>> {
        Ok(Box::new(Slot { file: self, index }))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let (offset, directory) = self.layout.frame.directory();
        // The directory goes last, so that a failure leaves a file that does not open.
        self.space().flush()?;
        self.space().reserve(offset..offset + directory.len() as u64);
        self.space().write(offset, &directory)?;
        if let Err(spool) = self.space {
            self.output.end_with(spool.into_region()?);
        }
        Ok(())
    }
}

struct Slot<'a> {
    file: &'a ContainerWriter<'a>,
    index: usize,
}

impl PartWriter for Slot<'_> {
    fn start(&self) -> u64 {
        self.file.layout.offsets[self.index]
    }

    fn write(&self, _: &Engine, offset: usize, bytes: &[u8]) -> Result<()> {
        self.file.layout.frame.observe(self.index, offset, bytes);
        self.file.space().write(self.start() + offset as u64, bytes)
    }

    fn finish(self: Box<Self>, _: &Engine) -> Result<()> {
        let (margins, space) = (self.file.layout.frame.margins(self.index), self.file.space());
        space.write(self.start() - margins.before.len() as u64, &margins.before)?;
        space.write(self.start() + self.file.parts[self.index].header.bytes() as u64, &margins.after)
    }
}
