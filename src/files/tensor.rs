//! A tensor in a file: known by its header, and not read until it is opened.

use super::Params;
use super::containers::Zipped;
use crate::engine::{Data, Engine, Pipe, Region};
use crate::format::{Format, safetensors::Record};
use crate::tensor::{Header, Order, bracketed};
use anyhow::{Result, anyhow, bail, ensure};
use std::collections::HashSet;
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
    Zip(Arc<Zipped>),
    Safetensors(Arc<Record>, Region),
}

#[derive(Clone)]
pub struct Tensor {
    /// In the order that [`Tensor::open`] will give, which need not be the stored one.
    pub header: Header,
    pub label: Arc<str>,
    /// Present if the elements are codes.
    pub params: Option<Arc<Params>>,
    pub auxiliary: Option<Auxiliary>,
    stored: Header,
    source: Source,
    big_endian: bool,
}

/// Why a tensor's elements are not values in their own right.
#[derive(Clone, PartialEq)]
pub enum Auxiliary {
    /// A parameter that a runtime quantizes activations or its cache with.
    Activations,
    /// The codes or a parameter of a quantization that cannot be decoded, and why not.
    Undecoded(Arc<str>),
}

#[derive(Clone)]
pub(super) enum Source {
    Plain(Region),
    Pipe(Arc<Pipe>),
    /// The data ends the member.
    Zipped(Arc<Zipped>),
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

    pub fn is_float(&self) -> bool {
        self.tensor.as_ref().is_ok_and(|tensor| tensor.header.dtype.is_float())
    }

    pub fn is_for_activations(&self) -> bool {
        self.tensor.as_ref().is_ok_and(|tensor| tensor.auxiliary == Some(Auxiliary::Activations))
    }

    pub fn mark(&mut self, auxiliary: Auxiliary) {
        self.tensor.iter_mut().for_each(|tensor| tensor.auxiliary = Some(auxiliary.clone()));
    }

    pub fn bytes(&self) -> usize {
        match (&self.tensor, &self.original) {
            (Ok(tensor), _) => tensor.header.bytes(),
            (_, original) => original.as_ref().map_or(0, Original::size),
        }
    }
}

pub fn ensure_unique(entries: &[Entry]) -> Result<()> {
    let mut names = HashSet::with_capacity(entries.len());
    match entries.iter().find(|entry| !names.insert(&entry.name)) {
        Some(entry) => bail!("the name {} occurs twice", entry.name),
        None => Ok(()),
    }
}

impl Original {
    pub fn format(&self) -> Format {
        match self {
            Self::Zip(_) => Format::Npz,
            Self::Safetensors(..) => Format::Safetensors,
        }
    }

    /// The type and shape, where the container's directory has them.
    pub fn kind(&self) -> Option<(&str, &[usize])> {
        match self {
            Self::Zip(_) => None,
            Self::Safetensors(record, _) => Some((&record.dtype, &record.shape)),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Zip(zipped) => zipped.member.size,
            Self::Safetensors(_, region) => region.len(),
        }
    }

    pub fn open(&self, engine: &Engine, label: &Arc<str>) -> Result<Data> {
        let region = match self {
            Self::Zip(zipped) => zipped.unzip(engine, label)?,
            Self::Safetensors(_, region) => region.clone(),
        };
        Ok(Data::of_bytes(region, label.clone()))
    }
}

impl Tensor {
    pub(super) fn new(header: Header, label: &str, source: Source, big_endian: bool) -> Self {
        Self { stored: header.clone(), header, label: label.into(), params: None, auxiliary: None, source, big_endian }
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

    /// In the order in which `format` holds it.
    pub fn for_format(&self, format: Format) -> Self {
        self.in_order(format.order_for(self.header.order()))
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
            Source::Zipped(zipped) => {
                let contents = zipped.unzip(engine, &label)?;
                let elements = contents.slice(contents.len() - stored.bytes()..contents.len());
                Data::new(stored, label, elements, self.big_endian)
            }
            Source::Computed(compute) => compute(engine)?,
        };
        data.in_order(engine, self.header.order())
    }

    /// For messages: `x.npy is [3, 4]`.
    pub fn with_shape(&self) -> String {
        format!("{} is {}", self.label, bracketed(self.header.shape()))
    }

    pub fn is_auxiliary(&self) -> bool {
        self.auxiliary.is_some()
    }

    pub fn undecoded(&self) -> Option<&str> {
        if let Some(Auxiliary::Undecoded(reason)) = &self.auxiliary { Some(reason) } else { None }
    }

    /// Refuses codes where values are needed.
    pub fn ensure_plain(&self) -> Result<()> {
        ensure!(self.params.is_none(), "{}: these are quantized codes; run `quantool dequantize` first", self.label);
        Ok(())
    }
}
