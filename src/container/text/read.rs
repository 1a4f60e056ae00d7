//! A file of decimal text: its titles are passed over, and then all threads parse pieces of the rest.

use super::in_utf8;
use super::line::{Fault, LineCounts, LineParser, line_len};
use crate::container::{Expected, Recovered};
use crate::engine::{Data, Engine, Pass, Phase, Region, Space};
use crate::kernel::pieces;
use crate::tensor::{Header, WordType};
use anyhow::{Error, Result, anyhow};
use std::ops::Range;

const PIECE: usize = 1 << 20;
/// How far a piece looks for the end of a line before it settles for the end of a cell.
const REACH: usize = 1 << 18;

/// The error for what is wrong on the line that has the byte `offset`.
fn on_line(engine: &Engine, text: &Region, offset: usize, message: String) -> Error {
    let mut ends = [0; 2];
    for piece in pieces(0..offset, PIECE) {
        _ = text.visit(engine, piece, |bytes| {
            ends.iter_mut()
                .zip(b"\n\r")
                .for_each(|(count, end)| *count += bytes.iter().filter(|byte| *byte == end).count());
            Ok(())
        });
    }
    anyhow!("line {}: {message}", ends[0].max(ends[1]) + 1)
}

fn describe(fault: Fault, word: WordType) -> String {
    match fault {
        Fault::Word(text) if text.contains("...") => {
            "'...' stands for values that were left out; print or save them all".into()
        }
        Fault::Word(text) if text.starts_with("0x") => format!("'{text}' is not decimal; add --input-format hex"),
        Fault::Word(text) => format!("'{text}' is not a number"),
        Fault::Misfit(text) => {
            let name = word.code_type().map_or(word.storage.to_string(), |code| code.to_string());
            format!("{text} does not fit {name}; check --input-dtype")
        }
        Fault::EmptyCell => "a cell is empty".into(),
        Fault::Parentheses => {
            "a number in parentheses may be negative; save it with a minus sign, or without them".into()
        }
        Fault::Comma => {
            "a comma here may be part of a number; save numbers with a decimal point and no thousands mark".into()
        }
    }
}

/// Where the first row of numbers starts, and the parser for it.
fn first_row(engine: &Engine, text: &Region, word: WordType) -> Result<(usize, LineParser)> {
    let head = text.start(PIECE)?;
    // The last title, unless it is plainly one, with how many numbers and words it has.
    let (mut at, mut doubtful) = (0, None);
    while at < head.len() {
        let (len, whole) = (line_len(&head[at..]), head.len() == text.len());
        let line = &head[at..at + len];
        // A line that the head cuts off is judged by its first half.
        let line = if at + len == head.len() && !whole {
            &line[..line[..len / 2].iter().rposition(|byte| b" \t,;".contains(byte)).unwrap_or(0)]
        } else {
            line
        };
        let data = line.split(|byte| b"#/".contains(byte)).next().unwrap_or(line).trim_ascii_end();
        let parser = LineParser::new(word, data.split_last().is_some_and(|(_, rest)| rest.contains(&b';')));
        let (numbers, words) = parser.census(data);
        let outcome = parser.parse(line, false, &mut Vec::new());
        let opens_list = data.iter().filter(|byte| b"[({".contains(byte)).count()
            > data.iter().filter(|byte| b"])}".contains(byte)).count();
        let lists_numbers =
            data.rsplit(|byte| b"[({".contains(byte)).next().is_some_and(|last| parser.census(last).0 > 0);
        match outcome {
            Ok((LineCounts { cells: 0, .. }, _)) => {}
            Err(Fault::Word(found)) if found.contains("...") && numbers > 0 && words == 1 => return Ok((at, parser)),
            Err(_) if words > 0 && opens_list && lists_numbers => {
                return Err(on_line(
                    engine,
                    text,
                    at,
                    "the first numbers share their line with words; remove those".into(),
                ));
            }
            Err(_) if words > 0 || numbers == 0 => {
                doubtful = match parser.field_census(line) {
                    (numbers @ 1.., others @ 1..) => Some((at, numbers, others)),
                    _ => (numbers > words).then_some((at, numbers, words)),
                }
            }
            _ => {
                if let Some((title, ..)) =
                    doubtful.filter(|&(_, own, words)| own + words == numbers || (own == numbers && own > 2))
                {
                    let message =
                        "this may be a title, or a row with a word in it; remove the word, or put # before the line";
                    return Err(on_line(engine, text, title, message.into()));
                }
                return Ok((at, parser));
            }
        }
        at += len + 1;
    }
    anyhow::ensure!(
        head.trim_ascii().is_empty(),
        "it has no line of decimal numbers alone; remove any column of words"
    );
    Ok((text.len(), LineParser::new(word, false)))
}

