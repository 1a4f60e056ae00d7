//! Slices and padding, which are one thing: on each axis, some evenly spaced indices with room on both sides.

use crate::engine::{Array, Buffer, CHUNK, Data, Engine};
use crate::kernel::{self, Operand, TILE, pieces, with_word};
use crate::tensor::{Groups, Header, Order, Spread};
use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub struct AxisWindow {
    pub start: usize,
    pub step: isize,
    pub len: usize,
    pub before: usize,
    pub after: usize,
    /// Whether the result has this axis, which it lacks for a single index.
    pub kept: bool,
}

/// What padding is made of: a value for each group of the result.
#[derive(Clone)]
pub struct Filler {
    pub values: Array,
    pub groups: Groups,
}

impl AxisWindow {
    pub fn whole(len: usize) -> Self {
        Self { start: 0, step: 1, len, before: 0, after: 0, kept: true }
    }

    fn size(self) -> usize {
        self.before.saturating_add(self.len).saturating_add(self.after)
    }

    /// The same window on an axis of blocks, unless it would shift values from one block to another.
    pub fn of_blocks(self, size: usize) -> Option<Self> {
        let aligned =
            self.kept && self.step == 1 && self.start.is_multiple_of(size) && self.before.is_multiple_of(size);
        let (before, len) = (self.before / size, self.len.div_ceil(size));
        aligned.then(|| Self {
            start: self.start / size,
            len,
            before,
            after: self.size().div_ceil(size) - before - len,
            ..self
        })
    }
}

/// `count` units that start at `from` in the source and lie `step` apart there, and their offset in the result.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    count: usize,
    to: usize,
}

/// Neighbouring elements that move together, those of the last axes if these are taken whole, count as one unit.
struct Gatherer {
    source: Data,
    /// Each with the stride of its axis in the source, in units.
    windows: Vec<(AxisWindow, usize)>,
    unit: usize,
}

impl Gatherer {
    /// Calls `visit` with the runs of the result's units in `range`, none of which reaches over more than a chunk.
    fn each_run(&self, range: Range<usize>, mut visit: impl FnMut(Stretch) -> Result<()>) -> Result<()> {
        let (&(last, _), outer) = self.windows.split_last().expect("there is always one");
        let most = (CHUNK / (self.unit * self.source.header.dtype.size()) / last.step.unsigned_abs()).max(1);
        for row in pieces(range.start / last.size() * last.size()..range.end, last.size()) {
            let (mut rest, mut origin) = (row.start / last.size(), Some(last.start));
            for &(window, stride) in outer.iter().rev() {
                let index = (rest % window.size()).checked_sub(window.before).filter(|&index| index < window.len);
                origin = origin.zip(index).map(|(origin, index)| {
                    origin + window.start.wrapping_add_signed(index as isize * window.step) * stride
                });
                rest /= window.size();
            }
            let Some(origin) = origin else { continue };
            let first = row.start + last.before;
            for piece in pieces(first.max(range.start)..(first + last.len).min(range.end), most) {
                visit(Stretch {
                    from: origin.wrapping_add_signed((piece.start - first) as isize * last.step),
                    count: piece.len(),
                    to: piece.start,
                })?;
            }
        }
        Ok(())
    }

