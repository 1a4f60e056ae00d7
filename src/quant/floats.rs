//! What codes that are small floats need beyond what integers do.

use super::ranges::{Deriver, Peaks, Sample};
use super::{Calibration, Derivation, Quantizer, Scaling};
use crate::encoding::{Role, Sinks};
use crate::engine::{Data, Engine};
use crate::kernel::{BlockScales, FloatRule, NvRule};
use crate::tensor::{CodeType, DType, Groups, SmallFloat, Spread};
use anyhow::Result;
use std::sync::Mutex;

impl Quantizer {
    fn derivation(&self) -> Option<&Derivation> {
        if let Scaling::Derived(derivation) = &self.scaling { Some(derivation) } else { None }
    }

    /// The same quantizer for values of `dtype`, which some peers compute in.
    pub(super) fn for_input(&self, dtype: DType) -> Self {
        let mut this = self.clone();
        if let Scaling::Derived(Derivation { style, .. }) = &mut this.scaling
            && style.scales_in_input_type
        {
            *style = style.with_scales_in(dtype);
            if style.computes_in_input_type {
                style.empty_scale = 0.5_f64.powi(dtype.precision().min(24) as i32 - 1);
            }
        }
        this
    }

    /// The type that a peer's intermediate results have.
    fn peer_type(&self, dtype: DType) -> DType {
        if self.derivation().is_some_and(|it| it.style.computes_in_input_type) { dtype } else { DType::F32 }
    }

    pub(super) fn float_rule(&self, dtype: DType) -> Option<FloatRule> {
        let (code, style) = (self.scheme.code, self.derivation().map(|it| it.style));
        // These peers add a zero point of 0.
        let adds_zero = style.is_some_and(|style| match code {
            CodeType::NVFP4 => style.nv != NvRule::Torchao,
            _ => style.computes_in_input_type,
        });
        let quotient = if code.scale.is_none() { self.peer_type(dtype) } else { DType::F32 };
        Some(FloatRule { float: code.float?, quotient, signed_zero: !adds_zero })
    }

    /// The role of NVFP4's number for the whole tensor.
    pub(super) fn whole_role(&self) -> Option<Role> {
        let inverted = self.derivation()?.style.nv == NvRule::Compressor || self.inverts_tensor_scale;
        (self.scheme.code == CodeType::NVFP4).then_some(if inverted { Role::GlobalScale } else { Role::TensorScale })
    }

    /// How the scales of a block format follow from its peaks. For NVFP4 that takes a pass over `data`, and the
    /// number for the whole tensor is written.
    pub(super) fn block_scales(&self, engine: &Engine, data: &mut Data, sinks: &Sinks) -> Result<Option<BlockScales>> {
        let (code, Some(derivation)) = (self.scheme.code, self.derivation()) else { return Ok(None) };
        let Some(role) = self.whole_role() else {
            let is_mx = code.scale == Some(SmallFloat::E8M0);
            return Ok(code.float.filter(|_| is_mx).map(|float| BlockScales::mx(derivation.style.mx, float)));
        };
        *data = data.clone().rewindable(engine)?;
        let mut peak = [0.0_f32];
        let all = Mutex::new(Peaks { above: &mut peak, below: &mut [], first: 0 });
        for data in self.siblings.iter().map(|sibling| sibling.open(engine)).chain([Ok(data.clone())]) {
            let sample = data.map(|data| Sample { spread: Spread::of_groups(&data.header, Groups::Tensor), data })?;
            Deriver::new(self, derivation).scan(engine, &sample, &all)?;
        }
        // A fit may send a block's peak to a code as low as 4, and its scale must have room for that.
        let top = if derivation.calibration == Calibration::Fit { 4.0 } else { 6.0 };
        let scales = BlockScales::nv(derivation.style.nv, self.peer_type(data.header.dtype), peak[0], top);
        if let BlockScales::Nv { whole, rule, .. } = scales {
            let stored = if role == Role::GlobalScale && rule != NvRule::Compressor { 1.0 / whole } else { whole };
            sinks[role](0, &stored.to_le_bytes())?;
        }
        Ok(Some(scales))
    }
}
