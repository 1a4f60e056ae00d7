//! A tensor in a file: known by its header, and not read until it is opened.

use super::Params;
use crate::engine::{Buffer, Data, Engine, Phase, Pipe, Region, Space};
use crate::format::{npz::Member, safetensors::Record};
use crate::kernel;
use crate::tensor::{DType, Header, Order};
use anyhow::{Context, Result, anyhow, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use std::sync::Arc;

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// The tensor, or why we cannot compute on it.
    pub tensor: Result<Tensor, String>,
    /// The entry as its container holds it, for copying byte for byte.
    pub original: Option<Original>,
}

#[derive(Clone)]
pub enum Original {
    Zip(Member, Region),
    Safetensors(Record, Region),
}

#[derive(Clone)]
pub struct Tensor {
    /// In the order that [`Tensor::open`] will give, which need not be the stored one.
    pub header: Header,
    pub label: Arc<str>,
    /// Present if the elements are codes.
    pub params: Option<Arc<Params>>,
    stored: Header,
    source: Source,
    big_endian: bool,
}

#[derive(Clone)]
pub(super) enum Source {
    Plain(Region),
    Pipe(Arc<Pipe>),
    /// The data ends the member.
    Zipped(Member, Region),
    /// Made from other tensors when it is opened.
    Computed(Arc<Compute>),
}

type Compute = dyn Fn(&Engine) -> Result<Data> + Send + Sync;

impl Entry {
    pub fn new(name: String, tensor: Tensor) -> Self {
        Self { name, tensor: Ok(tensor), original: None }
    }

    pub fn supported(&self) -> Result<&Tensor> {
        self.tensor.as_ref().map_err(|reason| anyhow!("{}: {reason}", self.name))
    }

    pub fn bytes(&self) -> usize {
        match (&self.tensor, &self.original) {
            (Ok(tensor), _) => tensor.header.bytes(),
            (_, original) => original.as_ref().map_or(0, Original::size),
        }
    }
}

impl Original {
    pub fn size(&self) -> usize {
        match self {
            Self::Zip(member, _) => member.size,
            Self::Safetensors(_, region) => region.len(),
        }
    }

    pub fn open(&self, engine: &Engine, label: &Arc<str>) -> Result<Data> {
        let region = match self {
            Self::Zip(member, region) => unzip(engine, member, region, label)?,
            Self::Safetensors(_, region) => region.clone(),
        };
        Ok(bytes_of(region, label))
    }
}

fn bytes_of(region: Region, label: &Arc<str>) -> Data {
    Data::new(Header::flat(DType::U8, region.len()), label.clone(), region, false)
}

impl Tensor {
    pub(super) fn new(header: Header, label: &str, source: Source, big_endian: bool) -> Self {
        Self { stored: header.clone(), header, label: label.into(), params: None, source, big_endian }
    }

    /// A tensor whose little-endian elements are `bytes`.
    pub fn in_memory(header: Header, label: &str, bytes: Vec<u8>) -> Self {
        Self::new(header, label, Source::Plain(bytes.into()), false)
    }

    pub fn computed(
        header: Header,
        label: &str,
        compute: impl Fn(&Engine) -> Result<Data> + Send + Sync + 'static,
    ) -> Self {
        Self::new(header, label, Source::Computed(Arc::new(compute)), false)
    }

    pub fn in_order(&self, order: Order) -> Self {
        Self { header: self.header.in_order(order), ..self.clone() }
    }

    /// The same elements in C order under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let (header, this) = (Header::new(self.header.dtype, shape.into(), Order::C)?, self.in_order(Order::C));
        ensure!(header.count() == self.header.count(), "{} is {}, but should be {header}", self.label, self.header);
        Ok(Self::computed(header.clone(), &self.label, move |engine| Ok(this.open(engine)?.viewed_as(header.clone()))))
    }

    /// The axes in reverse, in C order.
    pub fn transposed(&self) -> Self {
        let (header, this) = (self.header.transposed(), self.in_order(Order::Fortran));
        Self::computed(header.clone(), &self.label, move |engine| Ok(this.open(engine)?.viewed_as(header.clone())))
    }

    pub fn open(&self, engine: &Engine) -> Result<Data> {
        let (stored, label) = (self.stored.clone(), self.label.clone());
        let data = match &self.source {
            Source::Plain(region) => Data::new(stored, label, region.clone(), self.big_endian),
            Source::Pipe(pipe) => Data::piped(stored, label, pipe.clone(), self.big_endian),
            Source::Zipped(member, region) => {
                let elements = unzip(engine, member, region, &label)?.slice(member.size - stored.bytes()..member.size);
                Data::new(stored, label, elements, self.big_endian)
            }
            Source::Computed(compute) => compute(engine)?,
        };
        data.in_order(engine, self.header.order())
    }

    /// Refuses codes where values are needed.
    pub fn ensure_plain(&self) -> Result<()> {
        ensure!(self.params.is_none(), "{}: these are quantized codes; run `quantool dequantize` first", self.label);
        Ok(())
    }
}

/// The member's contents, once they have passed their checksum.
fn unzip(engine: &Engine, member: &Member, stored: &Region, label: &Arc<str>) -> Result<Region> {
    let (contents, crc) = if member.deflated {
        engine.timed(Phase::Spool, || inflate(engine, stored, member.size)).context(label.clone())?
    } else {
        (stored.clone(), bytes_of(stored.clone(), label).checksum(engine)?)
    };
    ensure!(crc == member.crc, "{label}: the data fails its CRC; the archive is damaged");
    Ok(contents)
}

fn inflate(engine: &Engine, deflated: &Region, size: usize) -> Result<(Region, u32)> {
    const STEP: usize = 512 << 10;
    let (spool, mut buffer) = (Space::spool(size as u64)?, Buffer::new(STEP));
    let (mut stream, mut crc) = (Decompress::new(false), crc32fast::Hasher::new());
    engine.monitor.started(Phase::Spool, size);
    loop {
        let (read, written) = (stream.total_in() as usize, stream.total_out());
        let piece = kernel::pieces(read..deflated.len(), STEP).next().unwrap_or(read..read);
        let step = |bytes: &[u8]| Ok(stream.decompress(bytes, buffer.bytes(), FlushDecompress::None)?);
        let status = deflated.visit(engine, piece, step).context("the compressed data is damaged")?;
        let fresh = &buffer.bytes()[..(stream.total_out() - written) as usize];
        let complete = status == Status::StreamEnd;
        let sound = if complete { stream.total_out() == size as u64 } else { stream.total_out() <= size as u64 };
        ensure!(sound && status != Status::BufError, "the compressed data is damaged: it should hold {size} bytes");
        crc.update(fresh);
        spool.write(written, fresh)?;
        engine.monitor.advanced(fresh.len());
        if complete {
            return Ok((spool.into_region()?, crc.finalize()));
        }
    }
}
