//! `fmax` and `fmin`, with NumPy's broadcasting and promotion.

use super::{cast, unless_floating};
use crate::engine::{Buffer, Data, Elements, Engine, Pass, Phase, Sink};
use crate::files::{Tensor, Transform, Work};
use crate::kernel::scalar::Extremum;
use crate::kernel::{self, Isa, Operand, pieces, with_word};
use crate::tensor::{DType, Header, Order, Spread, broadcast};
use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::ops::Range;

/// A number on the command line. Like a Python number, it has no type of its own.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    value: f64,
    /// Present if it was written as an integer.
    integer: Option<i128>,
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self { value: text.parse().ok()?, integer: text.parse().ok() })
    }

    /// The number as a 0-d tensor, to go with one of `partner`.
    pub fn to_tensor(self, which: Extremum, partner: DType) -> Result<Tensor> {
        let dtype = match self.integer {
            _ if partner.is_float() => partner,
            Some(_) if partner.is_integer() => partner,
            Some(_) => DType::I64,
            None => DType::F64,
        };
        let mut element = [0_u64];
        let bytes = &mut cast_slice_mut(&mut element)[..dtype.size()];
        let fits = match self.integer.filter(|_| !dtype.is_float()) {
            Some(integer) => {
                bytes.copy_from_slice(&integer.to_le_bytes()[..dtype.size()]);
                (dtype.limits().0..=dtype.limits().1).contains(&integer)
            }
            // A bound that overflows is harmless on the side where it changes no number.
            None => {
                kernel::store(Isa::best(), &[self.value], dtype, bytes)
                    || (self.value < 0.0) == (which == Extremum::Max)
            }
        };
        ensure!(fits, "{} does not fit {dtype}; cast the tensor to a wider type first", self.value);
        Ok(Tensor::in_memory(Header::scalar(dtype), "the number", bytes.to_vec()))
    }
}

pub struct WithNumber(pub Extremum, pub Number);

impl Transform for WithNumber {
    fn declines(&self, tensor: &Tensor) -> Option<&'static str> {
        unless_floating(tensor)
    }

    fn plan(&self, tensor: &Tensor) -> Result<Work> {
        let number = self.1.to_tensor(self.0, tensor.header.dtype).with_context(|| tensor.label.clone())?;
        extremum_of_tensors(self.0, tensor, &number)
    }
}

pub struct WithTensor {
    pub which: Extremum,
    pub other: Tensor,
}

impl Transform for WithTensor {
    fn declines(&self, _: &Tensor) -> Option<&'static str> {
        None
    }

    fn plan(&self, tensor: &Tensor) -> Result<Work> {
        extremum_of_tensors(self.which, tensor, &self.other)
    }
}

fn extremum_of_tensors(which: Extremum, a: &Tensor, b: &Tensor) -> Result<Work> {
    a.ensure_plain().and(b.ensure_plain())?;
    let shape =
        broadcast(a.header.shape(), b.header.shape()).with_context(|| format!("{} and {}", a.label, b.label))?;
    let mut orders =
        [a, b].into_iter().filter(|tensor| tensor.header.order_matters()).map(|tensor| tensor.header.order());
    let order = orders.next().filter(|&first| orders.all(|other| other == first)).unwrap_or(Order::C);
    let header = Header::new(a.header.dtype.promote(b.header.dtype), shape, order)?;
    let mut operands = [a.in_order(order), b.in_order(order)];
    // The operation commutes, and the kernel takes a single value only as its second operand.
    operands.sort_by_key(|tensor| std::cmp::Reverse(tensor.header.count()));
    let name = if which == Extremum::Max { "fmax" } else { "fmin" };
    Ok(Work::new(name.into(), header.clone(), move |engine, sink| {
        let [a, b] = operands.each_ref().map(|tensor| Side::open(engine, tensor, &header));
        with_word!(header.dtype.size(), Word => run::<Word>(engine, which, &header, [&a?, &b?], sink))
    }))
}

/// An operand. One that is broadcast is held in the result's type; one that is not is streamed.
struct Side {
    data: Data,
    spread: Option<Spread>,
}

impl Side {
    fn open(engine: &Engine, tensor: &Tensor, result: &Header) -> Result<Self> {
        let data = tensor.open(engine)?;
        if data.header.count() == result.count() {
            return Ok(Self { data, spread: None });
        }
        let converted = |sink: &Sink| cast::write_as(engine, &data, result.dtype, sink);
        let data = match data.header.dtype == result.dtype {
            true => data.in_place(engine)?,
            false => Data::spooled(data.header.with_dtype(result.dtype), data.label.clone(), converted)?,
        };
        Ok(Self { spread: Some(Spread::of_broadcast(result, data.header.shape())), data })
    }

    fn visit(&self, engine: &Engine, chunk: &Range<usize>, work: impl FnOnce(Elements) -> Result<()>) -> Result<()> {
        self.data.visit_elements(
            engine,
            if self.spread.is_some() { 0..self.data.header.count() } else { chunk.clone() },
            work,
        )
    }

    /// The values for `tile`, out of the `elements` that were lent for its chunk.
    fn values<'a, W: Pod>(
        &self,
        isa: Isa,
        elements: &'a mut Elements,
        tile: &Range<usize>,
        dtype: DType,
        room: &'a mut [W],
    ) -> Operand<'a, W> {
        let own = self.data.header.dtype;
        match &self.spread {
            Some(spread) => Operand::spread(
                isa,
                spread,
                tile.clone(),
                cast_slice(elements.get(&(0..self.data.header.count()))),
                0,
                room,
            ),
            None if own == dtype => Operand::Each(cast_slice(elements.tile(tile))),
            None => {
                let room = &mut room[..tile.len()];
                kernel::convert(isa, own, elements.tile(tile), dtype, cast_slice_mut(room));
                Operand::Each(room)
            }
        }
    }
}

fn run<W: Pod>(engine: &Engine, which: Extremum, result: &Header, [a, b]: [&Side; 2], sink: &Sink) -> Result<()> {
    let (isa, dtype) = (engine.isa, result.dtype);
    engine.run_writing(Pass::new(Phase::Compute, result.count(), dtype.size()), dtype.size(), |chunk| {
        let (mut out, mut rooms) = (Buffer::of::<W>(chunk.len()), Buffer::of::<W>(3 * engine.backend.tile()));
        let [a_room, b_room, filled] = rooms.split::<W, 3>();
        let mut compute = |mut left: Elements, mut right: Elements| {
            for (tile, out) in pieces(chunk.clone(), filled.len()).zip(out.values().chunks_mut(filled.len())) {
                let a = a.values(isa, &mut left, &tile, dtype, a_room).to_slice(&mut filled[..tile.len()]);
                engine.backend.extremum(which, dtype, a, b.values(isa, &mut right, &tile, dtype, b_room), out)?;
            }
            Ok(())
        };
        a.visit(engine, &chunk, |left| b.visit(engine, &chunk, |right| compute(left, right)))?;
        sink(chunk.start * dtype.size(), out.bytes())
    })
}
