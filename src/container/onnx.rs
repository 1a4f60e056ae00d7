//! ONNX models, read only: their constants, with the parameters that the nodes which take them give.

use super::entry::stored_array;
use super::onnx_proto::{Constant, Model, Operation};
use super::{Contents, Entry, Format, Reader};
use crate::encoding::Parameters;
use crate::engine::{Engine, Region};
use crate::tensor::{CodeType, DType, Header, Order, SmallFloat};
use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Bytes;
use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::Path;

pub(super) static FORMAT: Format = Format {
    name: "onnx",
    extensions: &["onnx"],
    keeps_order: false,
    holds_blocks: false,
    takes_small: |_| false,
    // It has no magic number, but starts with its small version and then another field of a model.
    reader: Some(Reader::Container {
        recognizes: |start| matches!(start, [0x08, 1..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..]),
        read,
    }),
    writer: None,
};

/// Each of ONNX's types with ours, and whether two values share a byte.
fn type_of(kind: i32) -> Option<(DType, bool)> {
    use {DType::*, SmallFloat::*};
    let whole = [
        (1, F32),
        (2, U8),
        (3, I8),
        (4, U16),
        (5, I16),
        (6, I32),
        (7, I64),
        (9, Bool),
        (10, F16),
        (11, F64),
        (12, U32),
        (13, U64),
        (16, BF16),
    ];
    let small = [
        (17, Small(E4M3)),
        (18, Small(E4M3Fnuz)),
        (19, Small(E5M2)),
        (20, Small(E5M2Fnuz)),
        (21, U8),
        (22, I8),
        (23, Small(E2M1)),
        (24, Small(E8M0)),
    ];
    whole.into_iter().chain(small).find(|known| known.0 == kind).map(|(_, dtype)| (dtype, (21..=23).contains(&kind)))
}

fn code_of(kind: i32) -> Option<CodeType> {
    match type_of(kind)? {
        (dtype, true) if dtype.is_integer() => CodeType::new(4, dtype == DType::I8).ok(),
        (dtype, _) => CodeType::filling(dtype),
    }
}

/// Finds the bytes of constants.
struct Store<'a> {
    engine: &'a Engine,
    file: &'a Region,
    /// Where the file's bytes are in memory.
    address: usize,
    /// The file's name.
    label: &'a str,
    others: HashMap<String, Region>,
}

impl Store<'_> {
    /// A downloaded model must not be able to name a private file. In a hub's cache, its own files are links too.
    fn open_other(&self, name: &str) -> Result<Region> {
        let model = std::path::absolute(self.label)
            .ok()
            .filter(|model| model.is_file())
            .context("the model must be a named file for that")?;
        let real = model.with_file_name(name).canonicalize()?;
        let homes = [model.with_file_name(".").canonicalize()?, model.canonicalize()?.with_file_name("")];
        ensure!(
            Path::new(name).is_relative() && homes.iter().any(|home| real.starts_with(home)),
            "it is outside the model's folder"
        );
        Region::of_file(self.engine.files_read.open_part(&real)?, name)
    }

    fn external(&mut self, constant: &Constant) -> Result<Region> {
        let setting =
            |key: &str| constant.external.iter().find(|setting| setting.key == key).map(|setting| &*setting.value);
        let name = setting("location").context("its external data has no location")?;
        if !self.others.contains_key(name) {
            let other = self.open_other(name).with_context(|| format!("cannot read its external data, {name}"))?;
            self.others.insert(name.into(), other);
        }
        let (other, start): (&Region, usize) = (&self.others[name], setting("offset").unwrap_or("0").parse()?);
        let end = setting("length").map(str::parse).transpose()?.map_or(other.len(), |len| start.saturating_add(len));
        ensure!(start <= end && end <= other.len(), "its data lies outside {name}, which may be truncated");
        Ok(other.slice(start..end))
    }

    fn bytes(&mut self, constant: &Constant, size: usize) -> Result<Region> {
        if constant.location == 1 {
            return self.external(constant);
        }
        if !constant.raw.is_empty() {
            let start = constant.raw.as_ptr().addr() - self.address;
            return Ok(self.file.slice(start..start + constant.raw.len()));
        }
        let Constant { floats, int32s, int64s, doubles, uint64s, .. } = constant;
        let narrow = floats.iter().map(|x| x.to_bits().into()).chain(int32s.iter().map(|&x| x as u64));
        let wide =
            int64s.iter().map(|&x| x as u64).chain(doubles.iter().map(|x| x.to_bits())).chain(uint64s.iter().copied());
        Ok(Vec::from_iter(narrow.chain(wide).flat_map(|bits: u64| bits.to_le_bytes().into_iter().take(size))).into())
    }

    fn entry(&mut self, name: &str, constant: &Constant) -> Result<Entry> {
        let Some((dtype, halved)) = type_of(constant.kind) else {
            return Ok(Entry {
                name: name.into(),
                tensor: Err(format!("ONNX's type {} is not supported", constant.kind)),
                original: None,
            });
        };
        let header =
            Header::new(dtype, constant.shape.iter().map(|&len| len.try_into()).collect::<Result<_, _>>()?, Order::C)?;
        let (stored, label) = (self.bytes(constant, dtype.size())?, format!("{}: {name}", self.label).into());
        Ok(Entry::new(name.into(), stored_array(header, label, stored, halved)?))
    }
}

