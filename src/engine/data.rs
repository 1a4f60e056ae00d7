//! The elements of an open array, wherever they come from. Readers get them little-endian, and aligned unless they waive it.

use super::elements::{InPlace, Mapping};
use super::reorder::{Reordered, scatter};
use super::{Buffer, CHUNK, Checksum, Elements, Engine, Pass, Phase, Region, Sink, Space, Turn};
use crate::kernel::{self, Isa, Working, decimal};
use crate::tensor::{DType, Header, Order, bracketed};
use anyhow::{Context, Error, Result, anyhow, bail};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A stream that stands at the start of a tensor's data.
pub struct Pipe {
    pub file: File,
    turn: Turn,
}

impl Pipe {
    pub fn new(file: File) -> Self {
        Self { file, turn: Turn::default() }
    }
}

/// The error for data of which only `found` bytes are there.
pub fn truncated(header: &Header, found: usize) -> Error {
    let hint = if found == 0 { "; if Python wrote this to a pipe, use np.save(open(1, \"wb\", 0), array)" } else { "" };
    anyhow!("the data is truncated: expected {} bytes for {header}, found {found}{hint}", header.bytes())
}

#[derive(Clone)]
enum Source {
    Region(Region),
    Pipe(Arc<Pipe>),
    Computed(Arc<Computed>),
}

/// Elements that are made when a range of them is asked for, so that they never exist all at once.
struct Computed {
    fill: Box<Fill>,
    /// The bytes that are read to make one element.
    source_size: usize,
    /// Whether they are made from a pipe, and so can be asked for only once, in order.
    once: bool,
}

