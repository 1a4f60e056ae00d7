//! Bringing each group's values together, for the calibrations that need them so.

use super::Quantizer;
use super::ranges::Sample;
use crate::engine::{Buffer, Data, Engine};
use crate::kernel::Working;
use crate::tensor::{Groups, Spread};
use anyhow::Result;
use std::ops::Range;

/// The samples with each group's values side by side.
pub(super) struct Gathered {
    pub samples: Vec<Sample>,
    /// The blocks along the axis and the length of the axes inside it, if gathering swapped the two.
    swapped: Option<(usize, usize)>,
}

impl Gathered {
    pub fn new(engine: &Engine, quantizer: &Quantizer, samples: &[Sample]) -> Result<Self> {
        let (mut gathered, mut swapped) = (Vec::new(), None);
        for Sample { data, spread } in samples.iter().filter(|sample| sample.data.header.count() > 0) {
            let groups = quantizer.groups(&data.header)?;
            let extents @ [outer, n, inner] = groups.extents(&data.header);
            let permuted = |axes: [usize; 3]| Data::permuted(data.clone(), engine, &extents, &axes);
            let (data, spread) = match groups {
                _ if spread.is_contiguous() => (data.clone(), spread.clone()),
                Groups::Block { size, .. } => {
                    swapped = Some((n.div_ceil(size.get()), inner));
                    (permuted([0, 2, 1])?, Spread::of_extents([outer * inner, n, 1], Some(size.get())))
                }
                _ => (permuted([1, 0, 2])?, Spread::of_extents([1, n, outer * inner], None)),
            };
            gathered.push(Sample { data, spread });
        }
        Ok(Self { samples: gathered, swapped })
    }

    /// Which of the tensor's groups is the `group`th here.
    pub fn original(&self, group: usize) -> usize {
        let Some((blocks, inner)) = self.swapped else { return group };
        let (outer, within) = (group / (blocks * inner), group % (blocks * inner));
        (outer * blocks + within % blocks) * inner + within / blocks
    }

    pub fn size(&self, group: usize) -> usize {
        self.samples.iter().map(|sample| sample.spread.positions_of(group).len()).sum()
    }

    /// Lends the values of `groups`, with where each group ends in them.
    pub fn visit<T: Working>(
        &self,
        engine: &Engine,
        groups: Range<usize>,
        work: impl FnOnce(&[T], &[u32]) -> Result<()>,
    ) -> Result<()> {
        let extent = |sample: &Sample| {
            sample.spread.positions_of(groups.start).start..sample.spread.positions_of(groups.end - 1).end
        };
        let mut end = 0;
        let ends = groups.clone().map(|group| {
            end += self.size(group) as u32;
            end
        });
        let ends: Vec<u32> = ends.collect();
        if let [sample] = &self.samples[..] {
            return sample.data.visit_as(engine, extent(sample), |x| work(x, &ends));
        }
        let (mut all, mut filled) = (Buffer::of::<T>(end as usize), [&[0], &ends[..]].concat());
        for sample in &self.samples {
            sample.data.visit_as(engine, extent(sample), |mut x: &[T]| {
                for (group, filled) in groups.clone().zip(&mut filled) {
                    let values = x.split_off(..sample.spread.positions_of(group).len()).unwrap_or_default();
                    all.values()[*filled as usize..][..values.len()].copy_from_slice(values);
                    *filled += values.len() as u32;
                }
                Ok(())
            })?;
        }
        work(all.values(), &ends)
    }
}
