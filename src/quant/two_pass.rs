//! Deriving all the parameters before any code is made, for groups that a chunk does not hold whole, and for the
//! calibrations that look at a group more than once.

use super::ranges::{Deriver, Peaks, Sample};
use crate::encoding::{Column, Lookup, Sinks};
use crate::engine::{Buffer, Engine, Pass, Phase, zeros};
use crate::kernel::Working;
use anyhow::Result;
use std::sync::Mutex;

impl<T: Working> Deriver<'_, T> {
    /// Derives and writes the parameters of `groups` groups, from all the samples as if they were one.
    pub fn lookup(&self, engine: &Engine, samples: &[Sample], groups: usize, sinks: &Sinks) -> Result<Lookup<T>> {
        let mut above: Vec<T> = zeros(groups);
        let mut below: Vec<T> = zeros(if self.recipe.symmetric { 0 } else { groups });
        let all = Mutex::new(Peaks { above: &mut above, below: &mut below, first: 0 });
        let sizes: Vec<usize> = samples.iter().map(|sample| sample.data.header.bytes()).collect();
        engine.map_tensors(&sizes, |engine, index| self.scan(engine, &samples[index], &all))?;
        self.shrink_ranges(engine, samples, &all)?;
        let pass = Pass { chunk: 1 << 16, ..Pass::new(Phase::Calibrate, groups, size_of::<T>()) };
        let belows = below.chunks_mut(pass.chunk).chain(std::iter::repeat_with(Default::default));
        let parts = above.chunks_mut(pass.chunk).zip(belows).zip((0..).step_by(pass.chunk));
        engine.run_parts(
            pass,
            parts.map(|((above, below), first)| Peaks { above, below, first }),
            |range, peaks| {
                let mut scales = Buffer::new(range.len());
                let table = self.settle(engine.isa, &samples[0].data.label, peaks.part(range.clone()), &mut scales)?;
                self.write(engine, range, &scales, table.zero, sinks)
            },
        )?;
        let zero = if self.recipe.symmetric { vec![self.recipe.middle] } else { below };
        Ok(Lookup { factor: Column::Held(above), zero: Column::Held(zero) })
    }
}
