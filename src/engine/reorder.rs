//! A tensor of any size with its axes reordered, in bounded memory.
//!
//! The tensor is cut into blocks that are long both along the source's fastest axes and along the target's. Each
//! is reordered in memory and spooled whole, and a reader collects its range from the blocks that it crosses. So
//! only reads are scattered: they cost less than writes, and do not wait for each other.

use super::{Buffer, CHUNK, Engine, Pass, Phase, Region, Sink, Space};
use crate::kernel::{self, Axis, with_word};
use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// A block is at least this long in the target's order, which repays a system call.
const RUN_BYTES: usize = 1024;
/// Reads and writes of these sizes cost little more for each byte than longer ones.
const LONG_READ: usize = 8 << 10;
const LONG_WRITE: usize = 512 << 10;
const SLAB_BYTES: usize = 256 << 10;
const SLAB_RUN_BYTES: usize = 128;

pub struct Reordered {
    blocks: Blocks,
    /// The bytes of an element.
    size: usize,
    spool: Region,
}

/// How the tensor is cut. Its lists follow the target's axes, fastest first.
struct Blocks {
    /// With their strides in the source and in the target.
    axes: Vec<Axis>,
    /// The lengths of a block that is not at an edge.
    sides: Vec<usize>,
    /// The indices of `axes`, with the source's fastest first.
    source_order: Vec<usize>,
}

/// The strides of a dense array whose axes are, fastest first, `order`.
fn strides(lens: &[usize], order: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let (mut strides, mut stride) = (vec![0; lens.len()], 1);
    for axis in order {
        strides[axis] = stride;
        stride *= lens[axis];
    }
    strides
}

/// Calls `visit` with the offset in the source and in the target of every index of `axes`, fastest first.
fn walk(axes: &[Axis], [from, to]: [usize; 2], visit: &mut dyn FnMut([usize; 2]) -> Result<()>) -> Result<()> {
    let Some((slowest, rest)) = axes.split_last() else { return visit([from, to]) };
    (0..slowest.len).try_for_each(|index| walk(rest, [from + index * slowest.from, to + index * slowest.to], visit))
}

/// The sides of a box within an array of `lens`. For each order in turn, it grows along those axes up to that volume.
fn sides_for(lens: &[usize], growths: [(&[usize], usize); 2]) -> Vec<usize> {
    let mut sides = vec![1; lens.len()];
    for (order, volume) in growths {
        for &axis in order {
            let others = sides.iter().product::<usize>() / sides[axis];
            sides[axis] = (volume / others).clamp(sides[axis], lens[axis]);
        }
    }
    sides
}

/// How many boxes of `sides` cover an array of `lens`.
fn box_count(lens: impl Iterator<Item = usize>, sides: &[usize]) -> usize {
    lens.zip(sides).map(|(len, side)| len.div_ceil(*side)).product()
}

/// The indices of one of those boxes on each axis.
fn box_extents(lens: impl Iterator<Item = usize>, sides: &[usize], mut index: usize) -> Vec<Range<usize>> {
    let extent = |(len, side): (usize, &usize)| {
        let start = index % len.div_ceil(*side) * side;
        index /= len.div_ceil(*side);
        start..len.min(start + side)
    };
    lens.zip(sides).map(extent).collect()
}

