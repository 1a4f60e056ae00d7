//! Writing a container. Every part has its place from the start, so any thread can write any piece.

use super::params::NOTE;
use super::tensor::Original;
use super::{Content, Part, Step, Target};
use crate::engine::{Checksum, Engine, Sink, Space};
use crate::format::safetensors::{self, Record};
use crate::format::{Format, Metadata, npy, npz};
use anyhow::{Result, bail};
use std::collections::HashSet;

pub struct Archive<'a> {
    layout: Layout,
    space: Space,
    /// The stream that the archive is copied to once it is whole, if it is not a file.
    stream: Option<&'a Target>,
}

struct Layout {
    /// Where each part's data starts.
    offsets: Vec<u64>,
    size: u64,
    frame: Frame,
}

/// All that is not data.
enum Frame {
    Safetensors(Vec<u8>),
    /// Each member has its `.npy` header, and the checksum of that and the data.
    Zip(npz::Layout, Vec<(Vec<u8>, Checksum)>),
}

impl Layout {
    fn new<'a>(format: Format, parts: impl IntoIterator<Item = &'a Part>, metadata: &Metadata) -> Result<Self> {
        let parts: Vec<&Part> = parts.into_iter().collect();
        let mut names = HashSet::with_capacity(parts.len());
        if let Some(part) = parts.iter().find(|part| !names.insert(&part.name)) {
            bail!("two tensors of the output would be named {}; leave one alone with --exclude", part.name);
        }
        if format == Format::Npz { Self::zip(&parts, metadata) } else { Self::safetensors(&parts, metadata.clone()) }
    }

    fn zip(parts: &[&Part], metadata: &Metadata) -> Result<Self> {
        let (mut planned, mut members) = (Vec::new(), Vec::new());
        for part in parts {
            let noted = || part.note.as_ref().map(|note| format!("{NOTE}{note}")).unwrap_or_default();
            let (name, comment, head, size) = match &part.content {
                Content::Tensor(header) => {
                    (format!("{}.npy", part.name), noted(), npy::write_header(header), header.bytes())
                }
                Content::Verbatim(Original::Zip(member, _)) => {
                    (member.name.clone(), member.comment.clone(), vec![], member.size)
                }
                Content::Verbatim(_) => unreachable!("an entry is only copied verbatim into its own format"),
            };
            let checksum = Checksum::new(head.len() + size);
            planned.push(npz::Planned { name, comment, size: (head.len() + size) as u64 });
            members.push((head, checksum));
        }
        let zip = npz::Layout::new(planned, metadata)?;
        let offsets = members.iter().enumerate().map(|(index, (head, _))| zip.data_offset(index) + head.len() as u64);
        Ok(Self { offsets: offsets.collect(), size: zip.directory_offset, frame: Frame::Zip(zip, members) })
    }

    fn safetensors(parts: &[&Part], mut metadata: Metadata) -> Result<Self> {
        metadata.extend(parts.iter().filter_map(|part| Some((format!("{NOTE}{}", part.name), part.note.clone()?))));
        let records = parts.iter().map(|part| match &part.content {
            Content::Tensor(header) => {
                Record::new(safetensors::dtype_name(header.dtype), header.shape(), header.bytes())
            }
            Content::Verbatim(Original::Safetensors(record, data)) => {
                Record::new(record.dtype.clone(), &record.shape, data.len())
            }
            Content::Verbatim(_) => unreachable!("an entry is only copied verbatim into its own format"),
        });
        let (header, offsets) =
            safetensors::write_header(parts.iter().map(|part| &*part.name).zip(records).collect(), &metadata)?;
        let size = header.len() as u64 + parts.iter().map(|part| part.bytes() as u64).sum::<u64>();
        Ok(Self { offsets, size, frame: Frame::Safetensors(header) })
    }
}

impl<'a> Archive<'a> {
    pub fn new<'p>(
        format: Format,
        parts: impl IntoIterator<Item = &'p Part>,
        metadata: &Metadata,
        target: &'a Target,
    ) -> Result<Self> {
        let layout = Layout::new(format, parts, metadata)?;
        let (space, stream) = match target.space()? {
            Some(file) => (file, None),
            None => (Space::spool(layout.size)?, Some(target)),
        };
        space.reserve(0..layout.size);
        Ok(Self { layout, space, stream })
    }

    pub fn size<'p>(format: Format, parts: impl IntoIterator<Item = &'p Part>, metadata: &Metadata) -> Result<u64> {
        let Layout { size, frame, .. } = Layout::new(format, parts, metadata)?;
        Ok(size + if let Frame::Zip(zip, _) = frame { zip.directory(std::iter::repeat(0)).len() as u64 } else { 0 })
    }

    pub fn sink(&self, part: usize) -> Box<Sink<'_>> {
        Box::new(move |offset, bytes| {
            if let Frame::Zip(_, members) = &self.layout.frame {
                let (head, checksum) = &members[part];
                checksum.add(head.len() + offset, bytes);
            }
            self.space.write(self.layout.offsets[part] + offset as u64, bytes)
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
            let sinks: Vec<_> = (first..first + step.parts.len()).map(|part| archive.sink(part)).collect();
            let offset = archive.layout.offsets[first];
            step.write(&engine.writing_at(offset), &Vec::from_iter(sinks.iter().map(|sink| &**sink)))
        };
        engine.monitor.planned(sizes.iter().sum());
        engine.map_tensors(&sizes, run).map(drop)
    }

    /// Writes the frame, once all the data is there.
    pub fn finish(self) -> Result<()> {
        match &self.layout.frame {
            Frame::Safetensors(header) => self.space.write(0, header)?,
            Frame::Zip(zip, members) => {
                for (index, (head, checksum)) in members.iter().enumerate() {
                    checksum.add(0, head);
                    let front = [&zip.local_header(index, checksum.value())[..], head].concat();
                    self.space.write(self.layout.offsets[index] - front.len() as u64, &front)?;
                }
                self.space
                    .write(zip.directory_offset, &zip.directory(members.iter().map(|member| member.1.value())))?;
            }
        }
        match self.stream {
            Some(target) => self.space.into_region().map(|region| target.ordered.end_with(region)),
            None => self.space.flush(),
        }
    }
}
