//! The scales of MX and NVFP4 blocks, which are small floats themselves.

use super::scalar::Real;
use super::small::{Grid, rounded_to};
use super::{Isa, isa::vectorized};
use crate::tensor::{DType, SmallFloat};

/// How the exponent of an MX scale follows from its block's peak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MxRule {
    Floor,
    Ceil,
    Even,
    RatioCeil,
}

/// Whose order of operations NVFP4 follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NvRule {
    ModelOpt,
    Torchao,
    Compressor,
}

#[derive(Clone, Copy)]
pub enum BlockScales {
    /// The exponent is that of `peak / divisor + nudge`, less `offset`. The nudge is added to the bits.
    Mx { divisor: f32, nudge: u32, offset: u32 },
    /// `whole` is the tensor's scale or, for [`NvRule::Compressor`], its inverse. `work` is what that one computes in.
    Nv { rule: NvRule, whole: f32, work: DType, grid: Grid },
}

/// The largest E2M1.
const TOP: f32 = 6.0;

impl BlockScales {
    pub fn mx(rule: MxRule, element: SmallFloat) -> Self {
        let (largest, almost_one) = (element.largest(), (1 << 23) - 1);
        let offset = (largest.to_bits() >> 23) - 127;
        let (divisor, nudge, offset) = match rule {
            MxRule::Floor => (1.0, 0, offset),
            MxRule::Ceil => (1.0, almost_one, offset),
            MxRule::Even => (1.0, 1 << (22 - element.facts().mantissa_bits), offset),
            MxRule::RatioCeil => (largest, almost_one, 0),
        };
        Self::Mx { divisor, nudge, offset }
    }

    /// For a tensor whose largest size is `peak`. That gets the largest scale if it is sent to the code `top`.
    pub fn nv(rule: NvRule, work: DType, peak: f32, top: f32) -> Self {
        let reach = SmallFloat::E4M3.largest() * top;
        let whole = match rule {
            NvRule::Compressor => rounded_to(work, rounded_to(work, 1.0 / peak) * reach),
            _ => peak / reach,
        };
        let whole = if whole.is_finite() && peak > 0.0 { whole.max(f32::MIN_POSITIVE) } else { 1.0 };
        Self::Nv { rule, whole, work, grid: Grid::of(SmallFloat::E4M3) }
    }

    /// A block's scale as it is stored, and the size of a code of 1.
    #[inline(always)]
    pub(super) fn of(self, peak: f32) -> (f32, f32) {
        match self {
            Self::Mx { divisor, nudge, offset } => {
                let exponent = (((peak / divisor).to_bits() + nudge) >> 23).saturating_sub(offset).min(253);
                let scale = f32::from_bits((exponent << 23).max(1 << 22));
                (scale, scale)
            }
            Self::Nv { rule: NvRule::ModelOpt, whole, grid, .. } => {
                let exact = peak / (TOP * whole);
                let scale = grid.nearest(if exact.equals(0.0) { 1.0 } else { exact.at_least(1.0 / 512.0) });
                (scale, scale * whole)
            }
            Self::Nv { rule: NvRule::Torchao, whole, grid, .. } => {
                let scale = grid.nearest((peak / TOP / whole).at_least(1.0 / 64.0));
                (scale, scale * whole)
            }
            Self::Nv { rule: NvRule::Compressor, whole, work, grid } => {
                let scale = grid.nearest(whole * rounded_to(work, peak / TOP));
                let scale = if scale.equals(0.0) { 0.125 } else { scale };
                (scale, scale / whole)
            }
        }
    }

    /// Whether [`BlockScales::derive`] gives factors to multiply by.
    pub fn multiplies(self) -> bool {
        matches!(self, Self::Mx { .. } | Self::Nv { rule: NvRule::Torchao, .. })
    }

    /// Turns peaks into factors in place, and writes the scales to store.
    pub fn derive(self, isa: Isa, peaks: &mut [f32], scales: &mut [f32]) {
        assert_eq!(peaks.len(), scales.len());
        vectorized!(isa => {
            for (peak, scale) in peaks.iter_mut().zip(&mut *scales) {
                (*scale, *peak) = self.of(*peak);
            }
            let numerator = if let Self::Nv { whole, .. } = self { 1.0 / whole } else { 1.0 };
            for (factor, scale) in peaks.iter_mut().zip(&scales[..if self.multiplies() { scales.len() } else { 0 }]) {
                *factor = numerator / scale;
            }
        })
    }
}
