//! What all quantizers of model folders share: a layer's tensors have one stem, and one of them holds its codes.

use crate::container::Entry;
use crate::encoding::{Auxiliary, Parameters, Tensor};
use crate::engine::{Array, Data};
use crate::kernel::{pieces, with_word};
use crate::tensor::{DType, Grouping, Header, Order, Scheme};
use anyhow::{Context, Result, bail, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;

/// The tensors of a module that holds codes.
pub struct Layer<'a> {
    pub module: &'a str,
    /// How the name of the codes ends.
    pub last: &'a str,
    pub codes: &'a Array,
    /// What the joined tensor is called within the module.
    pub joined_as: &'a str,
    by_name: &'a HashMap<&'a str, &'a Entry>,
    taken: Vec<&'a Entry>,
}

impl Layer<'_> {
    pub fn take(&mut self, last: &str) -> Result<Option<Array>> {
        let entry = self.by_name.get(&*format!("{}.{last}", self.module)).copied();
        self.taken.extend(entry);
        entry.map(|entry| entry.supported().map(|tensor| tensor.elements().clone())).transpose()
    }

    pub fn need(&mut self, last: &str) -> Result<Array> {
        self.take(last)?.with_context(|| format!("{last} is missing"))
    }
}

/// Whether a tensor whose name ends so serves a runtime alone: for activations, for the attention's queries and cache,
/// or for weights that were calibrated but are still floats.
fn is_for_the_runtime(last: &str) -> bool {
    last.split_once('_').is_some_and(|(of, what)| {
        ["input", "output", "q", "k", "v", "kv", "weight"].contains(&of)
            && ["scale", "zero_point", "global_scale", "shape"].contains(&what)
    })
}

/// Replaces the codes that `is_codes` picks, and what `read` takes beside them, by the tensor that it gives.
pub fn join(
    entries: Vec<Entry>,
    is_codes: impl Fn(&str, DType) -> bool,
    read: impl Fn(&mut Layer) -> Result<Tensor>,
) -> Result<Vec<Entry>> {
    let by_name: HashMap<&str, &Entry> = entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let (mut joined, mut taken, mut quantized) = (HashMap::new(), HashSet::new(), HashSet::new());
    for entry in &entries {
        let (module, last) = entry.name.rsplit_once('.').unwrap_or_default();
        let Some(codes) = entry.tensor.as_ref().ok().filter(|tensor| is_codes(last, tensor.header.dtype)) else {
            continue;
        };
        let mut layer =
            Layer { module, last, codes: codes.elements(), joined_as: "weight", by_name: &by_name, taken: Vec::new() };
        let mut tensor = read(&mut layer).with_context(|| module.to_owned())?;
        tensor.packed_size = Some(layer.taken.iter().chain([&entry]).map(|entry| entry.size()).sum());
        taken.extend(layer.taken.iter().map(|entry| &*entry.name));
        quantized.insert(module);
        joined.insert(&*entry.name, Entry::new(format!("{module}.{}", layer.joined_as), tensor));
    }
    let kept = entries.iter().filter(|entry| !taken.contains(&*entry.name)).map(|entry| {
        if let Some(entry) = joined.remove(&*entry.name) {
            return Ok(entry);
        }
        let (mut entry, (module, last)) = (entry.clone(), entry.name.rsplit_once('.').unwrap_or_default());
        ensure!(!quantized.contains(module) || !last.starts_with("weight"), "{} cannot be decoded", entry.name);
        entry.mark(is_for_the_runtime(last).then_some(Auxiliary::Activations));
        Ok(entry)
    });
    kept.collect()
}

/// Blocks in two dimensions, as a config gives them.
pub fn patches(sizes: &Value) -> Result<Grouping> {
    let Ok([rows, columns]) = serde_json::from_value::<[NonZeroUsize; 2]>(sizes.clone()) else {
        bail!("the blocks {sizes} are not two sizes");
    };
    Ok(Grouping { axis: None, block: Some(columns), block_rows: Some(rows) })
}

/// A parameter with a value for each element of a matrix: that of the group which `groups` names for its column.
fn per_element(parameter: &Array, groups: &Array) -> Result<Array> {
    let (&[rows, count], columns, groups) = (parameter.header.shape(), groups.header.count(), groups.clone()) else {
        bail!("reordered columns need a scale for each group");
    };
    let header = Header::new(parameter.header.dtype, vec![rows, columns], Order::C)?;
    Ok(parameter.in_order(Order::C).then(header.clone(), move |engine, parameter| {
        let homes = Vec::from_iter(groups.open(engine)?.to_vec::<f64>(engine, columns)?.into_iter().map(|group| group as isize as usize));
        ensure!(homes.iter().all(|&group| group < count), "{}: it names a group that does not exist", groups.label);
        Ok(Data::computed(header.clone(), &[&parameter.clone()], move |engine, range, out| {
            let first = range.start / columns;
            parameter.visit(engine, first * count..range.end.div_ceil(columns) * count, |bytes| {
                with_word!(parameter.header.dtype.size(), Word => {
                    for (row, values) in pieces(first * columns..range.end, columns).zip(cast_slice::<u8, Word>(bytes).chunks(count)) {
                        let start = row.start.max(range.start);
                        let out = &mut cast_slice_mut::<u8, Word>(out)[start - range.start..row.end - range.start];
                        out.iter_mut().zip(&homes[start - row.start..]).for_each(|(out, &group)| *out = values[group]);
                    }
                });
                Ok(())
            })
        }))
    }))
}

/// Codes whose columns belong to the groups that `groups` names, in any order. Each becomes a group of its own.
pub fn reordered(parameters: Parameters, codes: &Array, groups: &Array) -> Result<Tensor> {
    let scheme =
        parameters.scheme.map(|scheme| Scheme { grouping: Grouping::along(Some(1), NonZeroUsize::new(1)), ..scheme });
    let scale = per_element(&parameters.scale, groups)?;
    let zero_point = parameters.zero_point.as_ref().map(|zeros| per_element(zeros, groups)).transpose()?;
    Parameters { scheme, scale, zero_point, ..parameters }.attach_to(codes)
}