/// A tensor that a node treats as codes, and where the node has its scale, which its zero point follows.
struct Use<'a> {
    tensor: &'a str,
    scale: usize,
    axis: i64,
}

fn attribute(node: &Operation, name: &str) -> Option<i64> {
    node.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.integer)
}

fn uses(node: &Operation) -> Vec<Use<'_>> {
    let (input, output) =
        (|at: usize| node.inputs.get(at).map_or("", |name| name), node.outputs.first().map_or("", |name| name));
    let axis = attribute(node, "axis").unwrap_or(1);
    let found = match &*node.kind {
        // Only a zero point tells which codes the values that come out stand for.
        "DequantizeLinear" if input(2).is_empty() => vec![(input(0), 1, axis)],
        "QuantizeLinear" | "DequantizeLinear" => vec![(input(0), 1, axis), (output, 1, axis)],
        "QLinearConv" => vec![(input(0), 1, 1), (input(3), 4, 0), (output, 6, 1)],
        "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => vec![(input(0), 1, -2), (input(3), 4, -1), (output, 6, -1)],
        kind if kind.starts_with("QLinear") && node.inputs.len() == 5 && kind != "QLinearConcat" => {
            vec![(input(0), 1, 1), (output, 3, 1)]
        }
        _ => Vec::new(),
    };
    found.into_iter().map(|(tensor, scale, axis)| Use { tensor, scale, axis }).collect()
}

fn read(engine: &Engine, file: &Region, label: &str) -> Result<Contents> {
    let bytes = Bytes::from_owner(file.whole()?);
    let mut store = Store { engine, file, address: bytes.as_ptr().addr(), label, others: HashMap::new() };
    let graph = Model::decode(bytes.clone())
        .ok()
        .and_then(|model| model.graph)
        .context("this ONNX model is damaged or truncated")?;
    file.release(engine, 0..file.len())?;
    let inline = graph.nodes.iter().filter(|node| node.kind == "Constant");
    let inline = inline
        .filter_map(|node| Some((node.outputs.first()?, node.attributes.iter().find_map(|it| it.tensor.as_ref())?)));
    let constants = Vec::from_iter(graph.initializers.iter().map(|constant| (&constant.name, constant)).chain(inline));
    let entries =
        constants.iter().map(|(name, constant)| store.entry(name, constant).with_context(|| name.to_string()));
    let mut contents = Contents { entries: entries.collect::<Result<_>>()?, ..Contents::default() };
    let places: HashMap<&str, usize> = constants.iter().map(|(name, _)| &***name).zip(0..).collect();
    let (mut settled, mut joined) = (HashSet::new(), HashSet::new());
    for (node, Use { tensor, scale, axis }) in
        graph.nodes.iter().flat_map(|node| uses(node).into_iter().map(move |it| (node, it)))
    {
        let [own, scale, zeros] =
            [Some(tensor), node.inputs.get(scale).map(|it| &**it), node.inputs.get(scale + 1).map(|it| &**it)];
        let [own, found_scale, found_zeros] = [own, scale, zeros].map(|name| places.get(name?).copied());
        // A parameter that the model computes is not known here.
        let Some(found_scale) = found_scale.filter(|_| found_zeros.is_some() || zeros.is_none_or(str::is_empty)) else {
            continue;
        };
        let kind = own
            .or(found_zeros)
            .map_or(attribute(node, "output_dtype").unwrap_or(2) as i32, |place| constants[place].1.kind);
        let Some(code) = code_of(kind).filter(|_| settled.insert(tensor)) else { continue };
        let array = |place: usize| contents.entries[place].supported().map(|it| it.elements().clone());
        let block = attribute(node, "block_size").and_then(|size| NonZeroUsize::new(size.try_into().ok()?));
        let parameters =
            Parameters::of_model(code, array(found_scale)?, found_zeros.map(array).transpose()?, axis, block);
        let parameters = parameters.with_context(|| format!("the parameters of {tensor}"))?;
        joined.extend([Some(found_scale), found_zeros].into_iter().flatten().filter(|_| own.is_some()));
        match own {
            Some(own) => {
                contents.entries[own].tensor =
                    Ok(parameters.attach_to(&array(own)?).with_context(|| format!("the parameters of {tensor}"))?)
            }
            None => contents.activations.push((tensor.into(), parameters)),
        }
    }
    let mut places = 0..;
    contents.entries.retain(|_| !places.next().is_some_and(|place| joined.contains(&place)));
    Ok(contents)
}