impl Blocks {
    /// Blocks for a spool are long in the source, and those that are written where they belong in the target.
    fn new(size: usize, shape: &[usize], new_axes: &[usize], spooled: bool) -> Self {
        let kept: Vec<usize> = new_axes.iter().rev().copied().filter(|&axis| shape[axis] > 1).collect();
        let (from, to) = (strides(shape, (0..shape.len()).rev()), strides(shape, kept.iter().copied()));
        let axes: Vec<Axis> = kept.iter().map(|&a| Axis { len: shape[a], from: from[a], to: to[a] }).collect();
        let mut source_order: Vec<usize> = (0..axes.len()).collect();
        source_order.sort_by_key(|&axis| axes[axis].from);
        let (lens, target_order) = (Vec::from_iter(axes.iter().map(|axis| axis.len)), Vec::from_iter(0..axes.len()));
        if spooled {
            let sides = sides_for(&lens, [(&target_order, RUN_BYTES / size), (&source_order, CHUNK / size)]);
            return Self { axes, sides, source_order };
        }
        // Short reads and writes cost more than missing the cache does, so a block grows until its runs are long.
        let of_volume = |chunks: usize| {
            let run = if chunks > 1 { 2 * RUN_BYTES } else { RUN_BYTES };
            sides_for(&lens, [(&source_order, run / size), (&target_order, chunks * CHUNK / size)])
        };
        let has_long_runs = |sides: &Vec<usize>| {
            [(&source_order, LONG_READ), (&target_order, LONG_WRITE)].into_iter().all(|(order, long)| {
                let cut = order.iter().position(|&axis| sides[axis] < lens[axis]);
                cut.is_none_or(|cut| order[..=cut].iter().map(|&axis| sides[axis]).product::<usize>() * size >= long)
            })
        };
        let sides = [1, 2, 4].into_iter().map(of_volume).find(has_long_runs).unwrap_or_else(|| of_volume(8));
        Self { axes, sides, source_order }
    }

    fn count(&self) -> usize {
        box_count(self.axes.iter().map(|axis| axis.len), &self.sides)
    }

    fn extents(&self, block: usize) -> Vec<Range<usize>> {
        box_extents(self.axes.iter().map(|axis| axis.len), &self.sides, block)
    }

    /// Where the spool has the target's elements from `position` on, as far as they are neighbours there too.
    fn run_at(&self, position: usize) -> Range<usize> {
        let (mut before_block, mut within, mut volume, mut run) = (0, 0, 1, None);
        for (axis, side) in self.axes.iter().zip(&self.sides) {
            let index = position / axis.to % axis.len;
            let corner = index - index % side;
            let len = (axis.len - corner).min(*side);
            before_block = before_block * len + corner * axis.to;
            within += (index - corner) * volume;
            volume *= len;
            run = run.or((len < axis.len).then_some(volume - within));
        }
        let start = before_block + within;
        start..start + run.unwrap_or(volume - within)
    }

    /// Reads the block of `extents` and reorders it.
    fn reorder(&self, engine: &Engine, source: &Region, size: usize, extents: &[Range<usize>]) -> Result<Buffer> {
        let lens: Vec<usize> = extents.iter().map(Range::len).collect();
        let bytes = size * lens.iter().product::<usize>();
        let (after, mut moved): (_, Buffer) = (strides(&lens, 0..lens.len()), Buffer::new(bytes));
        // It is read in slabs that fit the cache, and that still fill whole cache lines of the target.
        let target_order = Vec::from_iter(0..lens.len());
        let sides = sides_for(&lens, [(&target_order, SLAB_RUN_BYTES / size), (&self.source_order, SLAB_BYTES / size)]);
        for slab in 0..box_count(lens.iter().copied(), &sides) {
            let mut slab = box_extents(lens.iter().copied(), &sides, slab);
            let offset: usize = slab.iter().zip(&after).map(|(own, stride)| own.start * stride).sum();
            slab.iter_mut().zip(extents).for_each(|(own, block)| *own = block.start + own.start..block.start + own.end);
            self.reorder_into(engine, source, size, &slab, &after, &mut moved[offset * size..])?;
        }
        Ok(moved)
    }

    /// Reads the elements of `extents`, and puts them into `moved` with the strides `after`.
    fn reorder_into(
        &self,
        engine: &Engine,
        source: &Region,
        size: usize,
        extents: &[Range<usize>],
        after: &[usize],
        moved: &mut [u8],
    ) -> Result<()> {
        let lens: Vec<usize> = extents.iter().map(Range::len).collect();
        let volume: usize = lens.iter().product();
        let (before, mut read): (_, Buffer) =
            (strides(&lens, self.source_order.iter().copied()), Buffer::new(volume * size));

        let in_source = |&axis: &usize| Axis { len: lens[axis], from: self.axes[axis].from, to: before[axis] };
        let (joined, apart): (Vec<Axis>, _) = self.source_order.iter().map(in_source).partition(|it| it.from == it.to);
        let piece = size * joined.iter().map(|axis| axis.len).product::<usize>();
        let corner = extents.iter().zip(&self.axes).map(|(extent, axis)| extent.start * axis.from).sum();
        walk(&apart, [corner, 0], &mut |[from, to]| {
            source.gather(engine, from * size, &mut read[to * size..][..piece])
        })?;

        // The kernel takes the fastest axis of each side, and the rest are walked.
        let mut rest: Vec<Axis> =
            (0..lens.len()).map(|axis| Axis { len: lens[axis], from: before[axis], to: after[axis] }).collect();
        rest.extend([Axis { len: 1, from: volume, to: 0 }; 2]);
        let columns = rest.remove(0);
        let rows = rest.remove((0..rest.len()).min_by_key(|&index| rest[index].from).unwrap_or(0));
        with_word!(size, Word => walk(&rest, [0, 0], &mut |[from, to]| {
            let (read, moved): (&[Word], &mut [Word]) = (cast_slice(&read), cast_slice_mut(moved));
            kernel::copy_strided(engine.isa, &read[from..], rows, columns, &mut moved[to..]);
            Ok(())
        }))
    }
}

