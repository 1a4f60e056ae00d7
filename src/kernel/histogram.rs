//! Histograms. Vectors find the bins, and also count them where there are few.

use super::scalar::{Real, Side};
use super::{Isa, Working, isa::vectorized};

pub const BINS: usize = 1 << 16;
pub const ROWS: usize = 16;
const STAGE: usize = 256;

/// Counts each finite `x` in the row nearest to `x * factor + offset`, or else in the nearer of 0 and `last`.
pub fn count_rows(isa: Isa, x: &[f64], factor: f64, offset: f64, last: usize, counts: &mut [u64; ROWS]) {
    const LANES: usize = 64;
    vectorized!(isa => for x in x.chunks(16 * LANES) {
        let mut rows = [[u8::MAX; LANES]; 16];
        for (row, &x) in rows.as_flattened_mut().iter_mut().zip(x) {
            let nearest = (x * factor + offset).at_least(0.0).at_most(last as f64);
            *row = (if Real::is_finite(x) { nearest } else { ROWS as f64 } + f64::SHIFT).bits() as u8;
        }
        for (row, count) in (0..).zip(counts.iter_mut()) {
            let mut lanes = [0_u8; LANES];
            for rows in &rows[..x.len().div_ceil(LANES)] {
                lanes.iter_mut().zip(rows).for_each(|(lane, &found)| *lane += u8::from(found == row));
            }
            *count += lanes.iter().map(|&lane| u64::from(lane)).sum::<u64>();
        }
    })
}

/// Counts each finite `x` in the bin nearest to `x / width + offset`, or else in the nearer end.
pub fn count_bins<T: Working>(isa: Isa, x: &[T], width: T, offset: T, counts: &mut [u32]) {
    assert!(counts.len().is_power_of_two() && counts.len() <= BINS);
    let last = T::of((counts.len() - 1) as f64);
    vectorized!(isa => {
        let (mut bins, mask) = ([0; STAGE], counts.len() - 1);
        for x in x.chunks(STAGE) {
            for (bin, &x) in bins.iter_mut().zip(x) {
                *bin = ((x / width + offset).at_least(T::ZERO).at_most(last) + T::SHIFT).bits() as u32;
            }
            bins[..x.len()].iter().for_each(|&bin| counts[bin as usize & mask] += 1);
        }
    })
}

/// One pass of a radix select: counts the 16 bits above `shift` of the magnitudes on `side` whose higher
/// bits are those of `prefix`. Magnitudes of 0 are left out.
pub fn count_digits<T: Working>(isa: Isa, x: &[T], side: Side, prefix: u64, shift: u32, counts: &mut [u32]) {
    let last = (prefix | ((0x1_0000_u128 << shift) - 1) as u64).min(T::MAX.bits());
    let (least, most) = (T::of_bits(prefix.max(1)), T::of_bits(last));
    let wanted = move |x: T| x.on_side(side).is_at_least(least) & x.on_side(side).is_at_most(most);
    vectorized!(isa => for x in x.chunks(STAGE / 4) {
        if x.iter().fold(false, |any, &x| any | wanted(x)) {
            let (mut digits, mut weights) = ([0; STAGE / 4], [0; STAGE / 4]);
            for ((digit, weight), &x) in digits.iter_mut().zip(&mut weights).zip(x) {
                (*digit, *weight) = ((x.on_side(side).bits() >> shift) as u16, u32::from(wanted(x)));
            }
            let counts = &mut counts[..BINS];
            digits.iter().zip(weights).for_each(|(&digit, weight)| counts[usize::from(digit)] += weight);
        }
    })
}
