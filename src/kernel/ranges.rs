//! From ranges to parameters, and the search for the best range.

use super::scalar::{Recipe, Rounding, Search, with_constant_mode};
use super::{Isa, Level, Operand, Working, dot, isa::vectorized, pieces};

/// See [`Recipe::derive`].
pub fn derive<T: Working>(isa: Isa, recipe: Recipe<T>, above: &mut [T], below: &mut [T], scales: &mut [T]) {
    assert!(above.len() == scales.len() && (recipe.symmetric || below.len() == scales.len()));
    vectorized!(isa => recipe.derive(above, below, scales))
}

/// [`Search::best_fraction`] of each group of `x`. The groups end at `ends`, and have the peaks `above` and `below`.
pub fn best_fractions<T: Working>(
    isa: Isa,
    search: &Search<T>,
    x: &[T],
    ends: &[u32],
    above: &[T],
    below: &[T],
    out: &mut [T],
) {
    assert!([above.len(), below.len(), out.len()] == [ends.len(); 3]);
    let search = *search;
    // Division is no faster on AVX-512, and its wide loads stall on the stores that set up each group.
    let isa = Level::Avx2.detect().filter(|_| isa.level() == Level::Avx512).unwrap_or(isa);
    with_constant_mode!(search.rule.mode, MODE => vectorized!(isa => {
        let (rounder, mut start) = (isa.rounder(MODE), 0);
        for (group, &end) in ends.iter().enumerate() {
            out[group] = search.best_fraction(&x[start..end as usize], above[group], below[group], rounder);
            start = end as usize;
        }
    }))
}

/// The weighted squared error of `x` under one candidate, in units of its scale.
pub fn total_loss<T: Working>(isa: Isa, search: &Search<T>, x: &[T], weights: Operand<T>, factor: T, zero: T) -> f64 {
    const STAGE: usize = 1024;
    let search = *search;
    let mut room = [T::ZERO; STAGE];
    let sums = pieces(0..x.len(), STAGE).map(|piece| {
        let (x, losses) = (&x[piece.clone()], &mut room[..piece.len()]);
        with_constant_mode!(search.rule.mode, MODE => vectorized!(isa => for (loss, &x) in losses.iter_mut().zip(x) {
            *loss = search.loss(x, factor, zero, isa.rounder(MODE));
        }));
        dot(isa, &room[..piece.len()], weights.slice(piece)).wide()
    });
    sums.sum()
}
