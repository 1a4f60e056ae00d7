//! `floor`, `ceil` and `round`.

use super::Noise;
use super::cast::UNLESS_FLOATING;
use crate::encoding::{Planned, Tensor};
use crate::engine::{Buffer, Data};
use crate::kernel::scalar::Rounding;
use crate::kernel::{self, Working, with_real};
use crate::plan::{Exception, Transform};
use crate::tensor::DType;
use anyhow::Result;
use bytemuck::cast_slice_mut;

#[derive(Clone, Copy)]
pub struct Round {
    pub mode: Rounding,
    pub seed: u64,
}

impl Transform for Round {
    fn exceptions(&self) -> &[Exception] {
        UNLESS_FLOATING
    }

    fn plan(&self, _: &str, tensor: &Tensor) -> Result<Planned> {
        let (this, values) = (*self, super::cast::computable(tensor)?);
        if !values.header.dtype.is_float() {
            return Planned::copy("copy (already whole)".into(), tensor);
        }
        let rounded = values.then(values.header.clone(), move |_, data| {
            Ok(with_real!(data.header.dtype == DType::F64, T => this.of::<T>(&data)))
        });
        Planned::plain(format!("round {}", self.mode.meaning()), rounded)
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
