//! Reordering the axes of a tensor of any size in bounded memory.
//!
//! The tensor is cut into boxes that are long both along the source's fastest axes and along the target's,
//! so that each is read and written in pieces large enough to repay a system call.

use super::{Buffer, Engine, Pass, Phase, Region, Sink};
use crate::kernel::{self, Axis, with_word};
use anyhow::Result;

const BOX_BYTES: usize = 4 << 20;
/// Reads may be smaller than writes, because they cost less and do not wait for each other.
const READ_BYTES: usize = 1024;

/// The strides of a dense array whose axes are, fastest first, `order`.
fn strides(lens: &[usize], order: &[usize]) -> Vec<usize> {
    let (mut strides, mut stride) = (vec![0; lens.len()], 1);
    for &axis in order {
        (strides[axis], stride) = (stride, stride * lens[axis]);
    }
    strides
}

/// Calls `visit` with the offset in the source and in the target of every index of `axes`, fastest first.
fn walk(axes: &[Axis], at: [usize; 2], visit: &mut dyn FnMut([usize; 2]) -> Result<()>) -> Result<()> {
    let Some((slowest, rest)) = axes.split_last() else { return visit(at) };
    (0..slowest.len).try_for_each(|index| walk(rest, [at[0] + index * slowest.from, at[1] + index * slowest.to], visit))
}

/// One side of the copy: its axes fastest first, and their strides in the whole tensor.
struct Layout {
    order: Vec<usize>,
    strides: Vec<usize>,
}

impl Layout {
    fn new(shape: &[usize], slowest_first: impl DoubleEndedIterator<Item = usize>) -> Self {
        let order: Vec<usize> = slowest_first.rev().filter(|&axis| shape[axis] > 1).collect();
        Self { strides: strides(shape, &order), order }
    }

    /// Grows `lens` along this side's fastest axes until the box has about `volume` elements.
    fn grow(&self, lens: &mut [usize], shape: &[usize], volume: usize) {
        for &axis in &self.order {
            let others = lens.iter().product::<usize>() / lens[axis];
            lens[axis] = (volume / others).clamp(lens[axis], shape[axis]);
        }
    }

    /// Calls `visit` with the offset in the tensor, the offset in the box and the length of each contiguous piece.
    fn pieces(
        &self,
        corner: &[usize],
        lens: &[usize],
        mut visit: impl FnMut(usize, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let dense = strides(lens, &self.order);
        let (joined, rest) =
            self.order.split_at(self.order.iter().take_while(|&&a| dense[a] == self.strides[a]).count());
        let len = joined.iter().map(|&axis| lens[axis]).product();
        let rest: Vec<Axis> =
            rest.iter().map(|&a| Axis { len: lens[a], from: self.strides[a], to: dense[a] }).collect();
        let start = corner.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum();
        walk(&rest, [start, 0], &mut |[in_tensor, in_box]| visit(in_tensor, in_box, len))
    }
}

/// Writes `source`, a C-order array of `shape`, with axis `axes[n]` moved to place `n`.
pub fn permute(
    engine: &Engine,
    source: &Region,
    size: usize,
    shape: &[usize],
    axes: &[usize],
    sink: &Sink,
) -> Result<()> {
    if source.is_empty() {
        return Ok(());
    }
    let (from, to) = (Layout::new(shape, 0..shape.len()), Layout::new(shape, axes.iter().copied()));
    let mut full = vec![1; shape.len()];
    from.grow(&mut full, shape, READ_BYTES / size);
    to.grow(&mut full, shape, BOX_BYTES / size);
    let grid: Vec<usize> = shape.iter().zip(&full).map(|(len, side)| len.div_ceil(*side)).collect();
    let (places, volume) = (strides(&grid, &to.order), full.iter().product::<usize>());
    engine.run(Pass { phase: Phase::Reorder, count: grid.iter().product(), size: volume * size, chunk: 1 }, |job| {
        let corner: Vec<usize> = (0..shape.len()).map(|a| job.start / places[a].max(1) % grid[a] * full[a]).collect();
        let lens: Vec<usize> = (0..shape.len()).map(|a| full[a].min(shape[a] - corner[a])).collect();
        let (mut read, mut moved) = (Buffer::new(volume * size), Buffer::new(volume * size));
        from.pieces(&corner, &lens, |at, to, len| {
            source.copy_to(at * size, &mut read.bytes()[to * size..][..len * size])
        })?;
        let (before, after) = (strides(&lens, &from.order), strides(&lens, &to.order));
        let mut rest: Vec<Axis> =
            to.order.iter().map(|&a| Axis { len: lens[a], from: before[a], to: after[a] }).collect();
        rest.extend([Axis { len: 1, from: volume, to: 0 }; 2]);
        let columns = rest.remove(0);
        let rows = rest.remove((0..rest.len()).min_by_key(|&index| rest[index].from).unwrap_or(0));
        with_word!(size, Word => walk(&rest, [0, 0], &mut |[from, to]| {
            kernel::copy_strided(engine.isa, &read.values::<Word>()[from..], rows, columns, &mut moved.values()[to..]);
            Ok(())
        }))?;
        to.pieces(&corner, &lens, |at, from, len| sink(at * size, &moved.bytes()[from * size..][..len * size]))
    })
}
