//! The `quant_method`s of a model's config that can be decoded, and the layouts of those that we only read.

use super::compressed_tensors::Quantization;
use super::layers::{self, Layer};
use crate::container::Entry;
use crate::encoding::{Packing, Parameters, Tensor};
use crate::engine::{Array, Engine};
use crate::tensor::{CodeType, DType, Grouping, Header, Order, Scheme};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::num::NonZeroUsize;

pub enum Method {
    CompressedTensors(Quantization),
    /// DeepSeek's and Qwen's, in these blocks or with a scale per tensor or row.
    Fp8(Option<Grouping>),
    /// gpt-oss's.
    Mxfp4,
    /// In the first version, the zero points are stored less one.
    Gptq {
        bits: u32,
        group: Option<NonZeroUsize>,
        first_version: bool,
    },
    Awq {
        group: Option<NonZeroUsize>,
    },
}

impl Method {
    /// Fails for a method that cannot be decoded.
    pub fn parse(config: &Value) -> Result<Self> {
        let text = |keys: &[&str]| keys.iter().find_map(|&key| config[key].as_str()).map(str::to_ascii_lowercase);
        let method = text(&["quant_method"]).unwrap_or("an unnamed method".into());
        let (bits, layout) = (config["bits"].as_u64().unwrap_or(4), text(&["checkpoint_format", "version", "format"]));
        let group = NonZeroUsize::new(config["group_size"].as_i64().unwrap_or(128).try_into().unwrap_or(0));
        Ok(match (&*method, bits, layout.as_deref()) {
            ("compressed-tensors", ..) => Self::CompressedTensors(Quantization::parse(config)?),
            ("fp8" | "fbgemm_fp8", ..) => Self::Fp8(
                Some(&config["weight_block_size"]).filter(|it| !it.is_null()).map(layers::patches).transpose()?,
            ),
            ("mxfp4", ..) => Self::Mxfp4,
            ("gptq", 4 | 8, None | Some("gptq" | "gptq_v2"))
                if config["dynamic"].as_object().is_none_or(|it| it.is_empty()) =>
            {
                Self::Gptq { bits: bits as u32, group, first_version: layout.as_deref() != Some("gptq_v2") }
            }
            ("awq", 4, None | Some("gemm")) => Self::Awq { group },
            ("gptq" | "awq", ..) => {
                bail!(
                    "this {method}, of {bits} bits in the layout {}, cannot be decoded",
                    layout.as_deref().unwrap_or(&method)
                )
            }
            _ => bail!(
                "it is quantized with {method}, and only compressed-tensors, fp8, mxfp4, gptq and awq can be decoded"
            ),
        })
    }

    /// Replaces the tensors of each quantized layer by one of codes.
    pub fn join(&self, engine: &Engine, entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let is_qweight = |last: &str, _| last == "qweight";
        match *self {
            Self::CompressedTensors(ref quantization) => quantization.join(engine, entries),
            Self::Fp8(blocks) => layers::join(
                entries,
                |last, dtype| !last.contains("scale") && dtype.small().is_some(),
                |layer| fp8(layer, blocks),
            ),
            Self::Mxfp4 => layers::join(entries, |last, _| last.ends_with("_blocks"), mxfp4),
            Self::Gptq { bits, group, first_version } => {
                layers::join(entries, is_qweight, |layer| gptq(engine, layer, bits, group, first_version))
            }
            Self::Awq { group } => layers::join(entries, is_qweight, |layer| awq(layer, group)),
        }
    }
}

fn fp8(layer: &mut Layer, blocks: Option<Grouping>) -> Result<Tensor> {
    layer.joined_as = layer.last;
    // Despite its name, the inverse is what multiplies.
    let inverse = layer.take(&format!("{}_scale_inv", layer.last))?;
    let scale = inverse.map_or_else(|| layer.need(&format!("{}_scale", layer.last)), Ok)?;
    let grouping = blocks.unwrap_or(Grouping::along((scale.header.count() > 1).then_some(0), None));
    let (codes, code) = (layer.codes, CodeType::filling(layer.codes.header.dtype).context("these are no codes")?);
    let scale = scale.reshaped(grouping.resolve(codes.header.shape())?.parameter(&codes.header, DType::F32).shape())?;
    Parameters::stored(Scheme { code, narrow: false, grouping }, scale).attach_to(codes)
}

