//! A tensor's type, shape and order on disk.

use super::DType;
use anyhow::{Result, bail, ensure};
use std::{fmt, sync::Arc};

pub const MAX_DIMENSIONS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    C,
    Fortran,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub dtype: DType,
    shape: Arc<[usize]>,
    order: Order,
}

impl Header {
    /// For a value per channel, of which a lone one serves all.
    pub fn per_channel(dtype: DType, count: usize) -> Self {
        if count == 1 { Self::scalar(dtype) } else { Self::flat(dtype, count) }
    }

    /// Checks that the size in bytes cannot overflow, whatever the type is later changed to.
    pub fn new(dtype: DType, shape: Vec<usize>, order: Order) -> Result<Self> {
        ensure!(
            shape.len() <= MAX_DIMENSIONS,
            "{} dimensions are more than the limit of {MAX_DIMENSIONS}",
            shape.len()
        );
        let widest = shape.iter().try_fold(8_usize, |size, &len| size.checked_mul(len.max(1)));
        ensure!(widest.is_some_and(|size| size <= isize::MAX as usize), "the shape {} is too large", bracketed(&shape));
        let header = Self { dtype, shape: shape.into(), order: Order::C };
        Ok(if order == Order::C { header } else { header.in_order(order) })
    }

    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Arc::default(), order: Order::C }
    }

    pub fn flat(dtype: DType, count: usize) -> Self {
        Self { dtype, shape: [count].into(), order: Order::C }
    }

    /// Where both orders give the same bytes the order is C, as in NumPy.
    pub fn in_order(&self, order: Order) -> Self {
        Self { order: if order != Order::C && self.order_matters() { order } else { Order::C }, ..self.clone() }
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The axes in reverse, in C order.
    pub fn transposed(&self) -> Self {
        Self { dtype: self.dtype, shape: self.shape.iter().rev().copied().collect(), order: Order::C }
    }

    pub fn order_matters(&self) -> bool {
        self.count() > 0 && self.shape.iter().filter(|&&len| len > 1).count() > 1
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn order(&self) -> Order {
        self.order
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }

    /// The shape with the slowest axis on disk first.
    pub fn disk_shape(&self) -> Vec<usize> {
        self.reverse_if_fortran(self.shape.to_vec())
    }

    /// The logical index of the element stored at `position`.
    pub fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = self.disk_shape();
        for len in index.iter_mut().rev() {
            (position, *len) = (position / *len, position % *len);
        }
        self.reverse_if_fortran(index)
    }

    pub(super) fn reverse_if_fortran(&self, mut per_axis: Vec<usize>) -> Vec<usize> {
        if self.order == Order::Fortran {
            per_axis.reverse();
        }
        per_axis
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let order = if self.order == Order::Fortran { ", Fortran order" } else { "" };
        write!(f, "{} {}{order}", self.dtype, bracketed(&self.shape))
    }
}

/// A shape or an index as people read it: `[3, 4]`.
pub fn bracketed(per_axis: &[usize]) -> String {
    format!("{per_axis:?}")
}

/// The shape that NumPy broadcasts two shapes to.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            bail!("the shapes {a:?} and {b:?} do not broadcast: from the right, lengths must be equal or 1");
        }
    }
    Ok(shape)
}
