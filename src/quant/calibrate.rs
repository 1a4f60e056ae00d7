//! `--calibrate percentile` and `mse`, which narrow the ranges that a scan has found.
//!
//! Both need a group's values together, so scattered groups are first made contiguous. Short groups are then
//! worked on in memory, many to a job. Long ones are in `long_groups.rs`.

use super::ranges::{Deriver, Peaks, Sample};
use super::{Calibration, Origin, Quantizer};
use crate::engine::{Buffer, Data, Engine, Pass, Phase, lock};
use crate::files::{ParamsFile, Target, Tensor};
use crate::kernel::scalar::{Search, Side};
use crate::kernel::{self, Working, with_real};
use crate::tensor::{DType, Groups, Order, Spread, bracketed};
use anyhow::{Context, Result, bail, ensure};
use std::ops::Range;
use std::sync::Mutex;

/// The most values of a group that is held in memory.
const SHORT: usize = 1 << 18;

/// The samples with each group's values side by side.
pub(super) struct Gathered {
    pub samples: Vec<Sample>,
    /// The blocks along the axis and the length of the axes inside it, if gathering swapped the two.
    swapped: Option<(usize, usize)>,
}

impl Gathered {
    fn new(engine: &Engine, quantizer: &Quantizer, samples: &[Sample]) -> Result<Self> {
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
    fn original(&self, group: usize) -> usize {
        let Some((blocks, inner)) = self.swapped else { return group };
        let (outer, within) = (group / (blocks * inner), group % (blocks * inner));
        (outer * blocks + within % blocks) * inner + within / blocks
    }

    pub fn size(&self, group: usize) -> usize {
        self.samples.iter().map(|sample| sample.spread.positions_of(group).len()).sum()
    }

    /// Lends the values of `groups`, with where each group ends in them.
    fn visit<T: Working>(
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

/// How many of `count` values reach their `percent`th percentile, as NumPy's `inverted_cdf` ranks them.
pub(super) fn rank_from_top(count: usize, percent: f64) -> usize {
    count + 1 - ((count as f64 * (percent / 100.0)).ceil() as usize).clamp(1, count.max(1))
}

impl<T: Working> Deriver<'_, T> {
    pub(super) fn search(&self) -> Search<T> {
        Search { recipe: self.recipe, rule: self.quantizer.rule }
    }

    /// The percentile of a group on each side, or its whole range where that would leave none.
    pub(super) fn percentile(
        &self,
        [above, below]: [T; 2],
        mut kth: impl FnMut(Side, T) -> Result<T>,
    ) -> Result<[T; 2]> {
        let range = match self.recipe.symmetric {
            true => [kth(Side::Both, above)?, T::ZERO],
            false => [kth(Side::Above, above)?, kth(Side::Below, below)?],
        };
        Ok(if range == [T::ZERO; 2] { [above, below] } else { range })
    }

    pub(super) fn narrow_ranges(&self, engine: &Engine, samples: &[Sample], all: &Mutex<Peaks<T>>) -> Result<()> {
        let (calibration, count) = (self.derivation.calibration, lock(all).above.len());
        if calibration == Calibration::MinMax || samples.iter().all(|sample| sample.data.header.count() == 0) {
            return Ok(());
        }
        let gathered = Gathered::new(engine, self.quantizer, samples)?;
        let narrow = |groups: Range<usize>| {
            let places: Vec<usize> = groups.clone().map(|group| gathered.original(group)).collect();
            let peaks = lock(all);
            let pick = |peaks: &[T]| places.iter().map(|&place| peaks.get(place).copied().unwrap_or(T::ZERO)).collect();
            let (mut above, mut below): (Vec<T>, Vec<T>) = (pick(peaks.above), pick(peaks.below));
            drop(peaks);
            if gathered.size(0) > SHORT {
                [above[0], below[0]] = self.narrow_long(engine, &gathered, groups.start, [above[0], below[0]])?;
            } else {
                gathered.visit(engine, groups, |x, ends| self.narrow_short(engine, x, ends, &mut above, &mut below))?;
            }
            for ((_, peaks), narrowed) in lock(all).sides().zip([above, below]) {
                places.iter().zip(narrowed).for_each(|(&place, peak)| peaks[place] = peak);
            }
            Ok(())
        };
        let size = gathered.size(0);
        if size > SHORT {
            return (0..count).try_for_each(|group| narrow(group..group + 1));
        }
        let chunk = (engine.backend.tile().max(1 << 16) / size).max(1);
        engine.run(Pass { phase: Phase::Calibrate, count, size: size * size_of::<T>(), chunk }, narrow)
    }

    fn narrow_short(&self, engine: &Engine, x: &[T], ends: &[u32], above: &mut [T], below: &mut [T]) -> Result<()> {
        let bounds = || [0].iter().chain(ends).zip(ends).map(|(&start, &end)| start as usize..end as usize);
        let (mut cleaned, mut counts): (Vec<T>, Vec<usize>) =
            (Vec::new(), bounds().map(|bounds| bounds.len()).collect());
        if self.quantizer.rule.admit_nan {
            cleaned = x.to_vec();
            counts = bounds().map(|bounds| kernel::keep_finite(engine.isa, &mut cleaned[bounds])).collect();
        }
        let x = if cleaned.is_empty() { x } else { &cleaned };
        if let Calibration::Percentile(percent) = self.derivation.calibration {
            for (group, bounds) in bounds().enumerate() {
                let (x, k) = (&x[bounds], rank_from_top(counts[group], percent));
                let kth = |side, peak| Ok(kernel::kth_highest(engine.isa, x, side, k, peak));
                [above[group], below[group]] = self.percentile([above[group], below[group]], kth)?;
            }
            return Ok(());
        }
        let mut fractions = vec![T::ZERO; ends.len()];
        engine.backend.best_fractions(&self.search(), x, ends, [above, below], &mut fractions)?;
        for peaks in [above, below] {
            peaks.iter_mut().zip(&fractions).for_each(|(peak, &fraction)| *peak = *peak * fraction);
        }
        Ok(())
    }
}

impl Quantizer {
    /// Writes one set of parameters for all of `tensors` to `target`.
    pub fn calibrate(&self, engine: &Engine, tensors: &[Tensor], target: &Target) -> Result<()> {
        let (Origin::Derived(derivation), [first, ..]) = (&self.origin, tensors) else {
            bail!("there is nothing to derive")
        };
        let follow = derivation.style.codes_follow_from_scale();
        ensure!(follow, "this --like makes codes that do not follow from the stored scale; use it with `quantize`");
        let double = tensors.iter().any(|tensor| self.working(tensor.header.dtype) == DType::F64);
        let parameter = |tensor: &Tensor| {
            tensor.ensure_plain()?;
            let groups = self.groups(&tensor.header).with_context(|| tensor.label.clone())?;
            anyhow::Ok((
                groups,
                groups.parameter(&tensor.header.in_order(Order::C), if double { DType::F64 } else { DType::F32 }),
            ))
        };
        let (scale, blocks) = (parameter(first)?.1, self.scheme.grouping.block.is_some());
        let open = |tensor: &Tensor| {
            let (groups, own) = parameter(tensor)?;
            let agree = if blocks { tensor.header.shape() == first.header.shape() } else { own == scale };
            let [a, b] =
                [first, tensor].map(|tensor| format!("{} is {}", tensor.label, bracketed(tensor.header.shape())));
            ensure!(
                agree,
                "{a} and {b}, but their {} must agree",
                if blocks { "shapes" } else { "lengths along --axis" }
            );
            let data = if blocks { tensor.in_order(Order::C) } else { tensor.clone() }.open(engine)?;
            Ok(Sample { spread: Spread::of_groups(&data.header, groups), data })
        };
        let samples: Vec<Sample> = tensors.iter().map(open).collect::<Result<_>>()?;
        let headers = [&scale, &scale.with_dtype(self.scheme.code.storage())];
        ParamsFile::write(target, (&self.scheme, headers), false, |sinks| {
            with_real!(double, T => {
                Deriver::<T>::new(self, derivation).table(engine, &samples, scale.count(), sinks)?;
            });
            Ok(0)
        })
    }
}
