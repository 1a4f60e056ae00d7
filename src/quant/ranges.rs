//! The range of each group, and the parameters that follow from it.

use super::{Derivation, Quantizer};
use crate::encoding::{Role, Sinks, Table, write_parameter};
use crate::engine::{Buffer, Data, Engine, Phase, lock};
use crate::kernel::scalar::{Recipe, ScaleType, Side};
use crate::kernel::{self, BATCH, BlockScales, Isa, Working, pieces};
use crate::tensor::{DType, Spread};
use anyhow::{Error, Result, anyhow, ensure};
use bytemuck::cast_slice_mut;
use std::ops::Range;
use std::sync::Mutex;

/// How far some groups reach from 0. [`Deriver::settle`] uses them up, and reuses their memory for the parameters.
pub struct Peaks<'a, T> {
    pub above: &'a mut [T],
    /// Empty if symmetric, and then `above` is for both sides.
    pub below: &'a mut [T],
    /// The index of the first group.
    pub first: usize,
}

impl<T: Working> Peaks<'_, T> {
    pub fn sides(&mut self) -> impl Iterator<Item = (Side, &mut [T])> {
        let upper = if self.below.is_empty() { Side::Both } else { Side::Above };
        [(upper, &mut *self.above), (Side::Below, &mut *self.below)].into_iter().filter(|(_, peaks)| !peaks.is_empty())
    }

    pub fn part(&mut self, groups: Range<usize>) -> Peaks<'_, T> {
        let own = groups.start - self.first..groups.end - self.first;
        Peaks {
            above: &mut self.above[own.clone()],
            below: self.below.get_mut(own).unwrap_or_default(),
            first: groups.start,
        }
    }
}

/// What finding the peaks of a batch needs besides its values.
pub struct ScanRoom<T> {
    /// The values with 0 in place of those that are not finite.
    finite: Buffer<T>,
    folding: Buffer<T>,
}

/// One tensor whose values count towards the ranges.
pub struct Sample {
    pub data: Data,
    pub spread: Spread,
}

pub struct Deriver<'a, T> {
    pub quantizer: &'a Quantizer,
    pub derivation: &'a Derivation,
    pub recipe: Recipe<T>,
    /// These take the recipe's place in a block format.
    pub blocks: Option<BlockScales>,
}

/// The error for the first of `x` that `refused` picks. `x` stands for `data` from the position `first` on.
pub fn no_code<T: Working>(data: &Data, first: usize, x: &[T], mut refused: impl FnMut(usize) -> bool) -> Error {
    let offset = (0..x.len()).find(|&offset| refused(offset)).unwrap_or(0);
    let advice = match x[offset] {
        x if x.is_nan() => "pass --nonfinite saturate to give NaN the zero point",
        _ => "an infinity can only saturate: pass --nonfinite saturate, and no --overflow wrap",
    };
    anyhow!("{} has no code; {advice}", data.culprit(first + offset, T::DTYPE, bytemuck::bytes_of(&x[offset])))
}

impl<'a, T: Working> Deriver<'a, T> {
    pub fn new(quantizer: &'a Quantizer, derivation: &'a Derivation) -> Self {
        Self { quantizer, derivation, recipe: derivation.recipe(&quantizer.scheme), blocks: None }
    }

    /// For a chunk of `len` elements.
    pub fn scan_room(&self, len: usize) -> ScanRoom<T> {
        let len = len.min(BATCH);
        ScanRoom {
            finite: Buffer::new(if self.quantizer.rule.admit_nan { len } else { 0 }),
            folding: Buffer::new(2 * len),
        }
    }

    /// Zeroed peaks for `groups`, at the start of `above` and `below`.
    pub fn peaks<'b>(&self, groups: Range<usize>, above: &'b mut [T], below: &'b mut [T]) -> Peaks<'b, T> {
        let (above, below) =
            (&mut above[..groups.len()], &mut below[..if self.recipe.symmetric { 0 } else { groups.len() }]);
        above.fill(T::ZERO);
        below.fill(T::ZERO);
        Peaks { above, below, first: groups.start }
    }

