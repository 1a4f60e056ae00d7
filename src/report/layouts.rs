//! Comparing again with the axes in another order: to find a layout that was mixed up, or the worst index of an axis.

use super::compare::{Criterion, compare_tensors};
use crate::encoding::Tensor;
use crate::engine::Engine;
use crate::layout::Rearrangement;
use crate::tensor::{Grouping, Groups};
use anyhow::Result;

/// Every order of up to 120 is measured, so the tensors must be small.
const MAX_RANK: usize = 5;
const MAX_COUNT: usize = 1 << 22;
/// Values in the wrong places stay well below this.
const CONVINCING_DB: f64 = 15.0;

fn orders(rank: usize) -> Vec<Vec<usize>> {
    (0..rank).fold(vec![Vec::new()], |begun, _| {
        let longer = |order: Vec<usize>| {
            Vec::from_iter((0..rank).filter(|axis| !order.contains(axis)).map(|axis| [&order[..], &[axis]].concat()))
        };
        begun.into_iter().flat_map(longer).collect()
    })
}

/// The axes for a `transpose` of `a` that gives `b`, and whether that was seen in the values and not just the shapes.
/// `b` is a `dump` if its shape was only assumed.
pub fn fitting_transpose(engine: &Engine, a: &Tensor, b: &Tensor, dump: bool) -> Option<(Vec<usize>, bool)> {
    let (shape, mut tried) = (a.header.shape(), Vec::new());
    let shape_of = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| shape[axis]));
    let possible =
        |axes: &Vec<usize>| a.header.count() == b.header.count() && (dump || shape_of(axes) == b.header.shape());
    let mut first = None;
    for axes in orders(if shape.len() <= MAX_RANK { shape.len() } else { 0 }).into_iter().filter(possible) {
        // Axes of length 1 move no value.
        let moving = Vec::from_iter(axes.iter().copied().filter(|&axis| shape[axis] > 1));
        if tried.contains(&moving) || (moving.is_sorted() && shape == b.header.shape()) || axes.len() < shape.len() {
            continue;
        }
        tried.push(moving);
        first.get_or_insert(axes.clone());
        let measure = || {
            let (a, b) = (Rearrangement::of_axes(&axes).apply(a)?, Rearrangement::of_shape(&shape_of(&axes)).apply(b)?);
            compare_tensors(engine, [&a, &b], Criterion::MinSqnr(0.0), false)
        };
        if a.header.count() <= MAX_COUNT && matches!(measure(), Ok((Some(errors), _)) if errors.sqnr_db > CONVINCING_DB)
        {
            return Some((axes, true));
        }
    }
    first.filter(|_| shape != b.header.shape()).map(|axes| (axes, false))
}

/// The index along `axis` with the least SQNR, and that.
pub fn worst_channel(
    engine: &Engine,
    sides: [&Tensor; 2],
    axis: i64,
    criterion: Criterion,
) -> Result<Option<(usize, f64)>> {
    let shape = sides[0].header.shape();
    let Groups::Axis(axis) = Grouping::along(Some(axis), None).resolve(shape)? else { return Ok(None) };
    let layout = Rearrangement::of_axes(&Vec::from_iter(
        [axis].into_iter().chain((0..shape.len()).filter(|&other| other != axis)),
    ));
    let [a, b] = sides.map(|side| layout.apply(&side.encoding.block().map_or(side.clone(), |_| side.numbers().into())));
    Ok(compare_tensors(engine, [&a?, &b?], criterion, false)?.0.map(|errors| errors.worst_row))
}
