//! `floor`, `ceil` and `round`.

use super::{Noise, map_tiles, unless_floating};
use crate::engine::{Data, Engine, Sink};
use crate::files::{Tensor, Transform, Work};
use crate::kernel::scalar::Rounding;
use crate::kernel::{self, Working, with_real};
use crate::tensor::DType;
use anyhow::Result;
use bytemuck::cast_slice_mut;

#[derive(Clone, Copy)]
pub struct Round {
    pub mode: Rounding,
    pub seed: u64,
}

impl Transform for Round {
    fn declines(&self, tensor: &Tensor) -> Option<&'static str> {
        unless_floating(tensor)
    }

    fn plan(&self, tensor: &Tensor) -> Result<Work> {
        tensor.ensure_plain()?;
        if !tensor.header.dtype.is_float() {
            return Work::copy(tensor, "copy (already whole)".into());
        }
        let (this, tensor) = (*self, tensor.clone());
        Ok(Work::new(format!("round {}", self.mode.meaning()), tensor.header.clone(), move |engine, sink| {
            let data = tensor.open(engine)?;
            with_real!(data.header.dtype == DType::F64, T => this.run::<T>(engine, &data, sink))
        }))
    }
}

impl Round {
    fn run<T: Working>(&self, engine: &Engine, data: &Data, sink: &Sink) -> Result<()> {
        let (isa, dtype, noise) = (engine.isa, data.header.dtype, Noise::new(self.mode, self.seed, &data.header));
        map_tiles::<T, 3>(engine, data, (dtype, sink), |tile, x, [wide, random, rounded], out| {
            let (x, noise) = (kernel::widened(isa, dtype, x, wide), noise.of(isa, tile.clone(), random));
            if dtype == T::DTYPE {
                return engine.backend.round(self.mode, x, noise, cast_slice_mut(out));
            }
            // A 16-bit float's neighbouring integers are 16-bit floats too, so narrowing is exact.
            engine.backend.round(self.mode, x, noise, &mut rounded[..x.len()])?;
            kernel::store(isa, &rounded[..x.len()], dtype, out);
            Ok(())
        })
    }
}
