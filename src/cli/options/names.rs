//! Parsers for the options whose value is a name out of a table.

use crate::container::{FORMATS, Format};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// Parses the name of a format that is `allowed`.
pub fn one_format(allowed: fn(&Format) -> bool) -> impl TypedValueParser<Value = &'static Format> {
    one_of(FORMATS.iter().filter(move |format| allowed(format)).map(|&format| (format, format.name, "")))
}

/// Parses one of a table's names, in any letter case if the argument has `ignore_case`.
pub fn one_of<T: Clone + Send + Sync + 'static>(
    table: impl IntoIterator<Item = (T, &'static str, &'static str)>,
) -> impl TypedValueParser<Value = T> {
    let table: Vec<_> = table.into_iter().collect();
    let value = |&(_, name, help): &(T, &'static str, &'static str)| match help {
        "" => PossibleValue::new(name),
        _ => PossibleValue::new(name).help(help),
    };
    PossibleValuesParser::new(table.iter().map(value).collect::<Vec<_>>()).try_map(move |text| {
        table.iter().find(|row| row.1.eq_ignore_ascii_case(&text)).map(|row| row.0.clone()).ok_or("unknown name")
    })
}