    /// Copies the result's elements in `range` that are not padding. Runs that lie close share one visit of the source.
    fn fill(&self, engine: &Engine, range: Range<usize>, out: &mut [u8]) -> Result<()> {
        let (unit, size, step) =
            (self.unit, self.source.header.dtype.size(), self.windows[self.windows.len() - 1].0.step);
        // The source's elements that a run reaches over, of which only those of its first and last unit may be unused.
        let reach = |run: Stretch| {
            let end = run.from.wrapping_add_signed((run.count - 1) as isize * step);
            let (skipped, wanted) = (range.start.saturating_sub(run.to * unit), range.end - run.to * unit);
            if run.count == 1 {
                run.from * unit + skipped..run.from * unit + wanted.min(unit)
            } else {
                run.from.min(end) * unit..(run.from.max(end) + 1) * unit
            }
        };
        let mut copy = |runs: &[Stretch], span: Range<usize>| {
            if runs.is_empty() {
                return Ok(());
            }
            self.source.visit(engine, span.clone(), |source| {
                with_word!(size, Word => {
                    let (source, out): (&[Word], &mut [Word]) = (cast_slice(source), cast_slice_mut(out));
                    for run in runs {
                        if unit == 1 && step != 1 {
                            let from = |index: usize| (run.from - span.start).wrapping_add_signed(index as isize * step);
                            out[run.to - range.start..][..run.count].iter_mut().enumerate().for_each(|(index, out)| *out = source[from(index)]);
                            continue;
                        }
                        let (parts, len) = if step == 1 { (1, run.count * unit) } else { (run.count, unit) };
                        for part in 0..parts {
                            let (from, to) = (run.from.wrapping_add_signed(part as isize * step) * unit, (run.to + part) * unit);
                            let own = to.max(range.start)..(to + len).min(range.end);
                            out[own.start - range.start..own.end - range.start].copy_from_slice(&source[from + own.start - to - span.start..][..own.len()]);
                        }
                    }
                });
                Ok(())
            })
        };
        let (mut runs, mut span) = (Vec::new(), 0..0);
        self.each_run(range.start / unit..range.end.div_ceil(unit), |run| {
            let own = reach(run);
            let joined = span.start.min(own.start)..span.end.max(own.end);
            if runs.is_empty() || joined.len() * size > 2 * CHUNK || runs.len() == TILE {
                copy(&runs, std::mem::replace(&mut span, own))?;
                runs.clear();
            } else {
                span = joined;
            }
            runs.push(run);
            Ok(())
        })?;
        copy(&runs, span)
    }
}

/// Fills `out`, the elements in `range`, with the value of each one's group.
fn fill_by_group(engine: &Engine, values: &Data, spread: &Spread, range: Range<usize>, out: &mut [u8]) -> Result<()> {
    let size = values.header.dtype.size();
    spread.windows(range.clone()).try_for_each(|window| {
        values.visit(engine, window.values.clone(), |values| {
            let out = &mut out[(window.elements.start - range.start) * size..][..window.elements.len() * size];
            with_word!(size, Word => {
                let mut room = Buffer::<Word>::new(if values.len() == size { 0 } else { window.elements.len() });
                match Operand::spread(engine.isa, spread, window.elements, cast_slice(values), window.values.start, &mut room) {
                    Operand::One(value) => cast_slice_mut(out).fill(value),
                    Operand::Each(values) => kernel::copy_words(engine.isa, size, false, cast_slice(values), out),
                }
            });
            Ok(())
        })
    })
}

pub fn view(array: &Array, windows: &[AxisWindow], filler: Filler) -> Result<Array> {
    let shape = array.header.shape();
    let header =
        Header::new(array.header.dtype, windows.iter().filter(|it| it.kept).map(|it| it.size()).collect(), Order::C)?;
    let touched = windows
        .iter()
        .zip(shape)
        .rposition(|(window, &len)| AxisWindow { kept: true, ..*window } != AxisWindow::whole(len));
    let Some(touched) = touched.filter(|_| header.count() > 0) else {
        return match header.count() {
            // A pipe must still be read to its end.
            0 => Ok(array.then(header.clone(), move |engine, data| {
                Ok(Data::new(header.clone(), data.rewindable(engine)?.label, Vec::new().into(), false))
            })),
            _ => array.reshaped(header.shape()),
        };
    };
    let stride = |axis: usize| shape[axis + 1..=touched].iter().product();
    let (unit, windows) = (
        shape[touched + 1..].iter().product(),
        Vec::from_iter((0..=touched).map(|axis| (windows[axis], stride(axis)))),
    );
    let is_padded = windows.iter().any(|(window, _)| window.size() > window.len);
    Ok(array.in_order(Order::C).then(header.clone(), move |engine, source| {
        let gatherer = Gatherer { source: source.rewindable(engine)?, windows: windows.clone(), unit };
        let (values, spread) =
            (filler.values.in_order(Order::C).open(engine)?, Spread::of_groups(&header, filler.groups));
        Ok(Data::computed(header.clone(), &[&gatherer.source.clone()], move |engine, range, out| {
            if is_padded {
                fill_by_group(engine, &values, &spread, range.clone(), out)?;
            }
            gatherer.fill(engine, range, out)
        }))
    }))
}
