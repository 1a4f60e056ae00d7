//! Finding a quantized layer's scheme in the config, and its planes among the tensors.

use super::targets::Targets;
use crate::container::Entry;
use crate::convention::layers::{self, Layer};
use crate::encoding::{Packing, Parameters, Role, Tensor};
use crate::engine::{Array, Engine};
use crate::tensor::{CodeType, DType, Grouping, Header, Order, Scheme, SmallFloat, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;

#[derive(Deserialize)]
pub struct Quantization {
    format: String,
    #[serde(default, deserialize_with = "in_order")]
    config_groups: Vec<Group>,
    ignore: Option<Vec<String>>,
    sparsity_config: Option<Sparsity>,
    transform_config: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct Sparsity {
    format: Option<String>,
}

#[derive(Deserialize)]
struct Group {
    targets: Vec<String>,
    weights: Option<WeightsConfig>,
}

#[derive(Deserialize)]
struct WeightsConfig {
    num_bits: u32,
    #[serde(rename = "type")]
    kind: String,
    symmetric: Option<bool>,
    strategy: Option<String>,
    group_size: Option<i64>,
    block_structure: Option<Value>,
}

fn in_order<'de, D: serde::Deserializer<'de>>(groups: D) -> Result<Vec<Group>, D::Error> {
    let groups = Option::<serde_json::Map<String, Value>>::deserialize(groups)?.unwrap_or_default();
    groups.values().map(|group| Group::deserialize(group).map_err(serde::de::Error::custom)).collect()
}

const FORMATS: &str = "dense pack-quantized int-quantized naive-quantized mixed-precision float-quantized \
    nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized";

impl Quantization {
    /// Fails for a kind of quantization that we cannot decode.
    pub fn parse(config: &Value) -> Result<Self> {
        let this = Self::deserialize(config).context("its quantization_config is damaged")?;
        ensure!(FORMATS.split(' ').any(|known| known == this.format), "the format {} cannot be decoded", this.format);
        let sparsity = this.sparsity_config.as_ref().and_then(|sparsity| sparsity.format.as_deref());
        let plain = sparsity.is_none_or(|format| format == "dense")
            && this.transform_config.as_ref().is_none_or(BTreeMap::is_empty);
        ensure!(plain, "sparse or rotated weights cannot be decoded");
        for WeightsConfig { num_bits, kind, strategy, .. } in
            this.config_groups.iter().filter_map(|group| group.weights.as_ref())
        {
            let strategy = strategy.as_deref().unwrap_or("tensor");
            let known = match (&**kind, num_bits) {
                ("int", 4 | 8) | ("float", 8) => ["tensor", "channel", "group", "block"].contains(&strategy),
                ("float", 4) => ["group", "tensor_group"].contains(&strategy),
                _ => false,
            };
            ensure!(known, "{num_bits}-bit {kind} weights with the strategy {strategy} cannot be decoded");
        }
        Ok(this)
    }

    /// Replaces the tensors of each quantized layer by one `weight` of codes.
    pub fn join(&self, engine: &Engine, entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let groups =
            self.config_groups.iter().flat_map(|group| group.targets.iter().map(move |target| (target, group)));
        let targets = Targets::new(groups)?;
        let ignored = Targets::new(self.ignore.iter().flatten().map(|target| (target, ())))?;
        let is_codes = |last: &str, dtype: DType| {
            last == "weight_packed" || (last == "weight" && (dtype == DType::I8 || dtype.small().is_some()))
        };
        layers::join(entries, is_codes, |layer| {
            let weights = targets.find(layer.module).filter(|_| ignored.find(layer.module).is_none());
            let weights = weights.and_then(|group| group.weights.as_ref());
            weights
                .context("it is stored as codes, but the config's targets and ignore leave it unquantized")?
                .read(engine, layer)
        })
    }
}

impl WeightsConfig {
    fn grouping(&self) -> Result<Grouping> {
        let block = self.group_size.and_then(|size| NonZeroUsize::new(size.try_into().ok()?));
        Ok(match (self.strategy.as_deref(), block) {
            (Some("block"), _) => layers::patches(self.block_structure.as_ref().unwrap_or(&Value::Null))?,
            (Some("channel"), _) => Grouping::along(Some(0), None),
            (None, None) if self.group_size == Some(-1) => Grouping::along(Some(0), None),
            (_, Some(_)) => Grouping::along(Some(1), block),
            _ => Grouping::default(),
        })
    }

    /// The type of the codes, and the codes one to a byte.
    fn codes(&self, engine: &Engine, layer: &mut Layer, scale: DType) -> Result<(CodeType, Array)> {
        let (bits, stored, is_packed) = (self.num_bits, layer.codes.clone(), layer.last == "weight_packed");
        let &[rows, words] = stored.header.shape() else { bail!("the weight is not a matrix") };
        let power_scales = (scale.as_bits() == DType::U8 && self.group_size == Some(32)).then_some(SmallFloat::E8M0);
        let code = match (&*self.kind, stored.header.dtype.small()) {
            ("int", _) => CodeType::new(bits, true)?,
            (_, Some(float)) => CodeType::of_float(float, power_scales),
            _ => power_scales.map_or(CodeType::NVFP4, |_| CodeType::MXFP4),
        };
        let recorded = layer.take("weight_shape")?.filter(|shape| shape.header.count() == 2);
        let shape: Vec<usize> = match recorded {
            _ if !is_packed => return Ok((code, stored)),
            _ if code.float.is_some() => vec![rows, 2 * words],
            Some(shape) => shape.open(engine)?.to_vec::<f64>(engine, 2)?.into_iter().map(|len| len as usize).collect(),
            None => bail!("weight_shape is missing"),
        };
        let (header, word) =
            (Header::new(code.storage(), shape, Order::C)?, if code.float.is_some() { DType::U8 } else { DType::I32 });
        let expected = [header.shape()[0], header.shape()[1].div_ceil(8 * word.size() / bits as usize)];
        let fits =
            code.bits() == bits && stored.header.dtype == word && header.count() > 0 && [rows, words] == expected;
        ensure!(fits, "the config makes it {code}, which does not fit {}", stored.header);
        Ok((code, Packing { bits }.unpacked(&stored, header)))
    }

    fn read(&self, engine: &Engine, layer: &mut Layer) -> Result<Tensor> {
        let (scale, grouping) = (layer.need("weight_scale")?, self.grouping()?);
        let (code, codes) = self.codes(engine, layer, scale.header.dtype)?;
        let parameter = grouping.resolve(codes.header.shape())?.parameter(&codes.header, DType::I8);
        ensure!(
            parameter.count() == scale.header.count(),
            "the config makes it {code} {grouping}, which does not fit {} with the scales {}",
            layer.codes.header,
            scale.header
        );
        let zero_point = match layer.take("weight_zero_point")? {
            Some(zeros) if zeros.header.dtype == DType::I32 => Some(unpacked_down(&zeros, code.bits(), &parameter)?),
            Some(zeros) => Some(zeros.reshaped(parameter.shape())?),
            None if self.symmetric == Some(false) => bail!("it is asymmetric, but weight_zero_point is missing"),
            None => None,
        };
        let whole = layer.take("weight_global_scale")?.map(|whole| (Role::GlobalScale, whole));
        let stored = Parameters::stored(Scheme { code, narrow: false, grouping }, scale.reshaped(parameter.shape())?);
        let parameters = Parameters { zero_point, whole, ..stored };
        match layer.take("weight_g_idx")? {
            Some(groups) => layers::reordered(parameters, &codes, &groups),
            None => parameters.attach_to(&codes),
        }
        .context("its parameters")
    }
}

/// Zero points that are packed down the columns.
fn unpacked_down(words: &Array, bits: u32, parameter: &Header) -> Result<Array> {
    let rows = *parameter.shape().first().unwrap_or(&1);
    let groups = parameter.count() / rows.max(1);
    let expected = [rows.div_ceil(32 / bits as usize), groups];
    let fits = words.header.shape() == expected && parameter.count() > 0;
    ensure!(fits, "weight_zero_point is {}, not {}", words.header, bracketed(&expected));
    let transposed =
        Packing { bits }.unpacked(&words.transposed(), Header::new(DType::I8, vec![groups, rows], Order::C)?);
    transposed.transposed().reshaped(parameter.shape())
}
