//! The compressed-tensors convention, which transformers and vLLM load. A layer's codes are `weight` or, packed into
//! 32-bit words in offset binary, `weight_packed`. Its scheme is in the model's config.

use super::Step;
use super::targets::Targets;
use crate::container::Entry;
use crate::encoding::{Auxiliary, Packing, Parameters, Planned, Role, Tensor};
use crate::engine::{Array, Engine};
use crate::tensor::{CodeType, DType, Grouping, Header, Order, Scheme, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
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
    weights: Option<Weights>,
}

#[derive(Deserialize)]
struct Weights {
    num_bits: u32,
    #[serde(rename = "type")]
    kind: String,
    symmetric: Option<bool>,
    strategy: Option<String>,
    group_size: Option<i64>,
}

fn in_order<'de, D: serde::Deserializer<'de>>(groups: D) -> Result<Vec<Group>, D::Error> {
    let groups = Option::<serde_json::Map<String, Value>>::deserialize(groups)?.unwrap_or_default();
    groups.values().map(|group| Group::deserialize(group).map_err(serde::de::Error::custom)).collect()
}

/// What stands beside a layer's codes.
const COMPANIONS: &str = "weight_scale weight_shape weight_zero_point";

/// Whether `name` ends that of a parameter for quantizing activations, or the attention's queries and cache.
fn is_for_activations(name: &str) -> bool {
    name.split_once('_').is_some_and(|(of, what)| {
        ["input", "output", "q", "k", "v", "kv"].contains(&of)
            && ["scale", "zero_point", "global_scale"].contains(&what)
    })
}

impl Quantization {
    /// Fails for a kind of quantization that we cannot decode.
    pub fn parse(config: &Value) -> Result<Self> {
        let method = config["quant_method"].as_str().unwrap_or("an unnamed method");
        ensure!(
            method == "compressed-tensors",
            "it is quantized with {method}, and only compressed-tensors can be decoded"
        );
        let this = Self::deserialize(config).context("its quantization_config is damaged")?;
        let known = ["dense", "pack-quantized", "int-quantized", "naive-quantized", "mixed-precision"];
        ensure!(known.contains(&&*this.format), "the format {} cannot be decoded", this.format);
        let dense = this
            .sparsity_config
            .as_ref()
            .and_then(|sparsity| sparsity.format.as_deref())
            .is_none_or(|format| format == "dense");
        ensure!(
            dense && this.transform_config.as_ref().is_none_or(BTreeMap::is_empty),
            "sparse or rotated weights cannot be decoded"
        );
        for Weights { num_bits, kind, strategy, .. } in this.schemes() {
            let strategy = strategy.as_deref().unwrap_or("tensor");
            let known =
                kind == "int" && matches!(num_bits, 4 | 8) && ["tensor", "channel", "group"].contains(&strategy);
            ensure!(known, "{num_bits}-bit {kind} weights with the strategy {strategy} cannot be decoded");
        }
        Ok(this)
    }

    fn schemes(&self) -> impl Iterator<Item = &Weights> {
        self.config_groups.iter().filter_map(|group| group.weights.as_ref())
    }

    /// Replaces the tensors of each quantized layer by one `weight` of codes.
    pub fn join(&self, engine: &Engine, entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let by_name: HashMap<&str, &Entry> = entries.iter().map(|entry| (&*entry.name, entry)).collect();
        let groups =
            self.config_groups.iter().flat_map(|group| group.targets.iter().map(move |target| (target, group)));
        let targets = Targets::new(groups)?;
        let ignored = Targets::new(self.ignore.iter().flatten().map(|target| (target, ())))?;
        let mut joined = Vec::new();
        for entry in &entries {
            let (module, last) = entry.name.rsplit_once('.').unwrap_or_default();
            let find = |part: &str| {
                by_name
                    .get(&*format!("{module}.{part}"))
                    .map(|entry| entry.supported().map(Tensor::elements))
                    .transpose()
            };
            let plain = find("weight").ok().flatten().filter(|weight| weight.header.dtype == DType::I8);
            let packed = find("weight_packed")?;
            if packed.or(plain).is_none() || !last.starts_with("weight") {
                let mut entry = entry.clone();
                // Weights that were calibrated but not compressed are floats, whose scales serve the runtime alone.
                let auxiliary = is_for_activations(last) || COMPANIONS.split(' ').any(|known| known == last);
                entry.mark(auxiliary.then_some(Auxiliary::Activations));
                joined.push(entry);
            } else if last == if packed.is_some() { "weight_packed" } else { "weight" } {
                let weights = targets.find(module).filter(|_| ignored.find(module).is_none());
                let weights = weights.and_then(|group| group.weights.as_ref()).with_context(|| {
                    format!("{module} is stored as codes, but the config's targets and ignore leave it unquantized")
                })?;
                let codes = Self::layer(engine, weights, entry.supported()?.elements(), packed.is_some(), &find)
                    .with_context(|| module.to_owned())?;
                joined.push(Entry::new(format!("{module}.weight"), codes));
            } else if !COMPANIONS.split(' ').any(|known| known == last) {
                bail!("{} cannot be decoded", entry.name);
            }
        }
        Ok(joined)
    }

