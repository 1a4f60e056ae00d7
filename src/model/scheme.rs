//! How a linear layer is stored once it is quantized, and how the config says so.

use super::family;
use crate::container::Entry;
use crate::convention::{Step, compressed_tensors};
use crate::encoding::{Planned, Tensor};
use crate::kernel::scalar::ScaleType;
use crate::plan::{Exception, Transform};
use crate::quant::{Overflow, Request, Style};
use crate::tensor::{CodeType, DType, Grouping, Precision};
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use std::fmt;
use std::num::NonZeroUsize;

const DEFAULT_BLOCK: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Clone)]
pub struct WeightScheme {
    /// What loaders will cast the scales to, if the model's config says.
    pub(super) model_dtype: Option<DType>,
    request: Request,
    bits: u32,
    /// `None` is a scale per output channel.
    block: Option<NonZeroUsize>,
    symmetric: bool,
    /// Whether the runtime also quantizes activations, and so needs the weights unpacked.
    activations: bool,
}

impl fmt::Display for WeightScheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "int{} {}", self.bits, self.block.map_or("per channel".into(), |size| format!("in blocks of {size}")))
    }
}

impl WeightScheme {
    pub fn new(request: Request, activations: bool) -> Result<Self> {
        let Request { code, grouping, symmetric, .. } = request;
        let (code, symmetric) = (code.unwrap_or(CodeType::INT8), symmetric.unwrap_or(true));
        let other_options =
            request.given.is_some() || request.like.is_some() || request.precision.is_some() || grouping.axis.is_some();
        ensure!(
            !(other_options
                || request.narrow
                || request.saturate
                || request.overflow.is_some_and(|it| it != Overflow::Saturate)),
            "a model folder takes no --scale, --params, --like, --precision, --axis, --narrow, --overflow or --nonfinite"
        );
        let block = match (code.is_signed(), code.bits()) {
            (true, 8) if symmetric && grouping.block.is_none() => None,
            (true, 4) if !activations => Some(grouping.block.unwrap_or(DEFAULT_BLOCK)),
            _ => bail!(
                "a model folder is int8 per channel (with or without --activations), \
                 or int4 in blocks (with or without --asymmetric)"
            ),
        };
        ensure!(
            block.is_none_or(|size| size.get() % 2 == 0),
            "a model's --block must be even, so that it fills whole bytes"
        );
        Ok(Self { model_dtype: None, request, bits: code.bits(), block, symmetric, activations })
    }

    /// The `quantization_config` for a model in which `chosen` says which entries are quantized.
    pub(super) fn config<'a>(&self, model_type: &str, chosen: impl Iterator<Item = (&'a Entry, bool)>) -> Value {
        // A head that is tied to the embedding has no tensor, but must be named all the same.
        let (mut targets, mut ignore) = (Vec::new(), vec!["lm_head".to_owned()]);
        for (entry, quantized) in chosen {
            let module = family::module_of(entry).filter(|&module| module != "lm_head");
            if quantized { &mut targets } else { &mut ignore }
                .extend(module.map(|module| family::pattern(model_type, module)));
        }
        let format = if self.activations { "int-quantized" } else { "pack-quantized" };
        let mut weights =
            json!({"num_bits": self.bits, "type": "int", "symmetric": self.symmetric, "strategy": "channel"});
        if let Some(size) = self.block {
            (weights["strategy"], weights["group_size"]) = ("group".into(), size.get().into());
        }
        let mut group = json!({"format": format, "targets": targets, "weights": weights});
        if self.activations {
            group["input_activations"] =
                json!({"num_bits": 8, "type": "int", "symmetric": true, "strategy": "token", "dynamic": true});
        }
        json!({
            "quant_method": "compressed-tensors", "format": format, "quantization_status": "compressed",
            "ignore": ignore, "config_groups": {"group_0": group},
        })
    }

    fn scale_dtype(&self, weights: DType) -> DType {
        Some(self.model_dtype.unwrap_or(weights)).filter(|dtype| dtype.size() == 2).unwrap_or(DType::F32)
    }

    pub(super) fn store(&self, entry: &Entry, planned: Planned) -> Result<Step> {
        compressed_tensors::store(
            &entry.name,
            planned,
            self.symmetric,
            self.scale_dtype(entry.supported()?.header.dtype),
        )
    }
}

impl Transform for WeightScheme {
    fn exceptions(&self) -> &[Exception] {
        &[]
    }

    fn plan(&self, name: &str, tensor: &Tensor) -> Result<Planned> {
        let bits = self.bits;
        let (rows, columns, per_word) = (tensor.header.shape()[0], tensor.header.shape()[1], 32 / bits as usize);
        let block = self.block.map_or(columns.max(1), NonZeroUsize::get);
        let fits = |len: usize, what: &str, step: usize| {
            ensure!(
                len.is_multiple_of(step) && len > 0,
                "{}: its {len} {what} are not a multiple of {step}; change --block, or --exclude it",
                tensor.label()
            );
            Ok(())
        };
        fits(columns, "columns", block)?;
        fits(columns, "columns", if self.activations { 1 } else { per_word })?;
        fits(rows, "rows", if self.symmetric { 1 } else { per_word })?;

        let (stored, least_scale) = match self.scale_dtype(tensor.header.dtype) {
            DType::F16 => (ScaleType::F16, Some(half::f16::MIN_POSITIVE_SUBNORMAL.into())),
            DType::BF16 => (ScaleType::BF16, None),
            _ => (ScaleType::Working, None),
        };
        // Packed codes are offset binary, which is the unsigned type with its zero point in the middle.
        let request = Request {
            code: Some(CodeType::new(bits, self.activations)?),
            grouping: Grouping { axis: Some(self.block.map_or(0, |_| 1)), block: self.block },
            symmetric: Some(self.symmetric),
            precision: Some(Precision::Single),
            ..self.request.clone()
        };
        let quantizer = request.check_with(Style { full_range: true, stored, least_scale, ..Style::DEFAULT })?;
        Ok(Planned { action: format!("quantize to {self}"), ..quantizer.plan(name, tensor)? })
    }
}