type Fill = dyn Fn(&Engine, Range<usize>, &mut [u8]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub struct Data {
    pub header: Header,
    /// What messages call it.
    pub label: Arc<str>,
    source: Source,
    big_endian: bool,
    aligned: bool,
}

impl Data {
    pub fn new(header: Header, label: Arc<str>, region: Region, big_endian: bool) -> Self {
        assert!(region.len() == header.bytes(), "headers are checked against the file");
        Self { header, label, source: Source::Region(region), big_endian, aligned: true }
    }

    pub fn of_bytes(region: Region, label: Arc<str>) -> Self {
        Self::new(Header::flat(DType::U8, region.len()), label, region, false)
    }

    /// It can be visited once, in order, unless it is made [`Data::rewindable`].
    pub fn piped(header: Header, label: Arc<str>, pipe: Arc<Pipe>, big_endian: bool) -> Self {
        Self { header, label, source: Source::Pipe(pipe), big_endian, aligned: true }
    }

    /// Elements that `fill` makes from those of `sources`, a range at a time.
    pub fn computed(
        header: Header,
        sources: &[&Self],
        fill: impl Fn(&Engine, Range<usize>, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (source_size, once) = (sources[0].source_size(), sources.iter().any(|source| source.is_read_once()));
        let source = Source::Computed(Arc::new(Computed { fill: Box::new(fill), source_size, once }));
        Self { header, label: sources[0].label.clone(), source, big_endian: false, aligned: true }
    }

    /// Elements of `dtype`, each made by `convert` from the one at its position here.
    pub fn map(&self, dtype: DType, convert: impl Fn(&Engine, Mapping) -> Result<()> + Send + Sync + 'static) -> Self {
        let source = self.clone();
        Self::computed(self.header.with_dtype(dtype), &[self], move |engine, range, out| {
            source.visit_elements(engine, range.clone(), |elements| {
                convert(engine, Mapping::new(range, elements, engine.backend.tile(), out))
            })
        })
    }

    /// Like [`Data::map`], for work that needs no room of its own. `convert` gets each tile, its elements and their results.
    pub fn map_tiles(
        &self,
        dtype: DType,
        convert: impl Fn(Isa, &Range<usize>, &[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.map(dtype, move |engine, mut chunk| {
            chunk.each_tile(chunk.range.clone(), |tile, x, out| convert(engine.isa, tile, x, out))
        })
    }

    /// The elements as `dtype`. Reading one that does not fit is an error.
    pub fn converted(self, dtype: DType) -> Self {
        if self.header.dtype == dtype {
            return self;
        }
        self.clone().map_tiles(dtype, move |isa, tile, x, out| {
            self.convert_checked(isa, tile.start, self.header.dtype, x, dtype, out)
        })
    }

    /// Converts `x`, which stands for the elements from the position `first` on, or names one that does not fit.
    pub fn convert_checked(
        &self,
        isa: Isa,
        first: usize,
        from: DType,
        x: &[u8],
        to: DType,
        out: &mut [u8],
    ) -> Result<()> {
        if kernel::convert(isa, from, x, to, out) {
            return Ok(());
        }
        let misfit = |(_, x): &(usize, &[u8])| !kernel::convert(isa, from, x, to, &mut out[..to.size()]);
        let (position, element) = (first..).zip(x.chunks(from.size())).find(misfit).unwrap_or((first, &[]));
        let advice = if to.is_float() { "" } else { ", or round or quantize first" };
        bail!("{} does not fit {to}; choose a wider type{advice}", self.culprit(position, from, element))
    }

    /// Names an element in a message: `x.npy: the value NaN at index [3, 4]`.
    pub fn culprit(&self, position: usize, dtype: DType, element: &[u8]) -> String {
        let (value, index) = (decimal::to_string(dtype, element), bracketed(&self.header.index_of(position)));
        format!("{}: the value {} at index {index}", self.label, value.replace("nan", "NaN"))
    }

    fn source_size(&self) -> usize {
        if let Source::Computed(computed) = &self.source { computed.source_size } else { self.header.dtype.size() }
    }

    fn is_read_once(&self) -> bool {
        match &self.source {
            Source::Region(_) => false,
            Source::Pipe(_) => true,
            Source::Computed(computed) => computed.once,
        }
    }

    /// The same bytes under another header of the same size.
    pub fn viewed_as(self, header: Header) -> Self {
        Self { header, ..self }
    }

    /// The same tensor for a reader that takes elements at any address, which saves copying them.
    pub fn at_any_address(&self) -> Self {
        Self { aligned: false, ..self.clone() }
    }

    pub fn pass(&self, phase: Phase) -> Pass {
        let pass = Pass::new(phase, self.header.count(), self.source_size());
        Pass { chunk: pass.chunk.min(CHUNK / self.header.dtype.size()), ..pass }
    }

    /// Lends the elements in `range`, to be taken a tile at a time.
    pub fn visit_elements<R>(
        &self,
        engine: &Engine,
        range: Range<usize>,
        work: impl FnOnce(Elements) -> Result<R>,
    ) -> Result<R> {
        let (size, origin) = (self.header.dtype.size(), range.start);
        let range = range.start * size..range.end * size;
        let lend = |bytes: &[u8]| work(Elements::new(engine.isa, self.stored(bytes, origin)));
        match &self.source {
            Source::Region(region) => region.visit(engine, range, lend),
            Source::Pipe(pipe) => {
                let mut buffer = Buffer::new(range.len());
                let read = || self.read_pipe(&pipe.file, range.start, &mut buffer).context(self.label.clone());
                engine.in_turn(&pipe.turn, range.clone(), read)?;
                lend(&buffer)
            }
            Source::Computed(computed) => {
                let mut buffer = Buffer::new(range.len());
                (computed.fill)(engine, origin..range.end / size, &mut buffer)?;
                lend(&buffer)
            }
        }
    }

    /// Lends the elements in `range`, all at once.
    pub fn visit<R>(&self, engine: &Engine, range: Range<usize>, work: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        self.visit_elements(engine, range.clone(), |mut elements| work(elements.get(&range)))
    }

    fn stored<'a>(&self, bytes: &'a [u8], origin: usize) -> InPlace<'a> {
        InPlace { bytes, origin, size: self.header.dtype.size(), big_endian: self.big_endian, aligned: self.aligned }
    }

    fn read_pipe(&self, mut file: &File, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut filled = 0;
        while filled < out.len() {
            match file.read(&mut out[filled..]) {
                Ok(0) => return Err(truncated(&self.header, offset + filled)),
                Ok(count) => filled += count,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Lends the elements in `range` in a working type.
    pub fn visit_as<T: Working, R>(
        &self,
        engine: &Engine,
        range: Range<usize>,
        work: impl FnOnce(&[T]) -> Result<R>,
    ) -> Result<R> {
        let mut room = Buffer::new(if self.header.dtype == T::DTYPE { 0 } else { range.len() });
        self.visit(engine, range, |bytes| work(kernel::widened(engine.isa, self.header.dtype, bytes, &mut room)))
    }

    /// Whether `holds` is true of every chunk. It stops soon after the first where it is not.
    fn all_chunks(&self, engine: &Engine, holds: impl Fn(Range<usize>) -> Result<bool> + Sync) -> Result<bool> {
        let all = AtomicBool::new(true);
        engine.run(self.pass(Phase::Scan), |chunk| {
            all.fetch_and(all.load(Relaxed) && holds(chunk)?, Relaxed);
            Ok(())
        })?;
        Ok(all.into_inner())
    }

    /// Whether there are elements, and all have the same bits.
    pub fn is_constant(&self, engine: &Engine) -> Result<bool> {
        let (size, count) = (self.header.dtype.size(), self.header.count());
        let like_the_one_before = |chunk: Range<usize>| {
            let range = chunk.start.saturating_sub(1)..chunk.end;
            self.visit(engine, range, |bytes| Ok(bytes[size..] == bytes[..bytes.len() - size]))
        };
        Ok(count == 1 || (count > 1 && self.all_chunks(engine, like_the_one_before)?))
    }

    /// Whether `other` has the same header and the same bits.
    pub fn equals(&self, engine: &Engine, other: &Self) -> Result<bool> {
        let same =
            |chunk: Range<usize>| self.visit(engine, chunk.clone(), |a| other.visit(engine, chunk, |b| Ok(a == b)));
        Ok(self.header == other.header && self.all_chunks(engine, same)?)
    }

    /// The first `count` elements, which must be few enough to hold.
    pub fn to_vec<T: Working>(&self, engine: &Engine, count: usize) -> Result<Vec<T>> {
        self.visit_as(engine, 0..count, |values| Ok(values.to_vec()))
    }

    pub fn copy(&self, engine: &Engine, phase: Phase, sink: &Sink) -> Result<()> {
        let size = self.header.dtype.size();
        let mut pass = self.pass(phase);
        if !matches!(self.source, Source::Computed(_)) {
            pass.chunk = CHUNK / size;
        }
        // Writes to a file take turns. A thread that first fetches its chunk into the cache has a much shorter turn.
        let takes_turns = phase != Phase::Verify && pass.count > pass.chunk && engine.threads() > 1;
        let fetches = takes_turns && matches!(self.source, Source::Region(_));
        engine.run_writing(pass, size, |range| {
            self.visit(engine, range.clone(), |bytes| {
                if !fetches {
                    return sink(range.start * size, bytes);
                }
                let mut fetched: Buffer = Buffer::new(bytes.len());
                fetched.copy_from_slice(bytes);
                sink(range.start * size, &fetched)
            })
        })
    }

    pub fn checksum(&self, engine: &Engine) -> Result<u32> {
        let checksum = Checksum::new(self.header.bytes());
        self.copy(engine, Phase::Verify, &|offset, bytes| {
            checksum.add(offset, bytes);
            Ok(())
        })?;
        Ok(checksum.value())
    }

    /// The tensor that `produce` writes, kept in a spool.
    pub fn spooled(header: Header, label: Arc<str>, produce: impl FnOnce(&Sink) -> Result<()>) -> Result<Self> {
        let spool = Space::reserved_spool(header.bytes() as u64)?;
        produce(&|offset, bytes| spool.write(offset as u64, bytes))?;
        Ok(Self::new(header, label, spool.into_region()?, false))
    }

    /// The same tensor, readable many times and in any order.
    pub fn rewindable(self, engine: &Engine) -> Result<Self> {
        if self.is_read_once() { self.respooled(engine) } else { Ok(self) }
    }

    fn respooled(&self, engine: &Engine) -> Result<Self> {
        Self::spooled(self.header.clone(), self.label.clone(), |sink| {
            self.copy(&engine.writing_at(0), Phase::Spool, sink)
        })
    }

    pub fn in_order(self, engine: &Engine, order: Order) -> Result<Self> {
        let header = self.header.in_order(order);
        if header == self.header {
            return Ok(self);
        }
        let shape = self.header.disk_shape();
        Ok(self.permuted(engine, &shape, &Vec::from_iter((0..shape.len()).rev()))?.viewed_as(header))
    }

    /// Whether giving its axes, in C order, the order `axes` moves any element.
    pub(super) fn moves(&self, axes: &[usize]) -> bool {
        self.header.count() > 0 && !axes.iter().filter(|&&axis| self.header.shape()[axis] > 1).is_sorted()
    }

    /// Writes what [`Data::permuted`] would give to a sink that takes its pieces in any order, with no spool between.
    pub fn scatter_permuted(self, engine: &Engine, axes: &[usize], sink: &Sink) -> Result<()> {
        match &self.source {
            _ if !self.moves(axes) => self.copy(engine, Phase::Compute, sink),
            Source::Region(source) if !self.big_endian => {
                scatter(engine, source, self.header.dtype.size(), self.header.shape(), axes, sink)
            }
            _ => self.respooled(engine)?.scatter_permuted(engine, axes, sink),
        }
    }

    /// The elements, taken as a C-order array of `shape`, with axis `axes[n]` moved to place `n`. There must be
    /// some. The result is flat.
    pub fn permuted(self, engine: &Engine, shape: &[usize], axes: &[usize]) -> Result<Self> {
        let Source::Region(source) = &self.source else { return self.respooled(engine)?.permuted(engine, shape, axes) };
        let header = Header::flat(self.header.dtype, self.header.count());
        let reordered = Reordered::new(engine, source, header.dtype.size(), shape, axes)?;
        let moved =
            Self::computed(header, &[&self], move |engine, range, out| reordered.read(engine, range.start, out));
        Ok(Self { big_endian: self.big_endian, ..moved })
    }
}
