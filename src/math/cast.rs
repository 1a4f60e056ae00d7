//! `cast`.

use crate::encoding::{Planned, Tensor};
use crate::engine::Array;
use crate::plan::{Exception, Transform};
use crate::tensor::DType;
use anyhow::{Result, ensure};

/// What the commands on floats leave alone. Codes are not among that, so that they are refused and not passed over.
pub(super) const UNLESS_FLOATING: &[Exception] = &[
    ("not floating", |tensor| !tensor.header.dtype.is_float() && !tensor.is_quantized()),
    ("part of a quantization", |tensor| tensor.auxiliary.is_some()),
    ("a small float", |tensor| tensor.header.dtype.small().is_some() && !tensor.is_quantized()),
];

/// The values of a tensor that arithmetic can be done on.
pub(super) fn computable(tensor: &Tensor) -> Result<&Array> {
    let (values, dtype) = (tensor.plain()?, tensor.header.dtype);
    ensure!(dtype.small().is_none(), "{}: {dtype} only stores values; cast it to float32 first", values.label);
    Ok(values)
}

/// With no type it only changes the file's format.
pub struct Cast(pub Option<DType>);

impl Transform for Cast {
    fn exceptions(&self) -> &[Exception] {
        if self.0.is_some() { &UNLESS_FLOATING[..2] } else { &[("no --dtype", |_| true)] }
    }

    fn only_copies(&self) -> bool {
        self.0.is_none()
    }

    fn plan(&self, _: &str, tensor: &Tensor) -> Result<Planned> {
        match self.0.map(|dtype| tensor.plain().map(|values| (values, dtype))).transpose()? {
            Some((values, dtype)) if dtype != values.header.dtype => {
                Planned::plain(format!("cast to {dtype}"), values.converted(dtype))
            }
            _ => Planned::copy("copy".into(), tensor),
        }
    }
}
