//! The largest magnitudes of groups. A maximum is the same in any order, so these loops pick the fastest.

use super::scalar::Side;
use super::{Isa, Working, isa::vectorized};
use crate::tensor::{Form, Span};
use std::mem::swap;

/// Runs and cycles of this many elements repay a loop of their own.
const LONG: usize = 128;

/// Raises `peaks`, one per value of `span`, to cover its elements `x`. Returns false if an
/// element on that side is not finite. `room` has twice their length, for passes that read one half and write the other.
pub fn fold_peaks<T: Working>(isa: Isa, x: &[T], span: &Span, side: Side, peaks: &mut [T], room: &mut [T]) -> bool {
    assert!(x.len() == span.len && 2 * x.len() <= room.len() && peaks.len() == span.count);
    let run = match span.form {
        Form::Runs(run) => run,
        Form::Pattern { pattern, values } => return fold_pattern(isa, x, pattern, values, side, peaks),
    };
    let (count, cycles) = (span.count, span.len / (span.count * run));
    if run >= LONG || x.len() == run {
        return vectorized!(isa => x.chunks_exact(count * run).fold(true, |mut finite, cycle| {
            for (peak, run) in peaks.iter_mut().zip(cycle.chunks_exact(run)) {
                *peak = run.iter().fold(*peak, |peak, x| peak.higher(x.on_side(side)));
                finite &= peak.is_finite();
            }
            finite
        }));
    }
    let (of_runs, spare) = room.split_at_mut(room.len() / 2);
    let (x, side) = if run == 1 { (x, side) } else { (&*fold_runs(isa, x, run, side, [of_runs, spare]), Side::Above) };
    if count >= LONG || cycles == 1 {
        return merge_peaks(isa, x, side, peaks);
    }
    // Short cycles are folded many abreast, and then the later half of those onto the earlier.
    let mut abreast = [T::ZERO; 2 * LONG];
    let mut left = &mut abreast[..count * cycles.min(2 * LONG / count)];
    merge_peaks(isa, x, side, left);
    while left.len() > 4 * count {
        let (kept, rest) = left.split_at_mut((left.len() / count).div_ceil(2) * count);
        merge_peaks(isa, rest, Side::Above, kept);
        left = kept;
    }
    merge_peaks(isa, left, Side::Above, peaks)
}

fn fold_pattern<T: Working>(isa: Isa, x: &[T], pattern: &[u8], values: usize, side: Side, peaks: &mut [T]) -> bool {
    // One place of the pattern at a time, so that no step waits for the one before it.
    for (place, &index) in pattern.iter().enumerate() {
        for (peaks, x) in peaks.chunks_exact_mut(values).zip(x.chunks_exact(pattern.len())) {
            peaks[usize::from(index)] = peaks[usize::from(index)].higher(x[place].on_side(side));
        }
    }
    vectorized!(isa => peaks.iter().fold(T::ZERO, |highest, &peak| highest.higher(peak)).is_finite())
}

/// The peak of each short run, by passes over the whole batch: a loop per run would be mostly overhead.
fn fold_runs<'a, T: Working>(
    isa: Isa,
    x: &[T],
    mut run: usize,
    side: Side,
    [mut a, mut b]: [&'a mut [T]; 2],
) -> &'a mut [T] {
    let (runs, first) = (x.len() / run, &mut *a);
    if run.is_multiple_of(2) {
        run /= 2;
        halve(isa, x, side, first);
    } else {
        vectorized!(isa => first.iter_mut().zip(x).for_each(|(out, x)| *out = x.on_side(side)));
    }
    while run.is_multiple_of(2) {
        halve(isa, &a[..runs * run], Side::Above, b);
        swap(&mut a, &mut b);
        run /= 2;
    }
    if run > 1 {
        // Each element becomes the peak of a window that doubles, until two windows cover a run.
        let mut window = 1;
        while 2 * window < run {
            let (left, right, out) = (&*a, &a[window..runs * run], &mut *b);
            vectorized!(isa => for ((out, left), &right) in out.iter_mut().zip(left).zip(right) {
                *out = left.higher(right);
            });
            swap(&mut a, &mut b);
            window *= 2;
        }
        for (out, windows) in b.iter_mut().zip(a[..runs * run].chunks_exact(run)) {
            *out = windows[0].higher(windows[run - window]);
        }
        swap(&mut a, &mut b);
    }
    &mut a[..runs]
}

fn halve<T: Working>(isa: Isa, x: &[T], side: Side, out: &mut [T]) {
    vectorized!(isa => for (out, &[left, right]) in out.iter_mut().zip(x.as_chunks().0) {
        *out = left.on_side(side).higher(right.on_side(side));
    })
}

/// Raises each of `peaks` to cover its column of `x`. Returns false if an element on that side is not finite.
pub fn merge_peaks<T: Working>(isa: Isa, x: &[T], side: Side, peaks: &mut [T]) -> bool {
    vectorized!(isa => {
        let mut highest = T::ZERO;
        for row in x.chunks(peaks.len()) {
            for (peak, x) in peaks.iter_mut().zip(row) {
                (*peak, highest) = (peak.higher(x.on_side(side)), highest.higher(x.on_side(side)));
            }
        }
        highest.is_finite()
    })
}

/// Replaces NaN and the infinities by 0, and returns how many values were finite.
pub fn keep_finite<T: Working>(isa: Isa, x: &mut [T]) -> usize {
    vectorized!(isa => x.iter_mut().fold(0_u32, |finite, x| {
        let keep = x.is_finite();
        *x = x.only_if(keep);
        finite + u32::from(keep)
    }) as usize)
}

/// The `k`th highest magnitude on `side`, counted from 1, among finite values whose highest is `peak`.
///
/// It bisects the bits, counting with vectors, which beats a partition's branches and moves nothing.
pub fn kth_highest<T: Working>(isa: Isa, x: &[T], side: Side, k: usize, peak: T) -> T {
    vectorized!(isa => {
        // At least `k` values reach `low` (those on the other side count as 0), and fewer reach `high`.
        let (mut low, mut high) = (0, peak.bits() + 1);
        // The answer is usually within a few octaves of the peak, so the steps down start small.
        let mut stride = T::LEAST_NORMAL.bits();
        while k > 1 && high - low > 1 {
            let middle = high - stride.min((high - low) / 2);
            let pivot = T::of_bits(middle);
            match x.iter().fold(0_u32, |n, x| n + u32::from(x.on_side(side).is_at_least(pivot))) as usize {
                reached if reached < k => (high, stride) = (middle, stride.saturating_mul(2)),
                reached if reached > k => low = middle,
                _ => {
                    // The least of them is the answer. Inverted bits turn that into a maximum.
                    let invert = |x: T| T::of_bits(!x.bits()).abs();
                    let reaching = x.iter().map(|x| invert(x.on_side(side)).only_if(x.on_side(side).is_at_least(pivot)));
                    return invert(reaching.fold(T::ZERO, T::higher));
                }
            }
        }
        if k > 1 { T::of_bits(low) } else { peak }
    })
}
