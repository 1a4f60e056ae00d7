//! `cast`.

use super::{culprit, map_tiles, unless_floating};
use crate::engine::{Data, Engine, Sink};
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
            write_as(engine, &tensor.open(engine)?, dtype, sink)
        }))
    }
}

pub(super) fn write_as(engine: &Engine, data: &Data, dtype: DType, sink: &Sink) -> Result<()> {
    let from = data.header.dtype;
    map_tiles::<u8, 0>(engine, data, (dtype, sink), |tile, x, [], out| {
        convert_checked(engine.isa, (data, tile.start), from, x, dtype, out)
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
