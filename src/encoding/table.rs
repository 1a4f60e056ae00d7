//! Scales and zero points in the working type, ready for the kernels.
//!
//! A tensor in short blocks has nearly as many of them as it has elements. So stored ones are read a chunk's worth at
//! a time, like the elements themselves, unless they are few.

use super::{Role, Sinks};
use crate::engine::{Buffer, Data, Engine, Pass, Phase, Sink};
use crate::kernel::{self, Affine, Isa, Operand, Working, pieces};
use crate::tensor::{DType, Spread};
use anyhow::Result;
use std::ops::Range;

/// The most values of a stored parameter that are read at once and kept.
const FEW: usize = 1 << 16;

/// The parameters of the groups from `first` on. Each list has a value per group, or one that serves for all.
#[derive(Clone, Copy)]
pub struct Table<'a, T> {
    /// The scale or, for a quantizer that multiplies, what stands for its reciprocal.
    pub factor: &'a [T],
    pub zero: &'a [T],
    pub first: usize,
}

/// Room for writing a table out with a value for each element of a tile.
pub struct Expansion<T> {
    factor: Buffer<T>,
    zero: Buffer<T>,
}

impl<T: Working> Expansion<T> {
    pub fn new(tile_len: usize) -> Self {
        Self { factor: Buffer::new(tile_len), zero: Buffer::new(tile_len) }
    }

    /// The factors and zero points of the elements in `tile`.
    #[inline(always)]
    pub fn of<'a>(&'a mut self, isa: Isa, table: Table<'a, T>, spread: &Spread, tile: &Range<usize>) -> Affine<'a, T> {
        let spread = |values, room| Operand::spread(isa, spread, tile.clone(), values, table.first, room);
        Affine { factor: spread(table.factor, &mut self.factor), zero: spread(table.zero, &mut self.zero) }
    }
}

/// Refuses values that a parameter may not have.
type Check<T> = Box<dyn Fn(&[T]) -> Result<()> + Send + Sync>;

/// One parameter of all the groups.
pub enum Column<T> {
    /// A value per group, or one that serves for all.
    Held(Vec<T>),
    Streamed(Data, Check<T>),
}

impl<T: Working> Column<T> {
    pub fn read(engine: &Engine, data: Data, check: Check<T>) -> Result<Self> {
        let count = if data.is_constant(engine)? { 1 } else { data.header.count() };
        if count > FEW {
            return Ok(Self::Streamed(data, check));
        }
        let values = data.to_vec(engine, count)?;
        check(&values).map(|()| Self::Held(values))
    }

    fn visit<R>(&self, engine: &Engine, groups: Range<usize>, work: impl FnOnce(&[T]) -> Result<R>) -> Result<R> {
        match self {
            Self::Held(values) => work(if values.len() == 1 { values } else { &values[groups] }),
            Self::Streamed(data, check) => {
                data.visit_as(engine, groups, |values| check(values).and_then(|()| work(values)))
            }
        }
    }
}

/// Gives the [`Table`] of any range of a tensor's groups.
pub struct Lookup<T> {
    pub factor: Column<T>,
    pub zero: Column<T>,
}

impl<T: Working> Lookup<T> {
    pub fn visit<R>(
        &self,
        engine: &Engine,
        groups: Range<usize>,
        work: impl FnOnce(Table<T>) -> Result<R>,
    ) -> Result<R> {
        self.factor.visit(engine, groups.clone(), |factor| {
            self.zero.visit(engine, groups.clone(), |zero| work(Table { factor, zero, first: groups.start }))
        })
    }

    /// Calls `work` with stretches that make up `elements`, each with a table that covers it.
    pub fn each_window(
        &self,
        engine: &Engine,
        spread: &Spread,
        elements: Range<usize>,
        mut work: impl FnMut(Range<usize>, Table<T>) -> Result<()>,
    ) -> Result<()> {
        if let (Column::Held(factor), Column::Held(zero)) = (&self.factor, &self.zero) {
            return work(elements, Table { factor, zero, first: 0 });
        }
        spread
            .windows(elements)
            .try_for_each(|window| self.visit(engine, window.values, |table| work(window.elements, table)))
    }

    /// The same parameters for a quantizer that multiplies.
    pub fn reciprocal(self) -> Self {
        let invert = |scales: &mut [T]| scales.iter_mut().for_each(|scale| *scale = T::ONE / *scale);
        let factor = match self.factor {
            Column::Held(mut scales) => {
                invert(&mut scales);
                Column::Held(scales)
            }
            Column::Streamed(data, check) => {
                let inverted = data.clone().map_tiles(T::DTYPE, move |isa, _, scales, out| {
                    let out = bytemuck::cast_slice_mut(out);
                    kernel::load(isa, data.header.dtype, scales, out);
                    check(out).map(|()| invert(out))
                });
                Column::Streamed(inverted, Box::new(|_| Ok(())))
            }
        };
        Self { factor, ..self }
    }

    /// Writes the scales of `groups` groups in the working type, and their zero points as `storage`.
    pub fn write(&self, engine: &Engine, groups: usize, storage: DType, sinks: &Sinks) -> Result<()> {
        engine.run(Pass::new(Phase::Open, groups, size_of::<T>()), |groups| {
            self.visit(engine, groups.clone(), |table| {
                write_parameter(engine, table.factor, groups.clone(), T::DTYPE, sinks[Role::Scale])?;
                sinks
                    .get(Role::ZeroPoint)
                    .map_or(Ok(()), |sink| write_parameter(engine, table.zero, groups, storage, sink))
            })
        })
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
            kernel::store(engine.isa, values, dtype, &mut buffer[..size]);
            kernel::repeat_start(&mut buffer, size);
        } else {
            kernel::store(engine.isa, &values[piece.clone()], dtype, &mut buffer);
        }
        sink((groups.start + piece.start) * size, &buffer)?;
    }
    Ok(())
}
