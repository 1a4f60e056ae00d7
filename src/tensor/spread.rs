//! The map from a position on disk to the small array that is spread over the tensor:
//! scales over their groups, or an operand over the axes that it is broadcast along.
//!
//! Both have one form. The tensor is a list of rows and a row is a list of sheets. Within a sheet each
//! value covers `run` elements, and the same `period` values come round until the sheet ends.

use super::{Groups, Header};
use std::ops::Range;

/// Rows or sheets of at most this many elements are not worth a span each.
const SHORT: usize = 40;

#[derive(Clone, Debug)]
pub struct Spread {
    run: usize,
    period: usize,
    sheet: usize,
    row: usize,
    /// Length and stride of each axis that counts rows, fastest first.
    outer: Vec<(usize, usize)>,
    /// Which value each element of the first row has, or else of the first sheet, if that is short.
    pattern: Vec<u8>,
    /// Whether a group spans several rows.
    patches: bool,
}

/// A stretch of the tensor, and the `count` values from `first` on that it uses.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub start: usize,
    pub len: usize,
    pub first: usize,
    pub count: usize,
    pub form: Form<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    /// Each value covers this many elements, and the values come round until the span ends.
    Runs(usize),
    /// Each element has the value that `pattern` names, out of `values`. Then it repeats with the next `values`.
    Pattern { pattern: &'a [u8], values: usize },
}

/// A stretch of the tensor, and the least range that holds all the values that it uses.
pub struct Window {
    pub elements: Range<usize>,
    pub values: Range<usize>,
}

impl Span<'_> {
    /// Where the span lies, counted from the position `origin`.
    pub fn elements(&self, origin: usize) -> Range<usize> {
        self.start - origin..self.start - origin + self.len
    }

    /// The values that it uses, counted from the value `origin`.
    pub fn values(&self, origin: usize) -> Range<usize> {
        self.first - origin..self.first - origin + self.count
    }
}

impl Spread {
    fn new(run: usize, period: usize, sheet: usize, row: usize, outer: Vec<(usize, usize)>) -> Self {
        let plain = Self { run, period, sheet, row, outer, pattern: Vec::new(), patches: false };
        let short = [row, sheet].into_iter().find(|&len| len <= SHORT && !plain.outer.is_empty());
        Self { pattern: (0..short.unwrap_or(0)).map(|position| plain.value_at(position) as u8).collect(), ..plain }
    }

    pub fn of_groups(tensor: &Header, groups: Groups) -> Self {
        if let Groups::Patch(sizes) = groups {
            let (shape, sizes) = (tensor.disk_shape(), tensor.reverse_if_fortran(sizes.map(|size| size.get()).into()));
            let [(rows, height), (row, run)] =
                [0, 1].map(|axis| (shape[axis].max(1), sizes[axis].min(shape[axis].max(1))));
            let (period, pattern) = (row.div_ceil(run), Vec::new());
            let outer = vec![(height, 0), (rows.div_ceil(height), period)];
            return Self { run, period, sheet: row, row, outer, pattern, patches: true };
        }
        let block = if let Groups::Block { size, .. } = groups { Some(size.get()) } else { None };
        Self::of_extents(groups.extents(tensor), block)
    }

    /// Groups over the middle axis of `[outer, n, inner]`: one per index, or one per block.
    pub fn of_extents(extents: [usize; 3], block: Option<usize>) -> Self {
        let [outer, n, inner] = extents.map(|len| len.max(1));
        let all = outer * n * inner;
        let whole = |run, period| Self::new(run, period, all, all, Vec::new());
        let Some(size) = block.map(|size| size.min(n)) else {
            return if n == 1 { whole(all, 1) } else { whole(inner, n) };
        };
        let blocks = n.div_ceil(size);
        let outer = vec![(outer, blocks * inner)];
        if size == 1 || (inner == 1 && n % size == 0) {
            whole(size, all / size)
        } else if inner == 1 {
            Self::new(size, blocks, n, n, outer)
        } else {
            Self::new(1, inner, size * inner, n * inner, outer)
        }
    }

    /// An operand of the shape `operand`, stored in the order of `result`, broadcast to it.
    pub fn of_broadcast(result: &Header, operand: &[usize]) -> Self {
        let padded = result.reverse_if_fortran([&vec![1; result.shape().len() - operand.len()], operand].concat());
        // Neighbouring axes that are both broadcast, or both not, act as one.
        let (mut axes, mut stride) = (vec![(1, 0)], 1);
        for (len, own) in result.disk_shape().into_iter().zip(padded).rev().filter(|(len, _)| *len > 1) {
            match axes.last_mut() {
                Some((last, step)) if (*step == 0) == (own == 1) => *last *= len,
                _ => axes.push((len, if own == 1 { 0 } else { stride })),
            }
            stride *= own;
        }
        axes.resize(axes.len().max(3), (1, 0));
        let (run, period, cycles) = (axes[0].0, axes[1].0, axes[2].0);
        let sheet = run * period * cycles;
        Self::new(run, period, sheet, sheet, axes.split_off(3))
    }

