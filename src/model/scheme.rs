//! The schemes that a model's linear layer can have, and how the config describes each.

use crate::container::Entry;
use crate::convention::{Step, compressed_tensors};
use crate::encoding::{Planned, Tensor};
use crate::engine::Array;
use crate::kernel::MxRule;
use crate::plan::Transform;
use crate::quant::{Calibration, Overflow, Quantizer, Request, Style};
use crate::tensor::{CodeType, DType, Grouping, Precision};
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use std::fmt;
use std::num::NonZeroUsize;

const DEFAULT_BLOCK: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Clone)]
pub struct WeightScheme {
    pub code: CodeType,
    grouping: Grouping,
    symmetric: bool,
    /// Whether the runtime also quantizes activations, to the same type.
    activations: bool,
    request: Request,
}

/// Two are the same if loaders cannot tell them apart.
impl PartialEq for WeightScheme {
    fn eq(&self, other: &Self) -> bool {
        (self.code, self.grouping, self.symmetric, self.activations)
            == (other.code, other.grouping, other.symmetric, other.activations)
    }
}

impl fmt::Display for WeightScheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.grouping.block_rows, self.grouping.block) {
            (Some(rows), Some(columns)) => write!(f, "{} in blocks of {rows}x{columns}", self.code),
            (_, Some(size)) => write!(f, "{} in blocks of {size}", self.code),
            _ => write!(f, "{} per channel", self.code),
        }
    }
}

impl WeightScheme {
    pub fn new(mut request: Request, activations: Option<CodeType>) -> Result<Self> {
        let Request { code, grouping: asked, symmetric, .. } = request;
        let (code, symmetric) = (code.unwrap_or(CodeType::INT8), symmetric.unwrap_or(true));
        let other_options =
            request.given.is_some() || request.precision.is_some() || asked.axis.is_some() || request.narrow;
        ensure!(
            !(other_options || request.saturate || request.overflow.is_some_and(|it| it != Overflow::Saturate)),
            "a model folder takes no --scale, --params, --precision, --axis, --narrow, --overflow or --nonfinite"
        );
        ensure!(request.like.is_none() || code.float.is_some(), "a model folder of integers takes no --like");
        let (per_channel, in_blocks) = (Grouping::along(Some(0), None), |size| Grouping::along(Some(1), size));
        let weights_only = activations.is_none() && asked.block_rows.is_none();
        let grouping = match code {
            CodeType::INT8 | CodeType::FP8 if symmetric && asked.block.is_none() => per_channel,
            CodeType::FP8 if asked.block_rows.is_some() => asked,
            CodeType::NVFP4 | CodeType::MXFP4 if weights_only => in_blocks(asked.block.or(code.block())),
            CodeType::INT4 if weights_only => in_blocks(asked.block.or(Some(DEFAULT_BLOCK))),
            _ => bail!(
                "a model folder is int8 per channel or fp8 per channel or in blocks such as 128x128 (all with or without \
                 --activations), int4 in blocks (with or without --asymmetric), nvfp4 or mxfp4"
            ),
        };
        ensure!(
            activations.is_none_or(|own| own == code),
            "--activations must have the type of the weights, which is {code}"
        );
        ensure!(
            code.bits() == 8 || grouping.block.is_none_or(|size| size.get() % 2 == 0),
            "a model's --block must be even, so that it fills whole bytes"
        );
        // Each of these asks for one exact arithmetic.
        if code.bits() == 4 && request.like.is_none() && request.mx_scale.is_none() && !request.pow2 {
            request.calibration.get_or_insert(Calibration::Fit);
        }
        let this = Self { code, grouping, symmetric, activations: activations.is_some(), request };
        this.quantizer(DType::F32).map(|_| this)
    }

    /// Whether the codes are integers in 32-bit words. A runtime that quantizes activations wants them plain.
    fn is_packed(&self) -> bool {
        self.code.float.is_none() && !self.activations
    }

