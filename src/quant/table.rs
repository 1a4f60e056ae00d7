//! Parameters in the working type, ready for the kernels.

use crate::engine::{Buffer, Engine, Sink};
use crate::kernel::{self, Isa, Operand, Working, pieces};
use crate::tensor::{DType, Spread};
use anyhow::Result;
use std::ops::Range;

/// Each list has a value per group, or one that serves for all.
#[derive(Clone)]
pub struct Table<T> {
    /// The scale or, for a quantizer that multiplies, what stands for its reciprocal.
    pub factor: Vec<T>,
    pub zero: Vec<T>,
}

impl<T: Working> Table<T> {
    pub fn reciprocal(mut self) -> Self {
        self.factor.iter_mut().for_each(|scale| *scale = T::ONE / *scale);
        self
    }

    pub fn rows(&self) -> Rows<'_, T> {
        Rows { factor: &self.factor, zero: &self.zero, first: 0 }
    }
}

/// The part of a table that starts at the group `first`.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub factor: &'a [T],
    pub zero: &'a [T],
    pub first: usize,
}

impl<'a, T: Working> Rows<'a, T> {
    /// The factors and zero points of the elements in `tile`.
    #[inline(always)]
    pub fn operands(
        self,
        isa: Isa,
        spread: &Spread,
        tile: &Range<usize>,
        [a, b]: [&'a mut [T]; 2],
    ) -> [Operand<'a, T>; 2] {
        let spread = |values, room| Operand::spread(isa, spread, tile.clone(), values, self.first, room);
        [spread(self.factor, a), spread(self.zero, b)]
    }
}

/// Writes a parameter of `groups` as `dtype`, from one value each or one for all.
pub fn write_parameter<T: Working>(
    engine: &Engine,
    values: &[T],
    groups: Range<usize>,
    dtype: DType,
    sink: &Sink,
) -> Result<()> {
    let size = dtype.size();
    if values.len() == groups.len() && dtype == T::DTYPE {
        return sink(groups.start * size, bytemuck::cast_slice(values));
    }
    for piece in pieces(0..groups.len(), 1 << 18) {
        let mut buffer = Buffer::new(piece.len() * size);
        if let [_] = values {
            kernel::store(engine.isa, values, dtype, &mut buffer.bytes()[..size]);
            kernel::repeat_start(buffer.bytes(), size);
        } else {
            kernel::store(engine.isa, &values[piece.clone()], dtype, buffer.bytes());
        }
        sink((groups.start + piece.start) * size, buffer.bytes())?;
    }
    Ok(())
}
