//! `cast`.

use super::{culprit, unless_floating};
use crate::engine::{Data, Phase};
use crate::files::{Tensor, Transform, Work};
use crate::kernel::{self, Isa};
use crate::tensor::DType;
use anyhow::{Result, bail};

/// With no type it only changes the file's format.
pub struct Cast(pub Option<DType>);

impl Transform for Cast {
    fn declines(&self, tensor: &Tensor) -> Option<&'static str> {
        self.0.map_or(Some("no --dtype"), |_| unless_floating(tensor))
    }

    fn only_copies(&self) -> bool {
        self.0.is_none()
    }

    fn plan(&self, tensor: &Tensor) -> Result<Work> {
        self.0.map(|_| tensor.ensure_plain()).transpose()?;
        let Some(dtype) = self.0.filter(|&dtype| dtype != tensor.header.dtype) else {
            return Work::copy(tensor, "copy".into());
        };
        let tensor = tensor.clone();
        Ok(Work::new(format!("cast to {dtype}"), tensor.header.with_dtype(dtype), move |engine, sink| {
            converted(tensor.open(engine)?, dtype).copy(engine, Phase::Compute, sink)
        }))
    }
}

/// `data` as `dtype`. Reading a value that does not fit is an error.
pub fn converted(data: Data, dtype: DType) -> Data {
    if data.header.dtype == dtype {
        return data;
    }
    data.clone().map(dtype, move |engine, mut chunk| {
        chunk.each_tile(chunk.range.clone(), |tile, x, out| {
            convert_checked(engine.isa, (&data, tile.start), data.header.dtype, x, dtype, out)
        })
    })
}

/// Converts `x`, which stands for the elements of `data` from the position `first` on, or names one that does not fit.
pub fn convert_checked(
    isa: Isa,
    (data, first): (&Data, usize),
    from: DType,
    x: &[u8],
    to: DType,
    out: &mut [u8],
) -> Result<()> {
    if kernel::convert(isa, from, x, to, out) {
        return Ok(());
    }
    let misfit = |(_, x): &(usize, &[u8])| !kernel::convert(isa, from, x, to, &mut out[..to.size()]);
    let (position, element) = (first..).zip(x.chunks(from.size())).find(misfit).unwrap_or((first, &[]));
    let advice = if to.is_float() { "choose a wider type" } else { "choose a wider type, or round or quantize first" };
    bail!("{} does not fit {to}; {advice}", culprit(data, position, from, element))
}
