//! Recognizing other quantizers' codes and scales by their names, in a file that comes without their config.
//!
//! They cannot be decoded, but they must not pass for weights either: quantizing a scale ruins its layer.

use super::tensor::{Auxiliary, Entry};
use std::collections::HashMap;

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
    let is_bare = |entry: &Entry| !entry.is_float() && !entry.tensor.as_ref().is_ok_and(|it| it.params.is_some());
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
        [scale, at].into_iter().for_each(|at| entries[at].mark(Auxiliary::Undecoded(reason.as_str().into())));
    }
}
