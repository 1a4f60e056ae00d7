//! From ranges to parameters, and the search for the best range.

use super::scalar::{Group, Recipe, Rounder, Rounding, Search, with_constant_mode};
use super::{Isa, Operand, Working, dot, isa::vectorized, pieces};

/// Turns peaks into parameters in place: `above` into factors, and `below` (empty if symmetric) into zero points.
pub fn derive<T: Working>(isa: Isa, recipe: Recipe<T>, above: &mut [T], below: &mut [T], scales: &mut [T]) {
    vectorized!(isa => if recipe.symmetric {
        for (above, scale) in above.iter_mut().zip(scales) {
            Group { scale: *scale, factor: *above, .. } = recipe.derive(*above, T::ZERO);
        }
    } else {
        for ((above, below), scale) in above.iter_mut().zip(below).zip(scales) {
            Group { scale: *scale, factor: *above, zero: *below } = recipe.derive(*above, *below);
        }
    })
}

/// [`Search::best_fraction`] of each group of `x`. The groups end at `ends`, and have the peaks `above` and `below`.
pub fn best_fractions<T: Working>(
    isa: Isa,
    search: &Search<T>,
    x: &[T],
    ends: &[u32],
    [above, below]: [&[T]; 2],
    out: &mut [T],
) {
    let (search, mode) = (*search, search.rule.mode);
    with_constant_mode!(mode => vectorized!(isa => {
        let (rounder, mut start) = (Rounder { mode, native: isa.rounds_natively() }, 0);
        for (group, &end) in ends.iter().enumerate() {
            out[group] = search.best_fraction(&x[start..end as usize], above[group], below[group], rounder);
            start = end as usize;
        }
    }))
}

/// The weighted squared error of `x` under one candidate, in units of its scale.
pub fn total_loss<T: Working>(isa: Isa, search: &Search<T>, x: &[T], weights: Operand<T>, group: Group<T>) -> f64 {
    const STAGE: usize = 1024;
    let (search, mode) = (*search, search.rule.mode);
    let mut room = [T::ZERO; STAGE];
    let sums = pieces(0..x.len(), STAGE).map(|piece| {
        let (x, losses) = (&x[piece.clone()], &mut room[..piece.len()]);
        with_constant_mode!(mode => vectorized!(isa => for (loss, &x) in losses.iter_mut().zip(x) {
            *loss = search.loss(x, group.factor, group.zero, Rounder { mode, native: isa.rounds_natively() });
        }));
        dot(isa, &room[..piece.len()], weights.slice(piece)).wide()
    });
    sums.sum()
}
