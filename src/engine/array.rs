//! An array that is known by its header, and is not read until it is opened.
//!
//! Plans are made from headers alone. So whatever is to be done to an array, from inflating it to decoding it, is only
//! noted here, and happens a range at a time once the [`Data`] is read.

use super::{Data, Engine};
use crate::tensor::{DType, Header, Order, bracketed};
use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::sync::Arc;

#[derive(Clone)]
pub struct Array {
    /// In the order that [`Array::open`] will give, which need not be the stored one.
    pub header: Header,
    /// What messages call it.
    pub label: Arc<str>,
    open: Arc<Open>,
}

type Open = dyn Fn(&Engine) -> Result<Data> + Send + Sync;

impl From<Data> for Array {
    fn from(data: Data) -> Self {
        Self::new(data.header.clone(), data.label.clone(), move |_| Ok(data.clone()))
    }
}

impl Array {
    pub fn new(
        header: Header,
        label: Arc<str>,
        open: impl Fn(&Engine) -> Result<Data> + Send + Sync + 'static,
    ) -> Self {
        Self { header, label, open: Arc::new(open) }
    }

    /// An array whose little-endian elements are `bytes`.
    pub fn in_memory(header: Header, label: &str, bytes: Vec<u8>) -> Self {
        Data::new(header, label.into(), bytes.into(), false).into()
    }

    pub fn open(&self, engine: &Engine) -> Result<Data> {
        let (data, order) = ((self.open)(engine)?, self.header.order());
        if data.header.order() == order { Ok(data) } else { data.in_order(engine, order) }
    }

    /// The array of `header` that `change` makes of this one's data.
    pub fn then(&self, header: Header, change: impl Fn(&Engine, Data) -> Result<Data> + Send + Sync + 'static) -> Self {
        let this = self.clone();
        Self::new(header, self.label.clone(), move |engine| change(engine, this.open(engine)?))
    }

    pub fn in_order(&self, order: Order) -> Self {
        Self { header: self.header.in_order(order), ..self.clone() }
    }

    /// Reading a value that `dtype` cannot hold is an error.
    pub fn converted(&self, dtype: DType) -> Self {
        self.then(self.header.with_dtype(dtype), move |_, data| Ok(data.converted(dtype)))
    }

    /// The same array with `change` made to the bits of each element, which are a `W`.
    pub fn with_each<W: Pod>(&self, change: impl Fn(W) -> W + Copy + Send + Sync + 'static) -> Self {
        self.then(self.header.clone(), move |_, data| {
            Ok(data.map_tiles(data.header.dtype, move |_, _, words, out| {
                cast_slice_mut(out).iter_mut().zip(cast_slice(words)).for_each(|(out, &word)| *out = change(word));
                Ok(())
            }))
        })
    }

    /// If these are the uint8 bit patterns of the small float `dtype`, those floats. Otherwise the same array.
    pub fn typed_as(&self, dtype: DType) -> Self {
        let header =
            self.header.with_dtype(if self.header.dtype == dtype.as_bits() { dtype } else { self.header.dtype });
        if header == self.header { self.clone() } else { self.viewed_as(header) }
    }

    /// The same bytes under another header with elements of the same size.
    pub fn viewed_as(&self, header: Header) -> Self {
        self.then(header.clone(), move |_, data| Ok(data.viewed_as(header.clone())))
    }

    /// The axes in a new order: `axes[n]` moves to place `n`.
    pub fn permuted(&self, axes: &[usize]) -> Result<Self> {
        let header =
            Header::new(self.header.dtype, axes.iter().map(|&axis| self.header.shape()[axis]).collect(), Order::C)?;
        let (stored, axes) = self.as_stored(axes);
        Ok(stored.then(header.clone(), move |engine, data| {
            let shape = data.header.shape().to_vec();
            Ok(if data.moves(&axes) { data.permuted(engine, &shape, &axes)? } else { data }.viewed_as(header.clone()))
        }))
    }

    /// The array in C order without moving an element, and what `axes` are called there.
    pub fn as_stored(&self, axes: &[usize]) -> (Self, Vec<usize>) {
        match self.header.order() {
            Order::C => (self.clone(), axes.into()),
            Order::Fortran => (self.transposed(), axes.iter().map(|axis| axes.len() - 1 - axis).collect()),
        }
    }

    /// The same elements in C order under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let header = Header::new(self.header.dtype, shape.into(), Order::C)?;
        ensure!(header.count() == self.header.count(), "{} is {}, but should be {header}", self.label, self.header);
        Ok(self.in_order(Order::C).viewed_as(header))
    }

    /// The axes in reverse, in C order.
    pub fn transposed(&self) -> Self {
        self.in_order(Order::Fortran).viewed_as(self.header.transposed())
    }

    /// For messages: `x.npy is [3, 4]`.
    pub fn with_shape(&self) -> String {
        format!("{} is {}", self.label, bracketed(self.header.shape()))
    }
}
