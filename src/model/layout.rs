//! How a linear layer is stored once it is quantized, and how the config says so.

use super::family;
use crate::engine::{Buffer, Engine, Sink, lock};
use crate::files::{Entry, Part, Step, Transform};
use crate::kernel::{self, scalar::Stored};
use crate::quant::{Overflow, Precision, Request, Style};
use crate::tensor::{CodeType, DType, Grouping, Header, Order};
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Mutex;

const DEFAULT_BLOCK: NonZeroUsize = NonZeroUsize::new(32).unwrap();

pub struct Layout {
    request: Request,
    bits: u32,
    /// `None` is a scale per output channel.
    block: Option<NonZeroUsize>,
    symmetric: bool,
    /// Whether the runtime also quantizes activations, and so needs the weights unpacked.
    activations: bool,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "int{} {}", self.bits, self.block.map_or("per channel".into(), |size| format!("in blocks of {size}")))
    }
}

impl Layout {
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
        Ok(Self { request, bits: code.bits(), block, symmetric, activations })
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

    /// Quantizes a weight matrix, whose scales loaders will cast to `model_dtype`.
    pub(super) fn step(&self, entry: &Entry, model_dtype: Option<DType>) -> Result<Step> {
        let (tensor, bits) = (entry.supported()?, self.bits);
        let (rows, columns, per_word) = (tensor.header.shape()[0], tensor.header.shape()[1], 32 / bits as usize);
        let block = self.block.map_or(columns.max(1), NonZeroUsize::get);
        let fits = |len: usize, what: &str, step: usize| {
            ensure!(
                len.is_multiple_of(step) && len > 0,
                "{}: its {len} {what} are not a multiple of {step}; change --block, or --exclude it",
                tensor.label
            );
            Ok(())
        };
        fits(columns, "columns", block)?;
        fits(columns, "columns", if self.activations { 1 } else { per_word })?;
        fits(rows, "rows", if self.symmetric { 1 } else { per_word })?;

        let (scale_dtype, stored, least_scale) = match model_dtype.unwrap_or(tensor.header.dtype) {
            DType::F16 => (DType::F16, Stored::F16, Some(half::f16::MIN_POSITIVE_SUBNORMAL.into())),
            DType::BF16 => (DType::BF16, Stored::BF16, None),
            _ => (DType::F32, Stored::Working, None),
        };
        // Packed codes are offset binary, which is the unsigned type with its zero point in the middle.
        let request = Request {
            code: Some(CodeType::new(bits, self.activations)?),
            grouping: Grouping { axis: Some(self.block.map_or(0, |_| 1)), block: self.block },
            symmetric: Some(self.symmetric),
            precision: Some(Precision::Single),
            ..self.request.clone()
        };
        let work =
            request.check_with(Style { full_range: true, stored, least_scale, ..Style::DEFAULT })?.plan(tensor)?;

        let groups = columns / block;
        let part = |suffix: &str, dtype, shape: &[usize]| {
            anyhow::Ok(Part::tensor(format!("{}{suffix}", entry.name), Header::new(dtype, shape.into(), Order::C)?))
        };
        let mut parts = vec![part("", DType::I8, &[rows, columns])?, part("_scale", scale_dtype, &[rows, groups])?];
        if !self.activations {
            parts[0] = part("_packed", DType::I32, &[rows, columns / per_word])?;
            parts.push(part("_shape", DType::I64, &[2])?);
        }
        if !self.symmetric {
            parts.push(part("_zero_point", DType::I32, &[rows / per_word, groups])?);
        }
        let symmetric = self.symmetric;
        let run = move |engine: &Engine, sinks: &[&Sink]| {
            let codes = |offset: usize, codes: &[u8]| {
                let mut packed: Buffer = Buffer::new(codes.len() / 2);
                kernel::pack(engine.isa, codes, bits, packed.bytes());
                sinks[0](offset / 2, packed.bytes())
            };
            let scales = |offset: usize, singles: &[u8]| {
                let mut stored: Buffer = Buffer::new(singles.len() / 4 * scale_dtype.size());
                kernel::convert(engine.isa, DType::F32, singles, scale_dtype, stored.bytes());
                sinks[1](offset / 4 * scale_dtype.size(), stored.bytes())
            };
            // Zero points are packed along the rows, eight to a word.
            let words = Mutex::new(vec![0_u32; if symmetric { 0 } else { rows / per_word * groups }]);
            let zero_points = |offset: usize, zeros: &[u8]| {
                let mut words = lock(&words);
                for (at, &zero) in (offset..).zip(if symmetric { &[] } else { zeros }) {
                    words[at / groups / per_word * groups + at % groups] |=
                        u32::from(zero) << (at / groups % per_word * 4);
                }
                Ok(())
            };
            (work.run)(engine, &[if bits == 4 { &codes } else { sinks[0] }, &scales, &zero_points])?;
            sinks[2](0, bytemuck::cast_slice(&[rows as i64, columns as i64]))?;
            sinks[3](0, bytemuck::cast_slice(&lock(&words)))
        };
        let action = format!("quantize to {self}");
        Ok(Step {
            name: entry.name.clone(),
            action,
            bytes: entry.bytes(),
            parts,
            is_copy: false,
            codes: None,
            run: Box::new(run),
        })
    }
}
