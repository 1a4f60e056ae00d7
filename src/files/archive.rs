//! Writing a container. Every part has its place from the start, so any thread can write any piece.

use super::containers::{self, Layout};
use super::{Part, Step, Target};
use crate::engine::{Engine, Sink, Space};
use crate::format::{Format, Metadata};
use anyhow::{Result, bail};
use std::collections::HashSet;
use std::ops::Range;

pub struct Archive<'a> {
    layout: Layout,
    room: Room<'a>,
}

enum Room<'a> {
    File(&'a Space),
    /// A spool, and the stream that it is sent to once it is whole.
    Spool(Space, &'a Target),
}

/// The layout, and where the last part's data ends.
fn lay_out<'p>(
    format: Format,
    parts: impl IntoIterator<Item = &'p Part>,
    metadata: &Metadata,
) -> Result<(Layout, u64)> {
    let parts: Vec<&Part> = parts.into_iter().collect();
    let mut names = HashSet::with_capacity(parts.len());
    if let Some(part) = parts.iter().find(|part| !names.insert(&part.name)) {
        bail!("two tensors of the output would be named {}; leave one alone with --exclude", part.name);
    }
    let layout = containers::lay_out(format, &parts, metadata)?;
    let end = parts.iter().zip(&layout.offsets).map(|(part, offset)| offset + part.bytes() as u64).max();
    Ok((layout, end.unwrap_or(0)))
}

impl<'a> Archive<'a> {
    pub fn new<'p>(
        format: Format,
        parts: impl IntoIterator<Item = &'p Part>,
        metadata: &Metadata,
        target: &'a Target,
    ) -> Result<Self> {
        let (layout, end) = lay_out(format, parts, metadata)?;
        let room = match &target.space {
            Some(file) => Room::File(file),
            None => Room::Spool(Space::spool(end)?, target),
        };
        let archive = Self { layout, room };
        archive.space().reserve(0..end);
        Ok(archive)
    }

    pub fn size<'p>(format: Format, parts: impl IntoIterator<Item = &'p Part>, metadata: &Metadata) -> Result<u64> {
        let (layout, end) = lay_out(format, parts, metadata)?;
        let (offset, directory) = layout.frame.directory();
        Ok(end.max(offset + directory.len() as u64))
    }

    fn space(&self) -> &Space {
        match &self.room {
            Room::File(space) => space,
            Room::Spool(space, _) => space,
        }
    }

    /// Gives `produce` a sink for each of `parts`, which it must fill.
    pub fn write(&self, mut parts: Range<usize>, produce: impl FnOnce(&[&Sink]) -> Result<()>) -> Result<()> {
        let (Layout { offsets, frame }, space) = (&self.layout, self.space());
        let sink = |part: usize| {
            move |offset: usize, bytes: &[u8]| {
                frame.observe(part, offset, bytes);
                space.write(offsets[part] + offset as u64, bytes)
            }
        };
        let sinks: Vec<_> = parts.clone().map(sink).collect();
        produce(&Vec::from_iter(sinks.iter().map(|sink| sink as &Sink)))?;
        parts.try_for_each(|part| {
            let front = frame.front(part);
            space.write(offsets[part] - front.len() as u64, &front)
        })
    }

    /// Runs the steps of each archive, whose parts are those of its steps in order, sharing the threads among all.
    pub fn fill(engine: &Engine, archives: &[(&Self, &[Step])]) -> Result<()> {
        let mut jobs = Vec::new();
        for &(archive, steps) in archives {
            steps.iter().fold(0, |first, step| {
                jobs.push((archive, step, first));
                first + step.parts.len()
            });
        }
        let sizes: Vec<usize> = jobs.iter().map(|(_, step, _)| step.bytes).collect();
        let run = |engine: &Engine, index: usize| {
            let (archive, step, first) = jobs[index];
            let engine = engine.writing_at(archive.layout.offsets[first]);
            archive.write(first..first + step.parts.len(), |sinks| step.write(&engine, sinks))
        };
        engine.monitor.planned(sizes.iter().sum());
        engine.map_tensors(&sizes, run).map(drop)
    }

    /// Completes the archive, once every part is written.
    pub fn finish(self) -> Result<()> {
        let (offset, directory) = self.layout.frame.directory();
        // The directory goes last, so that a failure leaves a file that does not open.
        self.space().flush()?;
        self.space().reserve(offset..offset + directory.len() as u64);
        self.space().write(offset, &directory)?;
        if let Room::Spool(spool, target) = self.room {
            target.ordered.end_with(spool.into_region()?);
        }
        Ok(())
    }
}
