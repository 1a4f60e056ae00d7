//! A tensor seen as float64, a tile at a time.

use crate::engine::{Buffer, Data, Engine};
use crate::files::Tensor;
use crate::format::text;
use crate::kernel::{self, TILE};
use crate::quant::{Decoder, Dequantizer, Table};
use crate::tensor::DType;
use anyhow::Result;
use bytemuck::{bytes_of, cast_slice};
use std::ops::Range;

pub struct Values {
    pub data: Data,
    meaning: Meaning,
}

enum Meaning {
    Stored,
    Singles(Decoder, Table<f32>),
    Doubles(Decoder, Table<f64>),
}

impl Values {
    /// The elements as they are stored or, if they are those of `codes`, what they stand for.
    pub fn new(engine: &Engine, data: Data, codes: Option<&Tensor>) -> Result<Self> {
        let decoder = codes.map(|codes| Dequantizer::default().decoder(&codes.in_order(data.header.order())));
        let meaning = match decoder.transpose()? {
            None => Meaning::Stored,
            Some(decoder) if decoder.working() == DType::F32 => {
                decoder.table(engine).map(|table| Meaning::Singles(decoder, table))?
            }
            Some(decoder) => decoder.table(engine).map(|table| Meaning::Doubles(decoder, table))?,
        };
        Ok(Self { data, meaning })
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        match &self.meaning {
            Meaning::Stored => self.data.header.dtype,
            Meaning::Singles(decoder, _) | Meaning::Doubles(decoder, _) => decoder.working(),
        }
    }

    /// Room for [`Values::load`].
    pub fn room() -> Buffer {
        Buffer::of::<f64>(3 * TILE)
    }

    /// `bytes` are the stored elements in `tile`.
    pub fn load(
        &self,
        engine: &Engine,
        tile: &Range<usize>,
        bytes: &[u8],
        room: &mut Buffer,
        out: &mut [f64],
    ) -> Result<()> {
        match &self.meaning {
            Meaning::Stored => kernel::load(engine.isa, self.data.header.dtype, bytes, out),
            Meaning::Doubles(decoder, table) => decoder.decode(engine, table, (tile, bytes), room.split(), out)?,
            Meaning::Singles(decoder, table) => {
                let [a, b, singles] = room.split::<f32, 3>();
                decoder.decode(engine, table, (tile, bytes), [a, b], &mut singles[..tile.len()])?;
                kernel::load(engine.isa, DType::F32, cast_slice(&singles[..tile.len()]), out);
            }
        }
        Ok(())
    }

    /// One value as text, in the shortest form for its type.
    pub fn text(&self, engine: &Engine, position: usize) -> Result<String> {
        self.data.visit(engine, position..position + 1, |bytes| {
            let mut value = [0.0];
            self.load(engine, &(position..position + 1), bytes, &mut Self::room(), &mut value)?;
            Ok(match self.meaning {
                Meaning::Stored => text::to_string(self.dtype(), bytes),
                Meaning::Singles(..) => text::to_string(DType::F32, bytes_of(&(value[0] as f32))),
                Meaning::Doubles(..) => text::to_string(DType::F64, bytes_of(&value[0])),
            })
        })
    }
}