    /// Raises `peaks` to cover `x`, the elements of `sample` from the position `first` on.
    pub fn observe(
        &self,
        isa: Isa,
        sample: &Sample,
        first: usize,
        x: &[T],
        peaks: &mut Peaks<T>,
        ScanRoom { finite, folding }: &mut ScanRoom<T>,
    ) -> Result<()> {
        let origin = peaks.first;
        for (tile, mut x) in pieces(first..first + x.len(), BATCH).zip(x.chunks(BATCH)) {
            if self.quantizer.rule.admit_nan {
                finite[..x.len()].copy_from_slice(x);
                kernel::keep_finite(isa, &mut finite[..x.len()]);
                x = &finite[..x.len()];
            }
            for span in sample.spread.spans(tile.clone()) {
                for (side, peaks) in peaks.sides() {
                    let (own, peaks) = (&x[span.elements(tile.start)], &mut peaks[span.values(origin)]);
                    if !kernel::fold_peaks(isa, own, &span, side, peaks, folding) {
                        return Err(no_code(&sample.data, tile.start, x, |offset| !x[offset].is_finite()));
                    }
                }
            }
        }
        Ok(())
    }

    /// One pass over `sample` that raises the peaks of all groups.
    pub(super) fn scan(&self, engine: &Engine, sample: &Sample, all: &Mutex<Peaks<T>>) -> Result<()> {
        let (isa, dtype) = (engine.isa, sample.data.header.dtype);
        engine.run(sample.data.pass(Phase::Scan), |chunk| {
            let (mut wide, mut room) = (Buffer::new(chunk.len().min(BATCH)), self.scan_room(chunk.len()));
            sample.data.visit_elements(engine, chunk.clone(), |mut elements| {
                sample.spread.spans(chunk.clone()).try_for_each(|span| {
                    let (mut above, mut below) = (Buffer::new(span.count), Buffer::new(span.count));
                    let mut local = self.peaks(span.values(0), &mut above, &mut below);
                    for tile in pieces(span.elements(0), BATCH) {
                        let x = kernel::widened(isa, dtype, elements.tile(&tile), &mut wide);
                        self.observe(isa, sample, tile.start, x, &mut local, &mut room)?;
                    }
                    for ((_, all), (_, local)) in lock(all).sides().zip(local.sides()) {
                        kernel::merge_peaks(isa, local, Side::Above, &mut all[span.values(0)]);
                    }
                    Ok(())
                })
            })
        })
    }

    /// Turns peaks into parameters: `above` becomes the factors, and `below` the zero points. The scales to store are
    /// left in `scales`.
    pub fn settle<'b>(&'b self, isa: Isa, label: &str, peaks: Peaks<'b, T>, scales: &mut [T]) -> Result<Table<'b, T>> {
        match self.blocks {
            Some(blocks) => blocks.derive(isa, cast_slice_mut(peaks.above), cast_slice_mut(scales)),
            None => kernel::derive(isa, self.recipe, peaks.above, peaks.below, scales),
        }
        let fit =
            self.recipe.stored == ScaleType::Working || scales.iter().fold(true, |all, scale| all & scale.is_finite());
        ensure!(fit, "{label}: a scale is too large for the 16-bit float that must store it; scale the values down");
        Ok(Table { factor: peaks.above, zero: self.zero_points(peaks.below), first: peaks.first })
    }

    fn zero_points<'b>(&'b self, settled: &'b [T]) -> &'b [T] {
        if self.recipe.symmetric { std::slice::from_ref(&self.recipe.middle) } else { settled }
    }

    /// Writes the scales and zero points of settled groups.
    pub fn write(&self, engine: &Engine, groups: Range<usize>, scales: &[T], zeros: &[T], sinks: &Sinks) -> Result<()> {
        let code = self.quantizer.scheme.code;
        write_parameter(engine, scales, groups.clone(), code.scale.map_or(T::DTYPE, DType::Small), sinks[Role::Scale])?;
        let Some(sink) = sinks.get(Role::ZeroPoint) else { return Ok(()) };
        write_parameter(engine, self.zero_points(zeros), groups, code.storage(), sink)
    }
}