/// The experts' matrices are stored transposed.
fn mxfp4(layer: &mut Layer) -> Result<Tensor> {
    layer.joined_as = &layer.last[..layer.last.len() - "_blocks".len()];
    let (scales, stored) = (layer.need(&format!("{}_scales", layer.joined_as))?, &layer.codes.header);
    let (&[experts, rows, blocks, 16], DType::U8, true) = (stored.shape(), stored.dtype, stored.count() > 0) else {
        bail!("{} is {stored}, and not blocks of 16 bytes for each expert", layer.last);
    };
    ensure!(scales.header.shape() == [experts, rows, blocks], "{}, which does not fit {stored}", scales.with_shape());
    let unpacked = Header::new(CodeType::MXFP4.storage(), vec![experts * rows, 32 * blocks], Order::C)?;
    let codes = Packing { bits: 4 }.unpacked(&layer.codes.reshaped(&[experts * rows, 16 * blocks])?, unpacked);
    let scheme =
        Scheme { code: CodeType::MXFP4, narrow: false, grouping: Grouping::along(Some(1), CodeType::MXFP4.block()) };
    let codes = codes.reshaped(&[experts, rows, 32 * blocks])?.permuted(&[0, 2, 1])?;
    Parameters::stored(scheme, scales.permuted(&[0, 2, 1])?).attach_to(&codes)
}

/// The unsigned codes in each row of `words`, once `change` has been made to every word.
fn unpacked(words: &Array, bits: u32, change: impl Fn(u32) -> u32 + Copy + Send + Sync + 'static) -> Result<Array> {
    let (&[rows, len], DType::I32, true) = (words.header.shape(), words.header.dtype, words.header.count() > 0) else {
        bail!("{} is {}, and not a packed matrix", words.label, words.header);
    };
    let changed = words.in_order(Order::C).with_each(change);
    Ok(Packing { bits }.unpacked(&changed, Header::new(DType::U8, vec![rows, len * (32 / bits as usize)], Order::C)?))
}

/// The parameters of a layer with `columns` columns. They are stored with a row for each group.
fn grouped(
    layer: &mut Layer,
    bits: u32,
    group: Option<NonZeroUsize>,
    columns: usize,
    zeros: Array,
) -> Result<Parameters> {
    let grouping = Grouping::along(Some(1), group.or(NonZeroUsize::new(columns)));
    let scheme = Scheme { code: CodeType::new(bits, false)?, narrow: false, grouping };
    Ok(Parameters {
        zero_point: Some(zeros.transposed()),
        ..Parameters::stored(scheme, layer.need("scales")?.transposed())
    })
}

fn gptq(
    engine: &Engine,
    layer: &mut Layer,
    bits: u32,
    group: Option<NonZeroUsize>,
    first_version: bool,
) -> Result<Tensor> {
    // Adding to the whole word also undoes the borrow of a zero point that was 0.
    let ones = if first_version { u32::MAX / ((1 << bits) - 1) } else { 0 };
    let codes = unpacked(&layer.codes.transposed(), bits, |word| word)?;
    let (columns, zeros) =
        (codes.header.shape()[1], unpacked(&layer.need("qzeros")?, bits, move |word| word.wrapping_add(ones))?);
    let (parameters, size) = (grouped(layer, bits, group, columns, zeros)?, group.map_or(columns, NonZeroUsize::get));
    let Some(groups) = layer.take("g_idx")? else { return parameters.attach_to(&codes) };
    ensure!(groups.header.shape() == [columns], "{}, but there are {columns} columns", groups.with_shape());
    let named: Vec<f64> = groups.open(engine)?.to_vec(engine, columns)?;
    let in_order = named.iter().enumerate().all(|(column, &group)| group == (column / size) as f64);
    if in_order { parameters.attach_to(&codes) } else { layers::reordered(parameters, &codes, &groups) }
}

fn awq(layer: &mut Layer, group: Option<NonZeroUsize>) -> Result<Tensor> {
    // A word has its even columns in its low half, and the odd ones above.
    let in_order =
        |word: u32| (0..8).fold(0, |all, place| all | (word >> (4 * place) & 15) << (4 * (place % 4 * 2 + place / 4)));
    let (codes, zeros) =
        (unpacked(layer.codes, 4, in_order)?.transposed(), unpacked(&layer.need("qzeros")?, 4, in_order)?);
    grouped(layer, 4, group, codes.header.shape()[1], zeros)?.attach_to(&codes)
}
