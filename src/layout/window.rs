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

/// The most bytes of the source that one visit reaches over.
const REACH: usize = 2 * CHUNK;
/// Rows shorter than this are copied a column at a time, since a loop for each would be mostly overhead.
const SHORT_ROW: usize = 16;

/// Some indices of an axis, and how far apart they are in the source and in the result.
#[derive(Clone, Copy)]
struct Stride {
    len: usize,
    from: isize,
    to: usize,
}

impl Stride {
    /// How far the last is from the first, in the source.
    fn extent(self) -> isize {
        (self.len as isize - 1) * self.from
    }

    fn moved(self, from: usize, index: usize) -> usize {
        from.wrapping_add_signed(index as isize * self.from)
    }
}

/// Copies all the elements that `axes` span. The first is at `from` in the source, and at the start of `out`.
fn copy_box<W: Copy>(axes: &[Stride], source: &[W], from: usize, out: &mut [W]) {
    match *axes {
        [] => out[0] = source[from],
        [Stride { len, from: 1, to: 1 }] => out[..len].copy_from_slice(&source[from..][..len]),
        [only] => (0..only.len).for_each(|index| out[index * only.to] = source[only.moved(from, index)]),
        [rows, columns] if columns.len < SHORT_ROW.min(rows.len) => {
            for piece in pieces(0..rows.len, TILE / SHORT_ROW) {
                for column in 0..columns.len {
                    let from = columns.moved(rows.moved(from, piece.start), column);
                    let out = &mut out[piece.start * rows.to + column * columns.to..];
                    copy_box(&[Stride { len: piece.len(), ..rows }], source, from, out);
                }
            }
        }
        [outer, ref inner @ ..] => (0..outer.len)
            .for_each(|index| copy_box(inner, source, outer.moved(from, index), &mut out[index * outer.to..])),
    }
}

struct Gatherer {
    source: Data,
    /// For each axis, the indices that are not padding.
    axes: Vec<Stride>,
}

impl Gatherer {
    /// Copies the elements of the axes from `depth` on that belong in `out`, which starts at the position `origin` of the
    /// result. The first of them all is at `from` in the source, and at `to` in the result.
    fn fill(&self, engine: &Engine, depth: usize, [from, to]: [usize; 2], origin: usize, out: &mut [u8]) -> Result<()> {
        let (axis, inner, size) = (self.axes[depth], &self.axes[depth + 1..], self.source.header.dtype.size());
        let inner_reach: usize = inner.iter().map(|axis| axis.extent().unsigned_abs()).sum();
        let inner_len = 1 + inner.iter().map(|axis| (axis.len - 1) * axis.to).sum::<usize>();
        let most = (REACH / size).checked_sub(inner_reach).map_or(0, |room| room / axis.from.unsigned_abs() + 1);
        // How many indices have their first `len` elements before `position`.
        let before =
            |position: usize, len: usize| (position + 1).saturating_sub(to + len).div_ceil(axis.to).min(axis.len);
        let end = origin + out.len() / size;
        let (mut index, whole) = (before(origin, inner_len), before(origin, 1)..before(end, inner_len));
        while index < before(end, 1) {
            let (from, to) = (axis.moved(from, index), to + index * axis.to);
            let len = if whole.contains(&index) { most.min(whole.end - index) } else { 0 };
            match len {
                0 => self.fill(engine, depth + 1, [from, to], origin, out)?,
                _ => self.copy(
                    engine,
                    [&[Stride { len, ..axis }], inner].concat(),
                    from,
                    &mut out[(to - origin) * size..],
                )?,
            }
            index += len.max(1);
        }
        Ok(())
    }

    fn copy(&self, engine: &Engine, mut axes: Vec<Stride>, from: usize, out: &mut [u8]) -> Result<()> {
        axes.retain(|axis| axis.len > 1);
        let behind: usize = axes.iter().map(|axis| axis.extent().min(0).unsigned_abs()).sum();
        let ahead: usize = axes.iter().map(|axis| axis.extent().max(0).unsigned_abs()).sum();
        self.source.visit(engine, from - behind..from + ahead + 1, |source| {
            with_word!(self.source.header.dtype.size(), Word => {
                copy_box::<Word>(&axes, cast_slice(source), behind, cast_slice_mut(out));
            });
            Ok(())
        })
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
    // The last axes, as far as they are taken whole, count as one.
    let unit: usize = shape[touched + 1..].iter().product();
    let (mut axes, mut first, mut strides) = (vec![Stride { len: unit, from: 1, to: 1 }], [0; 2], [unit; 2]);
    for (window, len) in windows[..=touched].iter().zip(shape).rev() {
        let step = if window.len > 1 { window.step } else { 1 };
        axes.insert(0, Stride { len: window.len, from: step * strides[0] as isize, to: strides[1] });
        first = [first[0] + window.start * strides[0], first[1] + window.before * strides[1]];
        strides = [strides[0] * len, strides[1] * window.size()];
    }
    let is_padded = windows.iter().any(|window| window.size() > window.len);
    let has_values = windows.iter().all(|window| window.len > 0);
    Ok(array.in_order(Order::C).then(header.clone(), move |engine, source| {
        let gatherer = Gatherer { source: source.rewindable(engine)?, axes: axes.clone() };
        let (values, spread) =
            (filler.values.in_order(Order::C).open(engine)?, Spread::of_groups(&header, filler.groups));
        Ok(Data::computed(header.clone(), &[&gatherer.source.clone()], move |engine, range, out| {
            if is_padded {
                fill_by_group(engine, &values, &spread, range.clone(), out)?;
            }
            if has_values { gatherer.fill(engine, 0, first, range.start, out) } else { Ok(()) }
        }))
    }))
}