    /// Whether the elements of each group are neighbours on disk.
    pub fn is_contiguous(&self) -> bool {
        self.sheet <= self.run * self.period && !self.patches
    }

    /// The length of the shortest stretch that holds only whole groups. Patches count as having none.
    pub fn unit(&self) -> usize {
        match self.is_contiguous() {
            true => self.run,
            false if self.patches => usize::MAX,
            false => self.sheet,
        }
    }

    /// The first position from `position` on that no group lies across.
    pub fn cut(&self, position: usize) -> usize {
        let within = position % self.row;
        position - within + within.next_multiple_of(self.unit()).min(self.row)
    }

    /// `range`, which lies between two cuts, in stretches of whole groups: at most `size` long, or one unit.
    pub fn batches(&self, mut range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let reach = range.start + size.max(self.unit());
            let end = if reach >= range.end { range.end } else { reach - reach % self.row % self.unit() };
            (!range.is_empty()).then(|| std::mem::replace(&mut range.start, end)..end)
        })
    }

    /// The index of the value for the element at `position`.
    fn value_at(&self, position: usize) -> usize {
        self.span(position, 1).first
    }

    /// The groups that fill `range`, which is not empty and lies between two cuts.
    pub fn groups_in(&self, range: &Range<usize>) -> Range<usize> {
        self.value_at(range.start)..self.value_at(range.end - 1) + 1
    }

    /// The positions of a contiguous group.
    pub fn positions_of(&self, group: usize) -> Range<usize> {
        let (row, within) = (group / self.period * self.row, group % self.period * self.run);
        row + within..row + (within + self.run).min(self.row)
    }

    pub fn spans(&self, mut range: Range<usize>) -> impl Iterator<Item = Span<'_>> {
        std::iter::from_fn(move || {
            let span = (!range.is_empty()).then(|| self.span(range.start, range.len()))?;
            range.start = span.elements(0).end;
            Some(span)
        })
    }

    /// `range` in stretches, each with the values that it uses. Those are never more than `range` has elements, so a
    /// chunk needs only a chunk's worth of scales in memory, however many the tensor has.
    pub fn windows(&self, range: Range<usize>) -> impl Iterator<Item = Window> {
        let (most, mut spans) = (range.len(), self.spans(range).peekable());
        let joined =
            |values: &Range<usize>, span: &Span| values.start.min(span.first)..values.end.max(span.values(0).end);
        std::iter::from_fn(move || {
            let mut window = spans.next().map(|span| Window { elements: span.elements(0), values: span.values(0) })?;
            while let Some(span) = spans.next_if(|span| joined(&window.values, span).len() <= most) {
                (window.elements.end, window.values) = (span.elements(0).end, joined(&window.values, &span));
            }
            Some(window)
        })
    }

    /// The longest span at `start` with at most `limit` elements.
    fn span(&self, start: usize, limit: usize) -> Span<'_> {
        let (mut row, in_row) = (start / self.row, start % self.row);
        let in_sheet = in_row % self.sheet;
        let mut first = in_row / self.sheet * self.period;
        for &(len, stride) in &self.outer {
            first += row % len * stride;
            row /= len;
        }
        if let Some(repeats @ 2..) = self.repeats(start, limit) {
            let pattern = &self.pattern[..];
            let values = usize::from(pattern[pattern.len() - 1]) + 1;
            let form = Form::Pattern { pattern, values };
            return Span { start, len: repeats * pattern.len(), first, count: repeats * values, form };
        }
        let runs =
            |first, count, run, cycles| Span { start, len: count * run * cycles, first, count, form: Form::Runs(run) };
        let left = limit.min(self.sheet - in_sheet).min(self.row - in_row);
        let cycle = self.run * self.period;
        let in_cycle = in_sheet % cycle;
        if in_cycle == 0 && left >= cycle {
            return runs(first, self.period, self.run, left / cycle);
        }
        let (first, in_run, left) = (first + in_cycle / self.run, in_cycle % self.run, left.min(cycle - in_cycle));
        if in_run == 0 && left >= self.run {
            runs(first, left / self.run, self.run, 1)
        } else {
            runs(first, 1, left.min(self.run - in_run), 1)
        }
    }

    /// How often the pattern fits into `limit` elements with values that follow each other, if it begins at `start`.
    fn repeats(&self, start: usize, limit: usize) -> Option<usize> {
        let len = self.pattern.len();
        if (start % self.row).checked_rem(len)? > 0 {
            return None;
        }
        let unbroken = if len == self.row { self.row * self.outer[0].0 } else { self.row };
        Some(limit.min(unbroken - start % unbroken) / len)
    }
}