/// Gives what [`Reordered`] would hold straight to `sink`, a block at a time.
pub fn scatter(
    engine: &Engine,
    source: &Region,
    size: usize,
    shape: &[usize],
    axes: &[usize],
    sink: &Sink,
) -> Result<()> {
    let blocks = Blocks::new(size, shape, axes, false);
    let count = blocks.count();
    engine.run(Pass { phase: Phase::Compute, count, size: source.len() / count, chunk: 1 }, |job| {
        let extents = blocks.extents(job.start);
        let (moved, lens) =
            (blocks.reorder(engine, source, size, &extents)?, Vec::from_iter(extents.iter().map(Range::len)));
        let within = strides(&lens, 0..lens.len());
        let in_target =
            (0..lens.len()).map(|axis| Axis { len: lens[axis], from: within[axis], to: blocks.axes[axis].to });
        let (joined, apart): (Vec<Axis>, Vec<Axis>) = in_target.partition(|axis| axis.from == axis.to);
        let piece = size * joined.iter().map(|axis| axis.len).product::<usize>();
        let corner = extents.iter().zip(&blocks.axes).map(|(extent, axis)| extent.start * axis.to).sum();
        walk(&apart, [0, corner], &mut |[from, to]| sink(to * size, &moved[from * size..][..piece]))
    })
}

impl Reordered {
    /// `source`, a C-order array of `shape` that is not empty, with the axis `axes[n]` moved to place `n`.
    pub fn new(engine: &Engine, source: &Region, size: usize, shape: &[usize], axes: &[usize]) -> Result<Self> {
        let (blocks, spool) = (Blocks::new(size, shape, axes, true), Space::reserved_spool(source.len() as u64)?);
        let count = blocks.count();
        engine.run(Pass { phase: Phase::Reorder, count, size: source.len() / count, chunk: 1 }, |job| {
            let extents = blocks.extents(job.start);
            let first = extents.iter().zip(&blocks.axes).map(|(extent, axis)| extent.start * axis.to).sum();
            let offset = blocks.run_at(first).start * size;
            spool.write(offset as u64, &blocks.reorder(engine, source, size, &extents)?)
        })?;
        Ok(Self { blocks, size, spool: spool.into_region()? })
    }

    /// Fills `out` with the elements from the position `first` on.
    pub fn read(&self, engine: &Engine, first: usize, out: &mut [u8]) -> Result<()> {
        // Each run's bytes in the spool, and its offset in `out`.
        let (mut runs, mut filled) = (Vec::new(), 0);
        while filled < out.len() {
            let run = self.blocks.run_at(first + filled / self.size);
            let (start, len) = (run.start * self.size, (run.len() * self.size).min(out.len() - filled));
            runs.push((start..start + len, filled));
            filled += len;
        }
        runs.sort_unstable_by_key(|(stored, _)| stored.start);
        for neighbours in runs.chunk_by(|(stored, _), (next, _)| stored.end == next.start) {
            let start = neighbours[0].0.start;
            let mut joined = Buffer::new(neighbours.iter().map(|(stored, _)| stored.len()).sum());
            self.spool.gather(engine, start, &mut joined)?;
            for (stored, offset) in neighbours {
                out[*offset..][..stored.len()].copy_from_slice(&joined[stored.start - start..stored.end - start]);
            }
        }
        Ok(())
    }
}
