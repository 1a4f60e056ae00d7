//! `floor`, `ceil` and `round`.

use super::{Noise, unless_floating};
use crate::engine::{Buffer, Data, Phase};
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
            with_real!(data.header.dtype == DType::F64, T => this.of::<T>(&data)).copy(engine, Phase::Compute, sink)
        }))
    }
}

impl Round {
    fn of<T: Working>(self, data: &Data) -> Data {
        let (dtype, noise) = (data.header.dtype, Noise::new(self.mode, self.seed, &data.header));
        data.map(dtype, move |engine, mut chunk| {
            let [mut wide, mut random, mut rounded] = [(); 3].map(|()| Buffer::<T>::new(chunk.tile_len));
            chunk.each_tile(chunk.range.clone(), |tile, x, out| {
                let x = kernel::widened(engine.isa, dtype, x, &mut wide);
                let noise = noise.of(engine.isa, tile.clone(), &mut random);
                if dtype == T::DTYPE {
                    return engine.backend.round(self.mode, x, noise, cast_slice_mut(out));
                }
                // A 16-bit float's neighbouring integers are 16-bit floats too, so narrowing is exact.
                engine.backend.round(self.mode, x, noise, &mut rounded[..x.len()])?;
                kernel::store(engine.isa, &rounded[..x.len()], dtype, out);
                Ok(())
            })
        })
    }
}
