//! Tensors as text, laid out and abbreviated as NumPy does.

use super::terminal::{self, STRONG, plain};
use crate::encoding::{Role, Tensor};
use crate::engine::{Array, Data, Engine};
use crate::input::Input;
use crate::kernel::{decimal, pieces};
use crate::tensor::{DType, Order};
use anyhow::Result;
use std::io::Write;
use std::ops::Range;

/// A tensor with more elements shows only the edges of each axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE: usize = 75;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Abbreviated,
    All,
    Json,
}

/// Shows every tensor. `described` adds its type and parameters.
pub fn input(engine: &Engine, out: &mut dyn Write, input: &Input, detail: Detail, described: bool) -> Result<()> {
    for (index, entry) in input.entries.iter().enumerate() {
        let name = if input.lone { String::new() } else { format!("{}: ", plain(&entry.name)) };
        let gap = if index > 0 { "\n" } else { "" };
        let tensor = match &entry.tensor {
            Ok(tensor) => tensor,
            Err(reason) => {
                writeln!(out, "{gap}{name}{}", plain(reason))?;
                continue;
            }
        };
        if described {
            writeln!(out, "{gap}{STRONG}{name}{}{STRONG:#}", tensor.encoding.describe(&tensor.header))?;
        }
        values(engine, out, &tensor.numbers(), detail, 0)?;
        writeln!(out)?;
        if described {
            params(engine, out, tensor, detail, "")?;
        }
    }
    Ok(())
}

pub fn params(engine: &Engine, out: &mut dyn Write, tensor: &Tensor, detail: Detail, indent: &str) -> Result<()> {
    let Some(scheme) = tensor.encoding.scheme() else { return Ok(()) };
    writeln!(out, "{indent}codes       {scheme}")?;
    for (name, role) in ["scale", "zero point", "times", "divided by"].into_iter().zip(Role::PARAMETERS) {
        let Some(parameter) = tensor.planes.get(role) else { continue };
        write!(out, "{indent}{name:<12}")?;
        values(engine, out, parameter, detail, indent.len() + 12)?;
        writeln!(out)?;
    }
    Ok(())
}

/// Writes the values in nested brackets, starting at the column `indent`.
pub fn values(engine: &Engine, out: &mut dyn Write, array: &Array, detail: Detail, indent: usize) -> Result<()> {
    let abbreviated = detail == Detail::Abbreviated && array.header.count() > THRESHOLD;
    // The few values of an abbreviation are fetched where they lie.
    let data = if abbreviated { array.clone() } else { array.in_order(Order::C) }.open(engine)?;
    if data.header.count() == 0 {
        return Ok(write!(out, "[]")?);
    }
    let mut printer = Printer {
        engine,
        data: &data,
        json: detail == Detail::Json,
        abbreviated,
        indent,
        width: 0,
        widest: 0,
        text: Vec::new(),
    };
    if detail == Detail::Abbreviated || (detail == Detail::All && data.header.count() <= THRESHOLD) {
        printer.axis(&mut std::io::sink(), 0, 0)?;
        printer.width = printer.widest;
        printer.text.clear();
    }
    printer.axis(out, 0, 0)?;
    Ok(out.write_all(&printer.text)?)
}

struct Printer<'a> {
    engine: &'a Engine,
    data: &'a Data,
    json: bool,
    abbreviated: bool,
    indent: usize,
    /// What elements are padded to, and the most that one has needed.
    width: usize,
    widest: usize,
    /// Not yet written.
    text: Vec<u8>,
}

impl Printer<'_> {
    /// The indices to show on an axis, with a gap between the two if the second is not empty.
    fn shown(&self, len: usize) -> [Range<usize>; 2] {
        if self.abbreviated && len > 2 * EDGE { [0..EDGE, len - EDGE..len] } else { [0..len, 0..0] }
    }

    fn axis(&mut self, out: &mut dyn Write, axis: usize, start: usize) -> Result<()> {
        let header = &self.data.header;
        let (shape, rank) = (header.shape(), header.shape().len());
        let Some(&len) = shape.get(axis) else { return self.elements(out, start..start + 1, &mut None) };
        let stride: usize =
            if header.order() == Order::C { &shape[axis + 1..] } else { &shape[..axis] }.iter().product();
        let between = match self.json {
            true => ",".into(),
            false if axis + 1 == rank => String::new(),
            false => "\n".repeat(rank - axis - 1) + &" ".repeat(self.indent + axis + 1),
        };
        self.text.push(b'[');
        let mut column = None;
        for shown in self.shown(len).into_iter().filter(|shown| !shown.is_empty()) {
            if shown.start > 0 {
                self.text.extend(between.bytes());
                self.word(b"...", 0, &mut column);
            }
            for piece in pieces(shown, if axis + 1 == rank && stride == 1 { 1 << 16 } else { 1 }) {
                let first = start + piece.start * stride;
                if axis + 1 == rank {
                    self.elements(out, first..first + piece.len(), &mut column)?;
                } else {
                    self.text.extend(between.bytes().filter(|_| piece.start > 0));
                    self.axis(out, axis + 1, first)?;
                }
            }
        }
        self.text.push(b']');
        Ok(())
    }

    /// `column` is where the row has got to, or `None` before its first element.
    fn elements(&mut self, out: &mut dyn Write, range: Range<usize>, column: &mut Option<usize>) -> Result<()> {
        let (data, mut spelled) = (self.data, Vec::new());
        data.visit(self.engine, range, |bytes| {
            decimal::write_each(data.header.dtype, bytes, &mut spelled, |spelled, _| {
                let word: &[u8] = match (&spelled[..], self.json) {
                    (bit, json) if data.header.dtype == DType::Bool => {
                        [["False", "True"], ["false", "true"]][usize::from(json)][usize::from(bit == b"1")].as_bytes()
                    }
                    ([.., b'n' | b'f'], true) => b"null",
                    (number, _) => number,
                };
                self.word(word, self.width, column);
                spelled.clear();
            });
            Ok(())
        })?;
        if self.text.len() >= 1 << 16 {
            out.write_all(&self.text)?;
            self.text.clear();
        }
        Ok(())
    }

    fn word(&mut self, word: &[u8], width: usize, column: &mut Option<usize>) {
        let (margin, width) = (self.indent + self.data.header.shape().len(), width.max(word.len()));
        self.widest = self.widest.max(if word == b"..." { 0 } else { word.len() });
        let start = match *column {
            None => margin,
            Some(at) if self.json || at + 1 + width < LINE => {
                self.text.push(if self.json { b',' } else { b' ' });
                at % LINE + 1
            }
            Some(_) => {
                self.text.push(b'\n');
                self.text.resize(self.text.len() + margin, b' ');
                margin
            }
        };
        self.text.resize(self.text.len() + width - word.len(), b' ');
        self.text.extend_from_slice(word);
        *column = Some(start + width);
    }
}

/// Shows a result on the terminal.
pub fn result(engine: &Engine, result: &Input) -> Result<()> {
    terminal::print(|out| input(engine, out, result, Detail::Abbreviated, true))
}
