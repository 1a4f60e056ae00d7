//! `calibrate`: one set of parameters from many tensors.

use super::ranges::{Deriver, Sample};
use super::{Calibration, Quantizer, Scaling};
use crate::container::{ARCHIVE, Metadata};
use crate::convention::{Archive, Step};
use crate::encoding::{Encoding, Planes, Planned, Provenance, Role, Sinks, Tensor};
use crate::engine::Engine;
use crate::kernel::with_real;
use crate::plan::{Plan, PlannedFile};
use crate::tensor::{DType, Groups, Order, Spread};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

impl Quantizer {
    /// The plan for the archive `path`. Each list of tensors gets one set of parameters, with its prefix.
    pub fn calibration(&self, sets: &BTreeMap<String, Vec<Tensor>>, path: &Path) -> Result<Plan> {
        let steps =
            sets.iter().map(|(prefix, tensors)| self.calibration_step(prefix, tensors)).collect::<Result<_>>()?;
        Ok(Plan { files: vec![PlannedFile::new(path, ARCHIVE, Metadata::default())], steps })
    }

    fn calibration_step(&self, prefix: &str, tensors: &[Tensor]) -> Result<Step> {
        let (Scaling::Derived(derivation), [first, ..]) = (&self.scaling, tensors) else {
            bail!("there is nothing to derive")
        };
        let follow = derivation.style.codes_follow_from_scale();
        ensure!(follow, "this --like makes codes that do not follow from the stored scale; use it with `quantize`");
        let code = self.scheme.code;
        ensure!(
            code.scale.is_none(),
            "{code} keeps a scale with each block, and has none to calibrate; run `quantool quantize`"
        );
        ensure!(
            derivation.calibration != Calibration::Fit,
            "--calibrate fit is for the weights of `quantize`; use mse"
        );
        let double = tensors.iter().any(|tensor| self.working(tensor.header.dtype) == DType::F64);
        let parameter = |tensor: &Tensor| {
            let groups = self.groups(&tensor.plain()?.header).with_context(|| tensor.label())?;
            anyhow::Ok((
                groups,
                groups.parameter(&tensor.header.in_order(Order::C), if double { DType::F64 } else { DType::F32 }),
            ))
        };
        let (scale, blocks) = (parameter(first)?.1, self.scheme.grouping.block.is_some());
        let check = |tensor: &Tensor| {
            let ((groups, own), values, first) = (parameter(tensor)?, tensor.elements(), first.elements());
            let agree = if blocks { values.header.shape() == first.header.shape() } else { own == scale };
            let what = if blocks { "shapes" } else { "lengths along --axis" };
            ensure!(agree, "{} and {}, but their {what} must agree", first.with_shape(), values.with_shape());
            Ok((if blocks { values.in_order(Order::C) } else { values.clone() }, groups))
        };
        let samples: Vec<(_, Groups)> = tensors.iter().map(check).collect::<Result<_>>()?;
        let (this, derivation, count) = (self.clone(), *derivation, scale.count());
        let run = move |engine: &Engine, sinks: &Sinks| {
            let sizes = Vec::from_iter(samples.iter().map(|(values, _)| values.header.bytes()));
            let samples = engine.map_tensors(&sizes, |engine, index| {
                let (values, groups) = &samples[index];
                Ok(Sample { spread: Spread::of_groups(&values.header, *groups), data: values.open(engine)? })
            })?;
            with_real!(double, T => Deriver::<T>::new(&this, &derivation).lookup(engine, &samples, count, sinks).map(drop))
        };
        let zero_point = code.float.is_none().then(|| (Role::ZeroPoint, scale.with_dtype(code.storage())));
        let planes = Planes::from_iter(zero_point.into_iter().chain([(Role::Scale, scale.clone())]));
        let (action, encoding, provenance) = ("calibrate".into(), Encoding::Scaled(self.scheme), Provenance::Computed);
        let planned = Planned { action, provenance, header: scale, encoding, planes, run: Arc::new(run) };
        // Its size stands for that of the samples, so that the runner gives it all the threads.
        let mut step = Step {
            bytes: tensors.iter().map(|tensor| tensor.header.bytes()).sum(),
            ..Step::new("parameters", planned)
        };
        Archive::store(&mut step, self.scheme, 0, prefix, None);
        Ok(step)
    }
}
