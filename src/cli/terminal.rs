//! Writing for people: safe text, numbers, tables and histograms.

use crate::engine::{lock, os};
use crate::report::Histogram;
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use serde_json::Value;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
const BARS: Style = AnsiColor::Cyan.on_default();

static PRINTED: AtomicBool = AtomicBool::new(false);
/// The bar on the screen, which any other output must first clear.
pub static BAR: std::sync::Mutex<Option<indicatif::ProgressBar>> = std::sync::Mutex::new(None);

pub fn clear_bar() {
    lock(&BAR).take().inspect(|bar| bar.finish_and_clear());
}

/// Users' text, with the characters that a terminal would act on spelled out.
pub fn plain(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    spell_out(text, |c| acts(c).then(|| c.escape_default().to_string()))
}

fn spell_out(text: &str, spelling: impl Fn(char) -> Option<String>) -> String {
    let mut spelled = String::with_capacity(text.len());
    for c in text.chars() {
        match spelling(c) {
            Some(spelling) => spelled.push_str(&spelling),
            None => spelled.push(c),
        }
    }
    spelled
}

pub fn complain(message: &str) {
    clear_bar();
    _ = writeln!(io::stderr(), "quantool: {}", plain(message));
}

/// Whether text has gone to standard output, where a progress bar would garble it.
pub fn has_printed() -> bool {
    PRINTED.load(Relaxed)
}

pub fn hide_progress() {
    PRINTED.store(true, Relaxed);
    clear_bar();
}

/// Lends standard output, which drops colour unless it is a terminal and `NO_COLOR` is unset.
pub fn print(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    print_to(&mut anstream::stdout(), write)
}

/// For text without colour, which is then not searched for any.
pub fn print_unstyled(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    print_to(&mut io::stdout(), write)
}

fn print_to(out: &mut dyn Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    hide_progress();
    // `io::stdout` reports neither a descriptor that is closed nor an error at the close.
    const FAILED: &str = "cannot write standard output";
    let (file, mut out) = (os::stdout().context(FAILED)?, BufWriter::with_capacity(1 << 16, out));
    write(&mut out)?;
    out.flush().and_then(|()| os::check_written(&file)).context(FAILED)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_unstyled(|out| Ok(writeln!(out, "{}", safe_json(serde_json::to_string_pretty(value)?))?))
}

/// Prints the fields of `others` and `"tensors": [...]`, and holds one tensor's value at a time.
pub fn print_tensors_json(others: Option<Value>, tensors: impl Iterator<Item: Serialize> + Clone) -> Result<()> {
    #[derive(Serialize)]
    struct Report<L> {
        #[serde(flatten)]
        others: Option<Value>,
        tensors: L,
    }
    struct List<I>(I);
    impl<I: Iterator<Item: Serialize> + Clone> Serialize for List<I> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self.0.clone())
        }
    }
    print_json(&Report { others, tensors: List(tensors) })
}

/// JSON may hold DEL and the C1 controls as they are, but a terminal acts on them.
pub fn safe_json(json: String) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    spell_out(&json, |c| (c.is_control() && c != '\n').then(|| format!("\\u{:04x}", u32::from(c))))
}

/// A statistic, to four significant digits.
pub fn number(x: f64) -> String {
    significant(x, 4)
}

fn significant(x: f64, digits: usize) -> String {
    let rounded: f64 = format!("{x:.*e}", digits - 1).parse().unwrap_or(x);
    match x.abs() {
        size if size.is_nan() => "-".into(),
        size if size.fract() == 0.0 && size < 1e10 => format!("{}", x + 0.0),
        size if (1e-4..1e10).contains(&size) || size.is_infinite() => format!("{rounded}"),
        _ => format!("{rounded:e}"),
    }
}

/// A count with its thousands set apart.
pub fn count(n: impl TryInto<u64>) -> String {
    indicatif::HumanCount(n.try_into().unwrap_or(u64::MAX)).to_string()
}

pub fn size(bytes: impl TryInto<u64>) -> String {
    indicatif::HumanBytes(bytes.try_into().unwrap_or(u64::MAX)).to_string()
}

/// The width of standard output, which has no limit unless it is a terminal.
pub fn columns() -> usize {
    terminal_size::terminal_size_of(io::stdout()).map_or(usize::MAX, |(width, _)| width.0.into())
}

/// Aligns `rows` under `headings`. `right` are the columns that hold numbers.
pub fn table(
    out: &mut dyn Write,
    headings: &[&str],
    right: std::ops::Range<usize>,
    rows: &[Vec<String>],
) -> Result<()> {
    let cells = |row: &Vec<String>| row.iter().map(|cell| plain(cell)).collect::<Vec<String>>();
    let rows: Vec<Vec<String>> =
        [headings.iter().map(|&heading| heading.into()).collect()].iter().chain(rows).map(cells).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
    let mut widths: Vec<usize> = (0..headings.len()).map(width).collect();
    // Where a terminal is too narrow, each name gets a line of its own.
    let stacked = widths.iter().filter(|&&width| width > 0).map(|width| width + 2).sum::<usize>() - 2 > columns();
    if stacked {
        widths[0] = 0;
    }
    for (index, row) in rows.iter().enumerate() {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| match column {
            0 if stacked => format!("{cell}\n"),
            _ if right.contains(&column) => format!("{cell:>width$}"),
            _ => format!("{cell:<width$}"),
        };
        let line = Vec::from_iter(row.iter().zip(&widths).enumerate().map(pad)).join("  ");
        let style = if index == 0 { FAINT } else { Style::new() };
        writeln!(out, "{style}{}{style:#}", line.trim_end())?;
    }
    Ok(())
}

/// Bars grow with the logarithm of the count, so that a single outlier shows beside millions of values.
pub fn histogram(out: &mut dyn Write, title: &str, histogram: &Histogram) -> Result<()> {
    const WIDTH: f64 = 44.0;
    let Histogram { step, counts, .. } = histogram;
    let reach = histogram.value(0).abs().max(histogram.value(counts.len() - 1).abs());
    let digits = ((reach / step).log10().max(0.0) as usize + 3).min(17);
    let labels: Vec<String> = (0..counts.len()).map(|row| significant(histogram.value(row), digits)).collect();
    let (most, width) =
        (counts.iter().copied().max().unwrap_or(0), labels.iter().map(String::len).max().unwrap_or(0).max(title.len()));
    writeln!(out, "\n  {FAINT}{title:>width$}  count (bars on a log scale){FAINT:#}")?;
    for (label, &n) in labels.iter().zip(counts) {
        let bar = "█".repeat((WIDTH * (n as f64).ln_1p() / (most as f64).ln_1p()).ceil() as usize);
        writeln!(
            out,
            "  {label:>width$}  {BARS}{bar}{BARS:#}{}",
            if n > 0 { format!(" {}", count(n)) } else { "·".into() }
        )?;
    }
    Ok(())
}
