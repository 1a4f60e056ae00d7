//! A tensor of any size with its axes reordered, in bounded memory.
//!
//! The tensor is cut into blocks that are long both along the source's fastest axes and along the target's. Each
//! is reordered in memory and spooled whole, and a reader collects its range from the blocks that it crosses. So
//! only reads are scattered: they cost less than writes, and do not wait for each other.

use super::{Buffer, CHUNK, Engine, Pass, Phase, Region, Sink, Space};
use crate::kernel::{self, Axis, pieces, with_word};
use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// A block is at least this long in the target's order, which repays a system call.
const RUN_BYTES: usize = 1024;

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

impl Blocks {
    /// Blocks for a spool are long in the source, and those that are written where they belong in the target.
    fn new(size: usize, shape: &[usize], new_axes: &[usize], spooled: bool) -> Self {
        let kept: Vec<usize> = new_axes.iter().rev().copied().filter(|&axis| shape[axis] > 1).collect();
        let (from, to) = (strides(shape, (0..shape.len()).rev()), strides(shape, kept.iter().copied()));
        let axes: Vec<Axis> = kept.iter().map(|&a| Axis { len: shape[a], from: from[a], to: to[a] }).collect();
        let mut source_order: Vec<usize> = (0..axes.len()).collect();
        source_order.sort_by_key(|&axis| axes[axis].from);
        let mut sides = vec![1; axes.len()];
        let mut grow = |axis: usize, volume: usize| {
            let others = sides.iter().product::<usize>() / sides[axis];
            sides[axis] = (volume / others).clamp(sides[axis], axes[axis].len);
        };
        let target_order = Vec::from_iter(0..axes.len());
        let (short, long) = if spooled { (&target_order, &source_order) } else { (&source_order, &target_order) };
        // A scattered write costs more than missing the cache does, so long rows of the target get a larger block.
        let has_long_rows = !spooled && axes.first().is_some_and(|fastest| fastest.len * RUN_BYTES > CHUNK);
        let (run, volume) = if has_long_rows { (2 * RUN_BYTES, 8 * CHUNK) } else { (RUN_BYTES, CHUNK) };
        short.iter().for_each(|&axis| grow(axis, run / size));
        long.iter().for_each(|&axis| grow(axis, volume / size));
        Self { axes, sides, source_order }
    }

    /// How many blocks there are along each axis.
    fn grid(&self) -> impl Iterator<Item = usize> {
        self.axes.iter().zip(&self.sides).map(|(axis, side)| axis.len.div_ceil(*side))
    }

    /// The indices of a block on each axis.
    fn extents(&self, mut block: usize) -> Vec<Range<usize>> {
        let extent = |((axis, side), count): ((&Axis, &usize), usize)| {
            let start = block % count * side;
            block /= count;
            start..axis.len.min(start + side)
        };
        self.axes.iter().zip(&self.sides).zip(self.grid()).map(extent).collect()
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
        if bytes <= CHUNK {
            return self.reorder_into(engine, source, size, extents, &after, &mut moved).map(|()| moved);
        }
        // A large block is read in slabs that fit the cache.
        let (start, mut slab) = (extents[0].start, extents.to_vec());
        for piece in pieces(extents[0].clone(), (CHUNK / 8 / (bytes / lens[0])).max(1)) {
            slab[0] = piece;
            self.reorder_into(engine, source, size, &slab, &after, &mut moved[(slab[0].start - start) * size..])?;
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
    let count = blocks.grid().product();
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
        let count = blocks.grid().product();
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
