//! `calibrate`: one set of parameters from many tensors.

use super::ranges::{Deriver, Sample};
use super::{Origin, Quantizer};
use crate::engine::Engine;
use crate::files::{ParamsFile, Target, Tensor};
use crate::kernel::with_real;
use crate::tensor::{DType, Order, Spread};
use anyhow::{Context, Result, bail, ensure};

impl Quantizer {
    /// Writes one set of parameters for all of `tensors` to `target`.
    pub fn calibrate(&self, engine: &Engine, tensors: &[Tensor], target: &Target) -> Result<()> {
        let (Origin::Derived(derivation), [first, ..]) = (&self.origin, tensors) else {
            bail!("there is nothing to derive")
        };
        let follow = derivation.style.codes_follow_from_scale();
        ensure!(follow, "this --like makes codes that do not follow from the stored scale; use it with `quantize`");
        let double = tensors.iter().any(|tensor| self.working(tensor.header.dtype) == DType::F64);
        let parameter = |tensor: &Tensor| {
            tensor.ensure_plain()?;
            let groups = self.groups(&tensor.header).with_context(|| tensor.label.clone())?;
            anyhow::Ok((
                groups,
                groups.parameter(&tensor.header.in_order(Order::C), if double { DType::F64 } else { DType::F32 }),
            ))
        };
        let (scale, blocks) = (parameter(first)?.1, self.scheme.grouping.block.is_some());
        let open = |engine: &Engine, tensor: &Tensor| {
            let (groups, own) = parameter(tensor)?;
            let agree = if blocks { tensor.header.shape() == first.header.shape() } else { own == scale };
            let what = if blocks { "shapes" } else { "lengths along --axis" };
            ensure!(agree, "{} and {}, but their {what} must agree", first.with_shape(), tensor.with_shape());
            let data = if blocks { tensor.in_order(Order::C) } else { tensor.clone() }.open(engine)?;
            Ok(Sample { spread: Spread::of_groups(&data.header, groups), data })
        };
        let sizes: Vec<usize> = tensors.iter().map(|tensor| tensor.header.bytes()).collect();
        let samples = engine.map_tensors(&sizes, |engine, index| open(engine, &tensors[index]))?;
        let headers = [&scale, &scale.with_dtype(self.scheme.code.storage())];
        ParamsFile::write(target, (&self.scheme, headers), false, |sinks| {
            with_real!(double, T => {
                Deriver::<T>::new(self, derivation).lookup(engine, &samples, scale.count(), sinks)?;
            });
            Ok(0)
        })
    }
}
