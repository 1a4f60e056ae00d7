//! `--like`: each runtime's arithmetic as a row of data over the same kernels.

use crate::kernel::scalar::{Factor, Rounding, ScaleType};
use crate::kernel::{MxRule, NvRule};
use crate::tensor::{CodeType, DType, Grouping};
use std::num::NonZeroUsize;

#[derive(Debug)]
pub struct Runtime {
    pub name: &'static str,
    pub about: &'static str,
    /// With given parameters: its rounding mode, and whether it multiplies by the reciprocal.
    pub given: Option<(Rounding, bool)>,
    pub derived: Option<Style>,
}

/// How parameters and codes follow from a group's range.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub mode: Rounding,
    pub factor: Factor,
    pub stored: ScaleType,
    /// A symmetric peak spans half of all the codes, not those of the narrow range.
    pub full_range: bool,
    pub least_peak: f64,
    /// `None` is the working type's smallest normal number.
    pub least_scale: Option<f64>,
    pub empty_scale: f64,
    pub round_before_offset: bool,
    /// The code types that it covers. Empty is all.
    pub codes: &'static [CodeType],
    pub asymmetric: bool,
    /// The only grouping that it covers, if there is just one.
    pub grouping: Option<Grouping>,
    /// Whether it covers integer codes, and whether small floats.
    pub integers: bool,
    pub floats: bool,
    /// Whether a scale of FP8 is rounded to the type of the values, and whether their quotients are too.
    pub scales_in_input_type: bool,
    pub computes_in_input_type: bool,
    pub mx: MxRule,
    pub nv: NvRule,
}

impl Runtime {
    /// Whether it makes small floats under given scales.
    pub fn takes_given_floats(&self) -> bool {
        matches!(self.name, "onnx" | "torch")
    }
}

impl Style {
    pub const DEFAULT: Self = Self {
        mode: Rounding::Even,
        factor: Factor::Scale,
        stored: ScaleType::Working,
        full_range: false,
        least_peak: 0.0,
        least_scale: None,
        empty_scale: 1.0,
        round_before_offset: false,
        codes: &[],
        asymmetric: true,
        grouping: None,
        integers: true,
        floats: false,
        scales_in_input_type: false,
        computes_in_input_type: false,
        mx: MxRule::Floor,
        nv: NvRule::ModelOpt,
    };

    const TORCHAO: Self =
        Self { integers: false, floats: true, scales_in_input_type: true, nv: NvRule::Torchao, ..Self::DEFAULT };

    const SYMMETRIC_INT8: Self = Self {
        mode: Rounding::Away,
        factor: Factor::StepsOverPeak,
        least_scale: Some(0.0),
        codes: &[CodeType::INT8],
        asymmetric: false,
        ..Self::DEFAULT
    };

    /// The same style, with each scale rounded to `dtype` if that is a 16-bit float.
    pub fn with_scales_in(self, dtype: DType) -> Self {
        let (stored, least_scale) = match dtype {
            DType::F16 => (ScaleType::F16, Some(half::f16::MIN_POSITIVE_SUBNORMAL.into())),
            DType::BF16 => (ScaleType::BF16, None),
            _ => (ScaleType::Working, None),
        };
        Self { stored, least_scale, ..self }
    }

    /// Whether the stored scale is enough to give the same codes again.
    pub fn codes_follow_from_scale(&self) -> bool {
        matches!(self.factor, Factor::Scale | Factor::Reciprocal) && !self.scales_in_input_type
    }
}

pub static RUNTIMES: [Runtime; 8] = [
    Runtime {
        name: "onnx",
        about: "ONNX's QuantizeLinear and DynamicQuantizeLinear",
        given: Some((Rounding::Even, false)),
        derived: Some(Style::DEFAULT),
    },
    Runtime {
        name: "torch",
        about: "PyTorch's quantize_per_tensor and MinMaxObserver",
        given: Some((Rounding::Even, true)),
        derived: Some(Style {
            factor: Factor::Reciprocal,
            full_range: true,
            least_scale: Some(f32::EPSILON as f64),
            empty_scale: f32::EPSILON as f64,
            round_before_offset: true,
            codes: &[CodeType::INT8, CodeType::UINT8],
            ..Style::DEFAULT
        }),
    },
    Runtime {
        name: "litert",
        about: "LiteRT's reference kernel and its int8 weight quantizer",
        given: Some((Rounding::Away, false)),
        derived: Some(Style::SYMMETRIC_INT8),
    },
    Runtime {
        name: "xnnpack",
        about: "XNNPACK, LiteRT's default delegate (given parameters only)",
        given: Some((Rounding::Even, true)),
        derived: None,
    },
    Runtime {
        name: "paddle",
        about: "paddle-mobile (derived parameters only)",
        given: None,
        derived: Some(Style {
            mode: Rounding::Zero,
            least_peak: 1e-6,
            grouping: Some(Grouping::along(None, None)),
            ..Style::SYMMETRIC_INT8
        }),
    },
    Runtime {
        name: "ggml",
        about: "ggml's Q8_0 (derived parameters only)",
        given: None,
        derived: Some(Style {
            factor: Factor::ExactReciprocal,
            stored: ScaleType::F16,
            empty_scale: 0.0,
            grouping: Some(Grouping::along(Some(-1), NonZeroUsize::new(32))),
            ..Style::SYMMETRIC_INT8
        }),
    },
    Runtime {
        name: "torchao",
        about: "torchao's FP8, MX and NVFP4 (derived parameters only)",
        given: None,
        derived: Some(Style::TORCHAO),
    },
    Runtime {
        name: "llm-compressor",
        about: "llm-compressor's model_free_ptq in FP8, MXFP4 and NVFP4 (derived parameters only)",
        given: None,
        derived: Some(Style {
            computes_in_input_type: true,
            mx: MxRule::Even,
            nv: NvRule::Compressor,
            ..Style::TORCHAO
        }),
    },
];
