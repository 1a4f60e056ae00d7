//! Our own convention in a container: `NAME.codes`, `NAME.scale` and `NAME.zero_point`, and a note with the scheme.

use super::Step;
use crate::container::{Contents, Entry, Format, Reader, ensure_unique};
use crate::encoding::{Parameters, Planned, Role};
use crate::engine::{Engine, Region};
use crate::tensor::{Grouping, Scheme};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

/// The latest version of both the note and the parameters archive.
const VERSION: i64 = 2;
/// What a lone tensor is called where it needs a name.
pub const LONE_NAME: &str = "arr_0";

/// The earliest version that can describe `scheme`, which is the one to write, so that older readers still can.
pub fn version_for(scheme: &Scheme) -> i64 {
    if scheme.code.float.is_some() || scheme.grouping.block_rows.is_some() { 2 } else { 1 }
}

/// Stores a tensor in the first file of a plan, with its parameters if `with_parameters`.
pub fn store(name: &str, lone: bool, planned: Planned, with_parameters: bool) -> Step {
    let (mut step, prefix) = (Step::new(name, planned), if lone { "" } else { name });
    let Some(scheme) = step.planned.encoding.scheme() else {
        step.store(0, Role::Elements, &[prefix, &name[prefix.len()..]]);
        return step;
    };
    let store = |step: &mut Step, role: Role, note: Option<Arc<str>>| {
        let part = step.store(0, role, &[prefix, if lone { "" } else { "." }, role.name()]);
        part.note = note;
    };
    store(&mut step, Role::Elements, with_parameters.then(|| shared_note(scheme)));
    for role in step.planned.parameters().into_iter().filter(|_| with_parameters) {
        store(&mut step, role, None);
    }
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
        (1..=VERSION).contains(&version),
        "format version {version} is unknown to this quantool, which reads 1 and {VERSION}; upgrade it"
    );
    Ok(())
}

#[derive(Deserialize, Serialize)]
struct Note {
    dtype: String,
    narrow: bool,
    axis: Option<i64>,
    block: Option<NonZeroUsize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block_rows: Option<NonZeroUsize>,
    version: i64,
}

/// The thousands of tensors in one file mostly have one scheme, so the last note is used again.
fn shared_note(scheme: Scheme) -> Arc<str> {
    thread_local!(static LAST: RefCell<Option<(Scheme, Arc<str>)>> = const { RefCell::new(None) });
    let spell = || {
        let Scheme { code, narrow, grouping: Grouping { axis, block, block_rows } } = scheme;
        let note = Note { dtype: code.to_string(), narrow, axis, block, block_rows, version: version_for(&scheme) };
        (scheme, serde_json::to_string(&note).unwrap_or_default().into())
    };
    LAST.with_borrow_mut(|last| {
        last.take_if(|(own, _)| *own != scheme);
        last.get_or_insert_with(spell).1.clone()
    })
}

fn parse_note(text: &str) -> Result<Scheme> {
    let value: serde_json::Value = serde_json::from_str(text)?;
    check_version(value["version"].as_i64().context("the version is missing")?)?;
    let Note { dtype, narrow, axis, block, block_rows, .. } = serde_json::from_value(value)?;
    Ok(Scheme { code: dtype.parse()?, narrow, grouping: Grouping { axis, block, block_rows } })
}

/// Makes one entry of the tensors behind each note, which comes with the name of its codes.
fn join(entries: Vec<Entry>, notes: &[(String, String)]) -> Result<Vec<Entry>> {
    if notes.is_empty() {
        return Ok(entries);
    }
    let mut places: HashMap<&str, usize> = entries.iter().map(|entry| &*entry.name).zip(0..).collect();
    let (mut schemes, mut joined) = (HashMap::new(), Vec::new());
    for (name, note) in notes {
        let mut join = || {
            let prefix = name.strip_suffix(Role::Elements.name()).context("their note is not on codes")?;
            let scheme = schemes.get(note).copied().map_or_else(|| parse_note(note), Ok)?;
            schemes.insert(note, scheme);
            let mut own = Vec::with_capacity(3);
            let mut find = |role: Role| {
                let place = places.remove(&*[prefix, role.name()].concat()).inspect(|&place| own.push(place));
                place.map(|place| entries[place].supported().map(|tensor| tensor.elements().clone())).transpose()
            };
            let whole = if scheme.code.scale.is_some() { Parameters::find_whole(&mut find)? } else { None };
            let mut need = |role: Role| find(role)?.with_context(|| format!("{prefix}{} is missing", role.name()));
            let (scale, zero_point) = (need(Role::Scale)?, scheme.code.float.is_none().then(|| need(Role::ZeroPoint)));
            let parameters =
                Parameters { zero_point: zero_point.transpose()?, whole, ..Parameters::stored(scheme, scale) };
            let tensor = parameters.attach_to(&need(Role::Elements)?)?;
            anyhow::Ok((own, Entry::new(prefix.strip_suffix('.').unwrap_or(LONE_NAME).into(), tensor)))
        };
        joined.push(join().with_context(|| format!("the parameters of {name}"))?);
    }
    let mut entries: Vec<Option<Entry>> = entries.into_iter().map(Some).collect();
    for (own, entry) in joined {
        own.iter().for_each(|&place| entries[place] = None);
        // The codes were the last to be found.
        entries[own[own.len() - 1]] = Some(entry);
    }
    let entries: Vec<Entry> = entries.into_iter().flatten().collect();
    ensure_unique(&entries)?;
    Ok(entries)
}
