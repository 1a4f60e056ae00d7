//! `dequantize`.

use super::table::Expansion;
use super::{Given, Precision};
use crate::engine::{Buffer, Data, Engine, Phase};
use crate::files::{Tensor, Transform, Work};
use crate::kernel::{Working, with_real};
use crate::math::convert_checked;
use crate::tensor::{CodeType, DType, Grouping, Header, Spread};
use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};

#[derive(Clone, Default)]
pub struct Dequantizer {
    /// These come before any parameters that come with the codes.
    pub given: Option<Given>,
    pub grouping: Grouping,
    pub precision: Option<Precision>,
    pub dtype: Option<DType>,
    /// The type of codes whose parameters do not name one, if they do not fill their storage.
    pub code: Option<CodeType>,
}

/// Turns the codes of one tensor into values.
#[derive(Clone)]
pub struct Decoder {
    given: Given,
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
            let code = given.scheme.map(|scheme| scheme.code).or(self.code);
            let wide = code.map_or(codes.precision(), CodeType::bits) > DType::F32.precision();
            let working = Precision::working(
                self.precision,
                if wide || given.has_double_scale() { DType::F64 } else { DType::F32 },
            );
            let grouping = given.grouping(self.grouping)?;
            let parameter = given.check_shapes(header, grouping, working)?;
            let spread = Spread::of_groups(header, grouping.resolve(header.shape())?);
            let zero_points = given.scheme.map_or(plain, |scheme| scheme.zero_points());
            Ok(Decoder { given, parameter, spread, zero_points })
        };
        plan().with_context(|| tensor.label.clone())
    }
}

impl Decoder {
    pub fn working(&self) -> DType {
        self.parameter.dtype
    }

    /// The values of `codes`, as `dtype`.
    pub fn values(&self, engine: &Engine, codes: Data, dtype: DType) -> Result<Data> {
        with_real!(self.working() == DType::F64, T => self.values_in::<T>(engine, codes, dtype))
    }

    fn values_in<T: Working>(&self, engine: &Engine, codes: Data, dtype: DType) -> Result<Data> {
        let (lookup, spread) =
            (self.given.lookup::<T>(engine, &self.parameter, self.zero_points, true)?, self.spread.clone());
        Ok(codes.clone().map(dtype, move |engine, mut chunk| {
            let (mut expansion, mut values) = (Expansion::new(chunk.tile_len), Buffer::<T>::new(chunk.tile_len));
            lookup.each_window(engine, &spread, chunk.range.clone(), |window, table| {
                chunk.each_tile(window, |tile, bytes, out| {
                    let params = expansion.of(engine.isa, table, &spread, tile);
                    if dtype == T::DTYPE {
                        return engine.backend.dequantize(codes.header.dtype, bytes, params, cast_slice_mut(out));
                    }
                    let values = &mut values[..tile.len()];
                    engine.backend.dequantize(codes.header.dtype, bytes, params, values)?;
                    convert_checked(engine.isa, (&codes, tile.start), T::DTYPE, cast_slice(values), dtype, out)
                })
            })
        }))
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
            decoder.values(engine, tensor.open(engine)?, dtype)?.copy(engine, Phase::Compute, sink)
        }))
    }
}
