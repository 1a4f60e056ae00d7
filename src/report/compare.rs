//! `compare`: pairs the tensors of two files and judges each pair.

use super::errors::{Errors, Pair};
use super::values::Values;
use crate::engine::Engine;
use crate::files::{Entry, Input, Original, Tensor};
use crate::kernel::{Tolerance, pieces};
use crate::quant::Given;
use crate::tensor::{Order, bracketed};
use anyhow::Result;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy)]
pub enum Criterion {
    Tolerance(Tolerance),
    MinSqnr(f64),
}

pub struct Comparison {
    pub name: String,
    pub count: Option<usize>,
    pub errors: Option<Errors>,
    /// A difference that is not one of values.
    pub problem: Option<String>,
    pub passed: bool,
}

/// `a` is the reference. The error's histogram, which takes a second pass, is only made for a single pair.
pub fn compare(
    engine: &Engine,
    a: &Input,
    b: &Input,
    criterion: Criterion,
    with_histogram: bool,
) -> Result<Vec<Comparison>> {
    let pairs: Vec<[Option<&Entry>; 2]> = match (&a.entries[..], &b.entries[..]) {
        ([left], [right]) if a.lone || b.lone => vec![[Some(left), Some(right)]],
        (left, right) => {
            let by_name: HashMap<&str, &Entry> = right.iter().map(|entry| (&*entry.name, entry)).collect();
            let known: HashSet<&str> = left.iter().map(|entry| &*entry.name).collect();
            let extra = right.iter().filter(|entry| !known.contains(&*entry.name)).map(|entry| [None, Some(entry)]);
            left.iter().map(|entry| [Some(entry), by_name.get(&*entry.name).copied()]).chain(extra).collect()
        }
    };
    let sizes: Vec<usize> = pairs.iter().map(|[entry, _]| entry.map_or(0, Entry::bytes)).collect();
    engine.monitor.planned(sizes.iter().sum());
    engine.map_tensors(&sizes, |engine, index| {
        let [left, right] = pairs[index];
        let (errors, problem) = match (left, right) {
            (Some(Entry { tensor: Ok(a), .. }), Some(Entry { tensor: Ok(b), .. })) => {
                compare_tensors(engine, [a, b], criterion, with_histogram && pairs.len() == 1)?
            }
            (Some(left), Some(right)) => (None, compare_bytes(engine, [(a, left), (b, right)])?),
            _ => (None, Some(format!("missing from {}", if left.is_none() { &a.label } else { &b.label }))),
        };
        let passed = problem.is_none()
            && errors.as_ref().is_none_or(|errors| match criterion {
                Criterion::Tolerance(_) => errors.found.mismatches == 0,
                Criterion::MinSqnr(least) => errors.sqnr_db >= least && errors.found.nonfinite_mismatches == 0,
            });
        let entry = left.or(right);
        let count = entry.and_then(|entry| entry.tensor.as_ref().ok()).map(|tensor| tensor.header.count());
        Ok(Comparison {
            name: entry.map(|entry| entry.name.clone()).unwrap_or_default(),
            count,
            errors,
            problem,
            passed,
        })
    })
}

fn compare_tensors(
    engine: &Engine,
    [a, b]: [&Tensor; 2],
    criterion: Criterion,
    with_histogram: bool,
) -> Result<(Option<Errors>, Option<String>)> {
    if a.header.shape() != b.header.shape() {
        return Ok((
            None,
            Some(format!("the shapes differ: {} and {}", bracketed(a.header.shape()), bracketed(b.header.shape()))),
        ));
    }
    let (tolerance, as_values) = match criterion {
        Criterion::Tolerance(tolerance) => (tolerance, a.header.dtype.is_float() || b.header.dtype.is_float()),
        Criterion::MinSqnr(_) => (Tolerance::default(), true),
    };
    let [left, right] = [a, b].map(|tensor| Values::open(engine, &tensor.in_order(Order::C), as_values));
    let errors = Pair { engine, sides: [left?, right?], tolerance }.measure(with_histogram)?;
    Ok((Some(errors), if as_values { None } else { compare_params(engine, [a, b], tolerance.relative)? }))
}

/// An absolute tolerance is in codes, so only the relative one applies to scales.
fn compare_params(engine: &Engine, [a, b]: [&Tensor; 2], relative: f64) -> Result<Option<String>> {
    let (Some(left), Some(right)) = (a.params.as_deref(), b.params.as_deref()) else { return Ok(None) };
    let (shape, groupings) = (a.header.shape(), [left, right].map(|params| params.scheme.grouping));
    if groupings[0].resolve(shape)? != groupings[1].resolve(shape)? {
        return Ok(Some(format!("the parameters differ: {} and {}", groupings[0], groupings[1])));
    }
    let parameter = left.scale.header.in_order(Order::C);
    let [left, right] = [left, right]
        .map(|params| Given::from(params).table::<f64>(engine, &parameter, params.scheme.zero_points(), true));
    let (left, right) = (left?, right?);
    for (what, a, b, relative) in
        [("scale", left.factor, right.factor, relative), ("zero point", left.zero, right.zero, 0.0)]
    {
        let mut pairs = a.iter().cycle().zip(b.iter().cycle()).take(a.len().max(b.len())).enumerate();
        if let Some((group, (a, b))) = pairs.find(|(_, (a, b))| (*a - *b).abs() > relative * a.abs()) {
            let place = if parameter.count() > 1 {
                format!(" at {}", bracketed(&parameter.index_of(group)))
            } else {
                String::new()
            };
            return Ok(Some(format!("the parameters differ: the {what}{place} is {a} and {b}")));
        }
    }
    Ok(None)
}

/// For types that we do not compute on.
fn compare_bytes(engine: &Engine, sides: [(&Input, &Entry); 2]) -> Result<Option<String>> {
    let differ = Some("the bytes or types differ, and the type is not one to compute on".into());
    let [Some(a), Some(b)] = sides.map(|(_, entry)| entry.original.as_ref()) else { return Ok(differ) };
    let same_kind = match (a, b) {
        (Original::Safetensors(a, _), Original::Safetensors(b, _)) => (&a.dtype, &a.shape) == (&b.dtype, &b.shape),
        _ => matches!((a, b), (Original::Zip(..), Original::Zip(..))),
    };
    if !same_kind || a.size() != b.size() {
        return Ok(differ);
    }
    let labels = sides.map(|(input, entry)| format!("{}: {}", input.label, entry.name).into());
    let (a, b) = (a.open(engine, &labels[0])?, b.open(engine, &labels[1])?);
    for piece in pieces(0..a.header.count(), 1 << 20) {
        if a.visit(engine, piece.clone(), |a| b.visit(engine, piece, |b| Ok(a != b)))? {
            return Ok(differ);
        }
    }
    Ok(None)
}
