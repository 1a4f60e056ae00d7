//! Recognizing other quantizers' codes and scales by their names, in a file that comes without their config.
//!
//! They cannot be decoded, but they must not pass for weights either: quantizing a scale ruins its layer.

use crate::container::Entry;
use crate::encoding::{Auxiliary, Tensor};
use std::collections::{HashMap, HashSet};

/// How the name of a scale ends, and how that of its codes ends instead.
const PAIRS: [(&str, &[&str]); 8] = [
    ("_scale", &["", "_packed"]),
    ("_scale_inv", &[""]),
    ("_scales", &["_blocks"]),
    (".absmax", &[""]),
    (".scales", &[".qweight", ".weight"]),
    (".biases", &[".weight"]),
    (".scale_weight", &[".weight"]),
    (".SCB", &[".weight"]),
];

/// Marks each scale that stands beside codes, and those codes.
pub fn mark(label: &str, entries: &mut [Entry]) {
    let is_bare = |entry: &Entry| !entry.is_wide_float() && !entry.is(Tensor::is_quantized);
    let codes: HashMap<String, usize> = entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| is_bare(entry))
        .map(|(at, entry)| (entry.name.clone(), at))
        .collect();
    for scale in 0..if codes.is_empty() { 0 } else { entries.len() } {
        let name = &entries[scale].name;
        let found = PAIRS.iter().find_map(|(ending, partners)| {
            let stem = name.strip_suffix(ending)?;
            partners.iter().find_map(|partner| codes.get(&[stem, partner].concat()))
        });
        let Some(&at) = found else { continue };
        let reason = format!("{label}: {} is quantized with {name}, in a way that cannot be decoded", entries[at].name);
        [scale, at].into_iter().for_each(|at| entries[at].mark(Some(Auxiliary::Undecoded(reason.as_str().into()))));
    }
}

/// For a model whose config says that it is quantized. Marks the layers that hold anything but floats, or every
/// tensor if none does.
pub fn mark_layers(entries: &mut [Entry], reason: &str) {
    let layer = |entry: &Entry| entry.name.rsplit_once('.').unwrap_or_default().0.to_owned();
    let coded: HashSet<String> = entries.iter().filter(|entry| !entry.is_wide_float()).map(layer).collect();
    for entry in entries.iter_mut().filter(|entry| coded.is_empty() || coded.contains(&layer(entry))) {
        entry.mark(Some(Auxiliary::Undecoded(reason.into())));
    }
}