/// What the rows so far have in common.
#[derive(Clone, Copy, Default)]
struct Survey {
    rows: usize,
    /// The cells of a row that a piece has cut off.
    begun: usize,
    cells: Option<usize>,
    ragged: bool,
    /// The shortest row that may have an empty cell at an end, with where it is, and the longest of the others.
    open: Option<(usize, usize)>,
    closed: usize,
    /// Where a decimal point is, and where a decimal comma.
    marks: [Option<usize>; 2],
}

impl Survey {
    fn add(&mut self, row: LineCounts, offset: usize, is_complete: bool) {
        self.begun += row.cells;
        self.marks = [
            self.marks[0].or(row.has_point.then_some(offset)),
            self.marks[1].or(row.has_decimal_comma.then_some(offset)),
        ];
        if !is_complete || self.begun == 0 {
            return;
        }
        let cells = std::mem::take(&mut self.begun);
        (self.rows, self.ragged) = (self.rows + 1, self.ragged || *self.cells.get_or_insert(cells) != cells);
        if !row.is_open {
            self.closed = self.closed.max(cells);
        } else if self.open.is_none_or(|(least, _)| cells < least) {
            self.open = Some((cells, offset));
        }
    }
}

/// The first place from `position` on where a piece can start, and whether that is within a line.
fn cut(text: &Region, position: usize, start: usize) -> Result<(usize, bool)> {
    if position <= start || position >= text.len() {
        return Ok((position.clamp(start, text.len()), false));
    }
    let rest = text.slice(position..text.len());
    let mut ahead = Vec::new();
    for len in [REACH / 64, REACH] {
        ahead = rest.start(len)?;
        if line_len(&ahead) < ahead.len() || ahead.len() == rest.len() {
            return Ok((position + line_len(&ahead), false));
        }
    }
    let separators: &[u8] = if ahead.contains(&b';') { b";" } else { b" \t," };
    Ok((
        position
            + ahead
                .windows(2)
                .position(|pair| !separators.contains(&pair[0]) && separators.contains(&pair[1]))
                .map_or(0, |at| at + 1),
        true,
    ))
}

pub fn read(engine: &Engine, text: Region, Expected { word, .. }: Expected) -> Result<Recovered> {
    let text = in_utf8(text)?;
    let (start, parser) = first_row(engine, &text, word)?;
    let spool = Space::spool(text.len().div_ceil(2) as u64 * parser.dtype().size() as u64)?;
    let parse = |piece: Range<usize>| {
        let ((from, continued), (to, is_cut)) = (cut(&text, piece.start, start)?, cut(&text, piece.end, start)?);
        let (mut values, mut rows, mut at) = (Vec::with_capacity(PIECE), Vec::new(), 0);
        text.visit(engine, from..to.max(from), |bytes| {
            while at <= bytes.len() {
                let parsed = parser.parse(&bytes[at..], continued && at == 0, &mut values);
                let (row, len) = parsed.map_err(|fault| on_line(engine, &text, from + at, describe(fault, word)))?;
                rows.extend((row.cells > 0 || at == 0).then_some((row, from + at, at + len < bytes.len() || !is_cut)));
                at += len + 1;
            }
            Ok((values, rows))
        })
    };
    let (mut survey, mut written) = (Survey::default(), Ok(0));
    engine.fold(
        Pass { phase: Phase::Spool, count: text.len(), size: 1, chunk: PIECE },
        parse,
        |(values, rows): (Vec<u8>, Vec<_>)| {
            rows.into_iter().for_each(|(row, offset, is_complete)| survey.add(row, offset, is_complete));
            if let Ok(offset) = written {
                written = spool.write(offset, &values).map(|()| offset + values.len() as u64);
            }
        },
    )?;
    if let Some((_, offset)) = survey.open.filter(|(cells, _)| cells + 1 == survey.closed) {
        return Err(on_line(engine, &text, offset, "a cell at one end is empty".into()));
    }
    if let [Some(point), Some(comma)] = survey.marks {
        return Err(on_line(
            engine,
            &text,
            point.max(comma),
            "the file has both decimal points and decimal commas".into(),
        ));
    }
    let shape = survey
        .cells
        .filter(|&cells| !survey.ragged && cells > 1 && survey.rows > 1)
        .map(|cells| vec![survey.rows, cells]);
    let header = Header::flat(parser.dtype(), written? as usize / parser.dtype().size());
    let mut elements = spool.into_region()?;
    if parser.dtype() != word.storage {
        let (narrowed, spool) = (
            Data::new(header, "text".into(), elements, false).converted(word.storage),
            Space::spool(text.len() as u64)?,
        );
        narrowed.copy(engine, Phase::Spool, &|offset, bytes| spool.write(offset as u64, bytes))?;
        elements = spool.into_region()?;
    }
    Ok(Recovered { shape, ..elements.into() })
}