    fn layer<'a>(
        engine: &Engine,
        weights: &Weights,
        stored: &Array,
        packed: bool,
        find: &dyn Fn(&str) -> Result<Option<&'a Array>>,
    ) -> Result<Tensor> {
        let scale = find("weight_scale")?.context("weight_scale is missing")?;
        let shape: Vec<usize> = match packed {
            false => stored.header.shape().into(),
            true => {
                let shape = find("weight_shape")?
                    .filter(|shape| shape.header.count() == 2)
                    .context("weight_shape is missing")?;
                shape.open(engine)?.to_vec::<f64>(engine, 2)?.into_iter().map(|len| len as usize).collect()
            }
        };
        let header = Header::new(DType::I8, shape, Order::C)?;
        let &[rows, columns] = header.shape() else { bail!("the weight is not a matrix") };
        let block = weights.group_size.and_then(|size| NonZeroUsize::new(size.try_into().ok()?));
        let (grouping, scales) = match (weights.strategy.as_deref(), block) {
            (Some("channel"), _) | (None, None) if weights.strategy.is_some() || weights.group_size == Some(-1) => {
                (Grouping { axis: Some(0), block: None }, rows)
            }
            (_, Some(size)) => (Grouping { axis: Some(1), block }, rows * columns.div_ceil(size.get())),
            _ => (Grouping::default(), 1),
        };
        let words = [rows, columns.div_ceil(32 / weights.num_bits as usize)];
        ensure!(
            scales == scale.header.count() && (!packed || stored.header.shape() == words),
            "the config makes it int{} {grouping}, which does not fit {} with the scales {}",
            weights.num_bits,
            stored.header,
            scale.header
        );
        let (bits, parameter) = (weights.num_bits, grouping.resolve(header.shape())?.parameter(&header, DType::I8));
        let zero_point = match find("weight_zero_point")? {
            Some(zeros) if zeros.header.dtype == DType::I32 => Some(unpacked_down(zeros, bits, rows, &parameter)?),
            Some(zeros) => Some(zeros.reshaped(parameter.shape())?),
            None if weights.symmetric == Some(false) => bail!("it is asymmetric, but weight_zero_point is missing"),
            None => None,
        };
        let codes = if packed { unpacked(stored, bits, header)? } else { stored.clone() };
        let scheme = Some(Scheme { code: CodeType::new(bits, true)?, narrow: false, grouping });
        let parameters = Parameters { scheme, scale: scale.reshaped(parameter.shape())?, zero_point, stored: true };
        parameters.attach_to(&codes).context("its parameters")
    }
}

/// The matrix of `header`, each of whose rows is packed into a row of `words`.
fn unpacked(words: &Array, bits: u32, header: Header) -> Result<Array> {
    ensure!(words.header.dtype == DType::I32 && header.count() > 0, "{} is not a packed matrix", words.header);
    Ok(Packing { bits }.unpacked(words, header))
}

/// Zero points for `rows` rows, which are packed down the columns.
fn unpacked_down(words: &Array, bits: u32, rows: usize, parameter: &Header) -> Result<Array> {
    let groups = parameter.count() / rows.max(1);
    let expected = [rows.div_ceil(32 / bits as usize), groups];
    ensure!(words.header.shape() == expected, "weight_zero_point is {}, not {}", words.header, bracketed(&expected));
    let transposed = unpacked(&words.transposed(), bits, Header::new(DType::I8, vec![groups, rows], Order::C)?)?;
    transposed.transposed().reshaped(parameter.shape())
}

/// Stores the codes of a matrix. Unsigned ones are packed, since offset binary is what their zero point in the middle
/// makes them. Only codes that are not `symmetric` store their zero points.
pub fn store(name: &str, mut planned: Planned, symmetric: bool, scale_dtype: DType) -> Result<Step> {
    const SHAPE: Role = Role::Extra("shape");
    let code = planned.encoding.scheme().context("a layer must be quantized")?.code;
    let (packing, per_word) = (Packing { bits: code.bits() }, 32 / code.bits() as usize);
    let [rows, columns] = [0, 1].map(|axis| planned.header.shape()[axis]);
    let groups = planned.planes[Role::Scale].count() / rows.max(1);
    let matrix = |dtype: DType, rows: usize, columns: usize| Header::new(dtype, vec![rows, columns], Order::C);
    planned.convert(Role::Scale, matrix(scale_dtype, rows, groups)?);
    let mut suffixes = vec![(Role::Elements, if code.is_signed() { "" } else { "_packed" }), (Role::Scale, "_scale")];
    if !code.is_signed() {
        planned.pack(Role::Elements, packing, matrix(DType::I32, rows, columns / per_word)?);
        planned.add_constant(SHAPE, Header::flat(DType::I64, 2), vec![rows as i64, columns as i64]);
        suffixes.push((SHAPE, "_shape"));
    }
    if symmetric {
        planned.discard(Role::ZeroPoint);
    } else {
        // They are packed down the columns.
        let words = matrix(DType::I32, rows / per_word, groups)?;
        let across = words.transposed();
        planned.rewrite(Role::ZeroPoint, words, move |zeros| {
            packing.packed(&zeros.transposed(), across.clone()).transposed()
        });
        suffixes.push((Role::ZeroPoint, "_zero_point"));
    }
    planned.header = planned.planes[Role::Elements].clone();
    let mut step = Step::new(name, planned);
    suffixes.into_iter().for_each(|(role, suffix)| _ = step.store(0, role, name, suffix));
    Ok(step)
}
