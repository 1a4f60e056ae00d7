//! `dequantize`.

use super::{Given, Precision, Table};
use crate::engine::{Engine, Sink};
use crate::files::{Tensor, Transform, Work};
use crate::kernel::{Working, with_real};
use crate::math::{convert_checked, map_tiles};
use crate::tensor::{CodeType, DType, Grouping, Header, Spread};
use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

#[derive(Clone, Default)]
pub struct Dequantizer {
    /// These come before any parameters that come with the codes.
    pub given: Option<Given>,
    pub grouping: Grouping,
    pub precision: Option<Precision>,
    pub dtype: Option<DType>,
}

/// Turns the codes of one tensor into values, once its parameters are loaded.
pub struct Decoder {
    given: Given,
    codes: DType,
    /// The header of a parameter, whose type is the working one.
    parameter: Header,
    spread: Spread,
    zero_points: (i32, i32),
}

impl Dequantizer {
    pub fn decoder(&self, tensor: &Tensor) -> Result<Decoder> {
        let (header, codes) = (&tensor.header, tensor.header.dtype);
        let plan = || {
            ensure!(codes.is_integer(), "expected integer codes, found {codes}");
            let given = self.given.clone().or(tensor.params.as_deref().map(Given::from));
            let given = given.context("no parameters come with these codes; give them with --scale or --params")?;
            let plain =
                CodeType::filling(codes).filter(|code| code.has_zero_point()).map_or((0, 0), |code| code.range(false));
            if let Some(scheme) = given.scheme {
                ensure!(
                    scheme.code.storage() == codes,
                    "the parameters are for {} codes, but these are {codes}",
                    scheme.code
                );
            }
            let working =
                Precision::working(self.precision, if given.has_double_scale() { DType::F64 } else { DType::F32 });
            let grouping = given.grouping(self.grouping)?;
            let parameter = given.check_shapes(header, grouping, working)?;
            let spread = Spread::of_groups(header, grouping.resolve(header.shape())?);
            let zero_points = given.scheme.map_or(plain, |scheme| scheme.zero_points());
            Ok(Decoder { given, codes, parameter, spread, zero_points })
        };
        plan().with_context(|| tensor.label.clone())
    }
}

impl Decoder {
    pub fn working(&self) -> DType {
        self.parameter.dtype
    }

    pub fn table<T: Working>(&self, engine: &Engine) -> Result<Table<T>> {
        self.given.table(engine, &self.parameter, self.zero_points, true)
    }

    /// Writes the values of `codes`, the elements in `tile`.
    pub fn decode<T: Working>(
        &self,
        engine: &Engine,
        table: &Table<T>,
        (tile, codes): (&Range<usize>, &[u8]),
        rooms: [&mut [T]; 2],
        out: &mut [T],
    ) -> Result<()> {
        let [a, b] = rooms;
        engine.backend.dequantize(self.codes, codes, table.rows().operands(engine.isa, &self.spread, tile, [a, b]), out)
    }

    fn run<T: Working>(&self, engine: &Engine, tensor: &Tensor, dtype: DType, sink: &Sink) -> Result<()> {
        let (table, data) = (self.table::<T>(engine)?, tensor.open(engine)?);
        map_tiles::<T, 3>(engine, &data, (dtype, sink), |tile, codes, [a, b, values], out| {
            if dtype == T::DTYPE {
                return self.decode(engine, &table, (tile, codes), [a, b], cast_slice_mut(out));
            }
            let values = &mut values[..tile.len()];
            self.decode(engine, &table, (tile, codes), [a, b], values)?;
            convert_checked(engine.isa, (&data, tile.start), T::DTYPE, cast_slice(values), dtype, out)
        })
    }
}

impl Transform for Dequantizer {
    fn declines(&self, tensor: &Tensor) -> Option<&'static str> {
        let is_codes = if self.given.is_some() { tensor.header.dtype.is_integer() } else { tensor.params.is_some() };
        (!is_codes).then_some("not quantized")
    }

    fn plan(&self, tensor: &Tensor) -> Result<Work> {
        let (decoder, tensor) = (self.decoder(tensor)?, tensor.clone());
        let dtype = self.dtype.unwrap_or(decoder.working());
        Ok(Work::new(format!("dequantize to {dtype}"), tensor.header.with_dtype(dtype), move |engine, sink| {
            let double = decoder.working() == DType::F64;
            with_real!(double, T => decoder.run::<T>(engine, &tensor, dtype, sink))
        }))
    }
}