    pub(super) fn format(&self) -> &'static str {
        match self.code {
            CodeType::FP8 => "float-quantized",
            CodeType::NVFP4 => "nvfp4-pack-quantized",
            CodeType::MXFP4 => "mxfp4-pack-quantized",
            _ if self.is_packed() => "pack-quantized",
            _ => "int-quantized",
        }
    }

    pub(super) fn config_group(&self, targets: Value) -> Value {
        let kind = if self.code.float.is_some() { "float" } else { "int" };
        let mut weights =
            json!({"num_bits": self.code.bits(), "type": kind, "symmetric": self.symmetric, "strategy": "channel"});
        let mut activations =
            json!({"num_bits": 8, "type": kind, "symmetric": true, "strategy": "token", "dynamic": true});
        match (self.grouping.block_rows, self.grouping.block) {
            (Some(rows), Some(columns)) => {
                (weights["strategy"], weights["block_structure"]) = ("block".into(), json!([rows, columns]));
                (activations["strategy"], activations["group_size"]) = ("group".into(), json!(columns));
            }
            (_, Some(size)) => (weights["strategy"], weights["group_size"]) = ("group".into(), json!(size)),
            _ => {}
        }
        match self.code {
            CodeType::NVFP4 => {
                (weights["strategy"], weights["scale_dtype"]) = ("tensor_group".into(), "torch.float8_e4m3fn".into())
            }
            CodeType::MXFP4 => weights["scale_dtype"] = "torch.uint8".into(),
            _ => {}
        }
        let mut group = json!({"format": self.format(), "targets": targets, "weights": weights});
        if self.activations {
            group["input_activations"] = activations;
        }
        group
    }

    /// Why a loader could not run a matrix of `shape` in this scheme, if it could not.
    pub(super) fn fault(&self, shape: &[usize], is_expert: bool) -> Option<String> {
        let per_word = if self.is_packed() { 32 / self.code.bits() as usize } else { 1 };
        let block = self
            .grouping
            .block
            .filter(|_| self.grouping.block_rows.is_none() || self.activations)
            .map_or(1, NonZeroUsize::get);
        let needs = [
            (shape[1], "columns", block),
            (shape[1], "columns", per_word),
            (shape[0], "rows", if self.symmetric { 1 } else { per_word }),
        ];
        if let Some((len, what, step)) = needs.into_iter().find(|(len, _, step)| !len.is_multiple_of(*step)) {
            return Some(format!("its {len} {what} are not a multiple of {step}; change --block, or --exclude it"));
        }
        let has_patches = self.grouping.block_rows.is_some();
        let has_integer_activations = self.activations && self.code.float.is_none();
        let fails = !self.symmetric || has_patches || has_integer_activations || self.code == CodeType::NVFP4;
        (is_expert && fails).then(|| {
            "transformers cannot run experts in nvfp4, in blocks of fp8, with --asymmetric or with --activations int8; \
             choose another scheme for them with --dtype-for '*.experts.*=int4', or pass --unproven for vLLM"
                .into()
        })
    }

    /// Loaders cast scales to the model's type, so the codes are made for scales that have it.
    fn scale_dtype(weights: DType, model: Option<DType>) -> DType {
        Some(model.unwrap_or(weights)).filter(|dtype| dtype.size() == 2).unwrap_or(DType::F32)
    }

    fn quantizer(&self, scale_dtype: DType) -> Result<Quantizer> {
        // Packed codes are offset binary, which is the unsigned type with its zero point in the middle.
        let request = Request {
            code: Some(if self.is_packed() { CodeType::new(self.code.bits(), false)? } else { self.code }),
            grouping: self.grouping,
            symmetric: Some(self.symmetric),
            precision: Some(Precision::Single),
            ..self.request.clone()
        };
        let own = Style { full_range: true, mx: MxRule::Even, ..Style::DEFAULT }.with_scales_in(scale_dtype);
        let style = request.like.and_then(|runtime| runtime.derived).unwrap_or(own);
        Ok(Quantizer { inverts_tensor_scale: true, ..request.check_with(style)? })
    }

    /// `model` is the type that the config names. `siblings` share the tensor's NVFP4 scale.
    pub(super) fn plan(
        &self,
        name: &str,
        tensor: &Tensor,
        model: Option<DType>,
        siblings: Vec<Array>,
    ) -> Result<Planned> {
        let quantizer = Quantizer { siblings, ..self.quantizer(Self::scale_dtype(tensor.header.dtype, model))? };
        Ok(Planned { action: format!("quantize to {self}"), ..quantizer.plan(name, tensor)? })
    }

    pub(super) fn store(&self, entry: &Entry, planned: Planned, model: Option<DType>) -> Result<Step> {
        let scale_dtype =
            Self::scale_dtype(entry.supported()?.header.dtype, model.filter(|_| self.request.like.is_none()));
        compressed_tensors::store(&entry.name, planned, self.symmetric, scale_dtype)
    }
}
