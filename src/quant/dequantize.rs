//! `dequantize`, as a command that writes what a [`Decoder`] gives.

use crate::encoding::{Auxiliary, Decoder, Planned, Tensor};
use crate::plan::{Exception, Transform};
use anyhow::Result;

impl Transform for Decoder {
    fn exceptions(&self) -> &[Exception] {
        match self.given {
            Some(_) => &[("not quantized", |tensor| !tensor.header.dtype.can_be_codes())],
            None => &[("not quantized", |tensor| !tensor.is_quantized())],
        }
    }

    fn drops(&self, tensor: &Tensor) -> bool {
        tensor.auxiliary == Some(Auxiliary::Activations)
    }

    fn plan(&self, _: &str, tensor: &Tensor) -> Result<Planned> {
        let values = self.values(tensor)?;
        Planned::plain(format!("dequantize to {}", values.header.dtype), values)
    }
}
