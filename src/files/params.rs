//! The parameters that come with codes, and how a container holds them: as two more tensors and a note.

use super::{Entry, Tensor, ensure_unique};
use crate::tensor::{Grouping, Scheme, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

/// The version of both the archive and the note.
pub const VERSION: i64 = 1;
/// Starts the metadata key, or the zip comment, that holds the scheme of a container's codes.
pub const NOTE: &str = "quantool:";
/// What the three tensors of a quantized one are called.
pub const PARTS: [&str; 3] = ["codes", "scale", "zero_point"];
/// What a lone tensor is called where it needs a name.
pub const LONE: &str = "arr_0";

#[derive(Clone)]
pub struct Params {
    pub scheme: Scheme,
    pub scale: Tensor,
    /// `None` is 0 throughout.
    pub zero_point: Option<Tensor>,
}

impl Params {
    /// The zero point of each group, written out if none is stored.
    pub fn zero_points(&self) -> Tensor {
        let header = self.scale.header.with_dtype(self.scheme.code.storage());
        let zeros = || Tensor::in_memory(header.clone(), &self.scale.label, vec![0; header.bytes()]);
        self.zero_point.clone().unwrap_or_else(zeros)
    }

    pub fn attach_to(self, codes: &mut Tensor) -> Result<()> {
        let (code, dtype) = (self.scheme.code, codes.header.dtype);
        ensure!(code.storage() == dtype, "they are for {code} codes, but these are {dtype}");
        ensure!(self.scale.header.dtype.is_float(), "the scale is {}, not a float", self.scale.header.dtype);
        let expected = self.scheme.grouping.resolve(codes.header.shape())?.parameter(&codes.header, dtype);
        for found in [Some(&self.scale), self.zero_point.as_ref()].into_iter().flatten().map(|tensor| &tensor.header) {
            if found.shape() != expected.shape() {
                let (found, expected) = (bracketed(found.shape()), bracketed(expected.shape()));
                bail!("they have the shape {found}, but codes of {} need {expected}", codes.header);
            }
        }
        codes.params = Some(Arc::new(self));
        Ok(())
    }
}

pub fn check_version(version: i64) -> Result<()> {
    ensure!(
        version == VERSION,
        "format version {version} is unknown to this quantool, which reads {VERSION}; upgrade it"
    );
    Ok(())
}

#[derive(Deserialize, Serialize)]
struct Note {
    dtype: String,
    narrow: bool,
    axis: Option<i64>,
    block: Option<NonZeroUsize>,
    version: i64,
}

pub fn note(scheme: &Scheme) -> String {
    let Scheme { code, narrow, grouping: Grouping { axis, block } } = *scheme;
    serde_json::to_string(&Note { dtype: code.to_string(), narrow, axis, block, version: VERSION }).unwrap_or_default()
}

fn parse_note(text: &str) -> Result<Scheme> {
    let value: serde_json::Value = serde_json::from_str(text)?;
    check_version(value["version"].as_i64().context("the version is missing")?)?;
    let Note { dtype, narrow, axis, block, .. } = serde_json::from_value(value)?;
    Ok(Scheme { code: dtype.parse()?, narrow, grouping: Grouping { axis, block } })
}

/// Makes one entry of the three tensors behind each note, which comes with the name of its codes.
pub fn join(entries: Vec<Entry>, notes: &[(String, String)]) -> Result<Vec<Entry>> {
    if notes.is_empty() {
        return Ok(entries);
    }
    let mut places: HashMap<&str, usize> = entries.iter().map(|entry| &*entry.name).zip(0..).collect();
    let (mut schemes, mut joined) = (HashMap::new(), Vec::new());
    for (name, note) in notes {
        let mut join = || {
            let prefix = name.strip_suffix(PARTS[0]).context("their note is not on codes")?;
            let [codes, scale, zero_point] = PARTS.map(|part| {
                places.remove(&*[prefix, part].concat()).with_context(|| format!("{prefix}{part} is missing"))
            });
            let own = [codes?, scale?, zero_point?];
            let [codes, scale, zero_point] = own.map(|place| entries[place].supported().cloned());
            let scheme = schemes.get(note).copied().map_or_else(|| parse_note(note), Ok)?;
            schemes.insert(note, scheme);
            let mut codes = codes?;
            Params { scheme, scale: scale?, zero_point: Some(zero_point?) }.attach_to(&mut codes)?;
            anyhow::Ok((own, Entry::new(prefix.strip_suffix('.').unwrap_or(LONE).into(), codes)))
        };
        joined.push(join().with_context(|| format!("the parameters of {name}"))?);
    }
    let mut entries: Vec<Option<Entry>> = entries.into_iter().map(Some).collect();
    for ([codes, scale, zero_point], entry) in joined {
        (entries[codes], entries[scale], entries[zero_point]) = (Some(entry), None, None);
    }
    let entries: Vec<Entry> = entries.into_iter().flatten().collect();
    ensure_unique(&entries)?;
    Ok(entries)
}
