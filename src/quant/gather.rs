//! Bringing each group's values together, for the calibrations that need them so.
//!
//! A group is read from every sample in turn. Thousands of small samples would make that thousands of small reads per
//! group, so they are first joined into a few large ones.

use super::ranges::Sample;
use super::{Calibration, Quantizer};
use crate::engine::{Buffer, Data, Engine};
use crate::kernel::Working;
use crate::tensor::{Groups, Header, Order, Spread};
use anyhow::Result;
use std::ops::Range;

/// Small samples are joined until they have about this many values.
const JOINED: usize = 1 << 18;
/// So few samples are not worth joining.
const FEW: usize = 8;

/// Values with each group's side by side. Every group has `copies` times as many as [`Gathered::unit`] gives it.
#[derive(Clone)]
pub(super) struct Share {
    pub data: Data,
    copies: usize,
}

pub(super) struct Gathered {
    pub shares: Vec<Share>,
    /// The groups of the least tensor that could be a sample.
    unit: Spread,
    /// The sum of the shares' copies.
    copies: usize,
    /// The blocks along the axis and the length of the axes inside it, if gathering swapped the two.
    swapped: Option<(usize, usize)>,
}

impl Gathered {
    /// Some of `samples` have values, and those have `count` groups.
    pub fn new<T: Working>(
        engine: &Engine,
        quantizer: &Quantizer,
        calibration: Calibration,
        samples: &[Sample],
        count: usize,
    ) -> Result<Self> {
        let samples = Vec::from_iter(samples.iter().filter(|sample| sample.data.header.count() > 0));
        let (first, mut swapped) = (samples[0], None);
        let (unit, unit_len) = match quantizer.groups(&first.data.header)? {
            Groups::Block { .. } if first.spread.is_contiguous() => (first.spread.clone(), first.data.header.count()),
            groups @ Groups::Block { size, .. } => {
                let [outer, n, inner] = groups.extents(&first.data.header);
                swapped = Some((n.div_ceil(size.get()), inner));
                (Spread::of_extents([outer * inner, n, 1], Some(size.get())), first.data.header.count())
            }
            _ => (Spread::of_extents([1, count, 1], None), count),
        };
        let mut batches: Vec<(usize, Vec<&Sample>)> = Vec::new();
        for &sample in &samples {
            let len = sample.data.header.count();
            match batches.last_mut().filter(|(total, _)| total + len <= 2 * JOINED && count > 1 && samples.len() > FEW)
            {
                Some((total, batch)) => {
                    *total += len;
                    batch.push(sample);
                }
                None => batches.push((len, vec![sample])),
            }
        }
        let of_shares = |shares: Vec<Share>| Self {
            copies: shares.iter().map(|share| share.copies).sum(),
            shares,
            unit: unit.clone(),
            swapped,
        };
        let sizes = Vec::from_iter(batches.iter().map(|(len, _)| len * size_of::<T>()));
        let shares = engine.map_tensors(&sizes, |engine, index| {
            let shares = batches[index].1.iter().map(|sample| {
                let data = side_by_side(engine, quantizer, calibration, sample)?;
                Ok(Share { copies: data.header.count() / unit_len, data })
            });
            of_shares(shares.collect::<Result<_>>()?).joined::<T>(engine, count)
        })?;
        Ok(of_shares(shares))
    }

    /// All the shares as one.
    fn joined<T: Working>(&self, engine: &Engine, groups: usize) -> Result<Share> {
        let [first, _, ..] = &self.shares[..] else { return Ok(self.shares[0].clone()) };
        let header = Header::flat(T::DTYPE, self.shares.iter().map(|share| share.data.header.count()).sum());
        let data = Data::spooled(header, first.data.label.clone(), |sink| {
            self.visit::<T>(engine, 0..groups, |x, _| sink(0, bytemuck::cast_slice(x)))
        })?;
        Ok(Share { data, copies: self.copies })
    }

    /// Which of the tensor's groups is the `group`th here.
    pub fn original(&self, group: usize) -> usize {
        let Some((blocks, inner)) = self.swapped else { return group };
        let (outer, within) = (group / (blocks * inner), group % (blocks * inner));
        (outer * blocks + within % blocks) * inner + within / blocks
    }

    pub fn size(&self, group: usize) -> usize {
        self.unit.positions_of(group).len() * self.copies
    }

    /// Where `share` has the values of `groups`.
    pub fn positions(&self, share: &Share, groups: Range<usize>) -> Range<usize> {
        self.unit.positions_of(groups.start).start * share.copies
            ..self.unit.positions_of(groups.end - 1).end * share.copies
    }

    /// Lends the values of `groups`, with where each group ends in them.
    pub fn visit<T: Working>(
        &self,
        engine: &Engine,
        groups: Range<usize>,
        work: impl FnOnce(&[T], &[u32]) -> Result<()>,
    ) -> Result<()> {
        let (lens, mut end) = (Vec::from_iter(groups.clone().map(|group| self.unit.positions_of(group).len())), 0);
        let ends = lens.iter().map(|len| {
            end += (len * self.copies) as u32;
            end
        });
        let ends: Vec<u32> = ends.collect();
        if let [share] = &self.shares[..] {
            return share.data.visit_as(engine, self.positions(share, groups), |x| work(x, &ends));
        }
        let (mut all, mut filled) = (Buffer::new(end as usize), [&[0], &ends[..]].concat());
        for share in &self.shares {
            share.data.visit_as(engine, self.positions(share, groups.clone()), |mut x: &[T]| {
                for (len, filled) in lens.iter().zip(&mut filled) {
                    let values = x.split_off(..len * share.copies).unwrap_or_default();
                    all[*filled as usize..][..values.len()].copy_from_slice(values);
                    *filled += values.len() as u32;
                }
                Ok(())
            })?;
        }
        work(&all, &ends)
    }
}

/// The values of `sample`, one group after another.
fn side_by_side(engine: &Engine, quantizer: &Quantizer, calibration: Calibration, sample: &Sample) -> Result<Data> {
    let (mut data, groups) = (sample.data.clone(), quantizer.groups(&sample.data.header)?);
    // A sum depends on the order of its terms, so a group that spans several axes is always summed in C order.
    let rank = data.header.shape().len();
    let spans_axes = matches!((groups, rank), (Groups::Tensor, _) | (Groups::Axis(_), 3..));
    if calibration == Calibration::Mse && spans_axes {
        data = data.in_order(engine, Order::C)?;
    }
    let extents = groups.extents(&data.header);
    match groups {
        _ if Spread::of_groups(&data.header, groups).is_contiguous() => Ok(data),
        Groups::Block { .. } => data.permuted(engine, &extents, &[0, 2, 1]),
        _ => data.permuted(engine, &extents, &[1, 0, 2]),
    }
}
