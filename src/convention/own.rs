//! Our own convention in a container: `NAME.codes`, `NAME.scale` and `NAME.zero_point`, and a note with the scheme.

use super::Step;
use crate::container::{Contents, Entry, Format, Reader, ensure_unique};
use crate::encoding::{Parameters, Planned, Role};
use crate::engine::{Engine, Region};
use crate::tensor::{Grouping, Scheme};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::num::NonZeroUsize;

/// The version of both the note and the parameters archive.
pub const VERSION: i64 = 1;
/// What a lone tensor is called where it needs a name.
pub const LONE_NAME: &str = "arr_0";
pub const PARAMETERS: [Role; 2] = [Role::Scale, Role::ZeroPoint];

/// Stores a tensor in the first file of a plan, with its parameters if `with_parameters`.
pub fn store(name: &str, lone: bool, planned: Planned, with_parameters: bool) -> Step {
    let (mut step, prefix) = (Step::new(name, planned), if lone { "" } else { name });
    let Some(scheme) = step.planned.encoding.scheme() else {
        step.store(0, Role::Elements, prefix, &name[prefix.len()..]);
        return step;
    };
    let suffix = |role: Role| [if lone { "" } else { "." }, role.name()].concat();
    step.store(0, Role::Elements, prefix, &suffix(Role::Elements)).note = with_parameters.then(|| note(&scheme));
    PARAMETERS.into_iter().filter(|_| with_parameters).for_each(|role| _ = step.store(0, role, prefix, &suffix(role)));
    step
}

/// Reads a file of `format`, and joins codes to their parameters.
pub fn read(engine: &Engine, format: &Format, region: &Region, label: &str) -> Result<Contents> {
    let contents = match format.reader {
        Some(Reader::Arrays { read, .. }) => return read(engine, region, label, 0),
        Some(Reader::Container { read, .. }) => read(engine, region, label)?,
        _ => bail!("{format} does not describe itself"),
    };
    ensure_unique(&contents.entries)?;
    Ok(Contents { entries: join(contents.entries, &contents.notes)?, ..contents })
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

fn note(scheme: &Scheme) -> String {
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
fn join(entries: Vec<Entry>, notes: &[(String, String)]) -> Result<Vec<Entry>> {
    if notes.is_empty() {
        return Ok(entries);
    }
    let mut places: HashMap<&str, usize> = entries.iter().map(|entry| &*entry.name).zip(0..).collect();
    let (mut schemes, mut joined) = (HashMap::new(), Vec::new());
    for (name, note) in notes {
        let mut join = || {
            let prefix = name.strip_suffix(Role::Elements.name()).context("their note is not on codes")?;
            let [codes, scale, zero_point] =
                [Role::Elements, Role::Scale, Role::ZeroPoint].map(Role::name).map(|part| {
                    places.remove(&*[prefix, part].concat()).with_context(|| format!("{prefix}{part} is missing"))
                });
            let own = [codes?, scale?, zero_point?];
            let [codes, scale, zero_point] =
                own.map(|place| entries[place].supported().map(|tensor| tensor.elements().clone()));
            let scheme = schemes.get(note).copied().map_or_else(|| parse_note(note), Ok)?;
            schemes.insert(note, scheme);
            let (codes, scale, zero_point) = (codes?, scale?, Some(zero_point?));
            let tensor = Parameters { scale, zero_point, scheme: Some(scheme), stored: true }.attach_to(&codes)?;
            anyhow::Ok((own, Entry::new(prefix.strip_suffix('.').unwrap_or(LONE_NAME).into(), tensor)))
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
