//! What `info` says of a model or a file as a whole.

use super::terminal::{self, count};
use crate::container::{Entry, Metadata, Value};
use crate::tensor::DType;
use anyhow::Result;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::io::Write;

/// A longer list is cut short.
const ITEMS: usize = 8;
/// How many characters of a value a table shows, as far as the terminal has room.
const WIDTHS: [usize; 2] = [16, 80];

fn value_to_json(value: &Value) -> Json {
    match value {
        Value::Text(_) => json!(value.to_text()),
        Value::Number(DType::Bool, bytes) => json!(bytes[0] != 0),
        Value::Number(..) => value.to_text().and_then(|text| text.parse().ok()).unwrap_or_default(),
        Value::List(list) => {
            let first = Json::from_iter(list.items().take(ITEMS).map(|item| value_to_json(&item)));
            if list.count() > ITEMS { json!({"count": list.count(), "first": first}) } else { first }
        }
    }
}

#[derive(Clone, Copy, Default)]
struct SizeTotals {
    tensors: usize,
    values: usize,
    bytes: usize,
}

impl SizeTotals {
    fn add(&mut self, entry: &Entry) {
        self.tensors += 1;
        self.values = self.values.saturating_add(entry.kind().map_or(0, |(_, shape)| shape.iter().product()));
        self.bytes += entry.size();
    }

    fn bits_per_weight(self) -> f64 {
        8.0 * self.bytes as f64 / self.values as f64
    }
}

/// That of its codes, if it has any.
pub fn type_name(entry: &Entry) -> String {
    let scheme = entry.tensor.as_ref().ok().and_then(|tensor| tensor.encoding.scheme());
    scheme.map_or_else(|| entry.kind().map_or("other", |(name, _)| name).into(), |scheme| scheme.code.to_string())
}

/// The totals of each type, and of all.
fn totals(entries: &[Entry]) -> (BTreeMap<String, SizeTotals>, SizeTotals) {
    let (mut by_type, mut all): (BTreeMap<String, SizeTotals>, SizeTotals) = Default::default();
    for entry in entries {
        by_type.entry(type_name(entry)).or_default().add(entry);
        all.add(entry);
    }
    (by_type, all)
}

pub fn to_json(metadata: &Metadata, entries: &[Entry]) -> Json {
    let (by_type, all) = totals(entries);
    let of_type = |it: SizeTotals| json!({"tensors": it.tensors, "count": it.values, "bytes": it.bytes});
    json!({
        "architecture": metadata.text("general.architecture"),
        "bits_per_weight": all.bits_per_weight(),
        "types": Json::from_iter(by_type.into_iter().map(|(name, totals)| (name, of_type(totals)))),
        "metadata": Json::from_iter(metadata.iter().map(|(key, value)| (key, value_to_json(value)))),
    })
}

pub fn print_metadata(out: &mut dyn Write, metadata: &Metadata) -> Result<()> {
    let widest_key = metadata.iter().map(|(key, _)| key.chars().count()).max().unwrap_or(0);
    let width = terminal::columns().saturating_sub(widest_key + "  ...".len()).clamp(WIDTHS[0], WIDTHS[1]);
    let row = |(key, value): (&str, &Value)| {
        let text = match (value, value_to_json(value)) {
            (Value::List(list), json) if list.count() > ITEMS => {
                format!("{} items: {}", count(list.count()), json["first"])
            }
            (Value::Number(..), Json::Null) | (Value::Text(_), _) => {
                value.to_text().unwrap_or_default().replace('\n', "\\n")
            }
            (_, json) => json.to_string(),
        };
        let text = terminal::plain(&text);
        let cut = text.char_indices().nth(width).map(|(end, _)| format!("{}...", &text[..end]));
        vec![key.into(), cut.unwrap_or(text)]
    };
    if metadata.iter().len() > 0 {
        terminal::table(out, &["key", "value"], 0..0, &Vec::from_iter(metadata.iter().map(row)))?;
        writeln!(out)?;
    }
    Ok(())
}

/// The size on disk, and what a weight takes of it.
pub fn size_of_all(entries: &[Entry]) -> String {
    let mut all = SizeTotals::default();
    entries.iter().for_each(|entry| all.add(entry));
    format!("{}, {:.2} bits per weight", terminal::size(all.bytes), all.bits_per_weight())
}

pub fn print_sizes(out: &mut dyn Write, entries: &[Entry]) -> Result<()> {
    let (by_type, all) = totals(entries);
    let row = |(name, it): (String, SizeTotals)| {
        let bits = if it.values > 0 { format!("{:.2}", it.bits_per_weight()) } else { String::new() };
        vec![name, count(it.tensors), count(it.values), terminal::size(it.bytes), bits]
    };
    let rows = Vec::from_iter(by_type.into_iter().chain([("all".into(), all)]).map(row));
    writeln!(out)?;
    terminal::table(out, &["type", "tensors", "values", "size", "bits per weight"], 1..5, &rows)
}
