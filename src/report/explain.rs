//! `explain`: which arithmetic turned these values into these codes?

use super::Candidate;
use super::verdict::{Explanation, Verdict};
use crate::encoding::{Expansion, Parameters, Table};
use crate::engine::{Array, Buffer, Data, Elements, Engine, Pass, Phase};
use crate::kernel::{self, TILE, Working, decimal, pieces, with_real, with_word};
use crate::tensor::{DType, Precision, Scheme, Spread};
use anyhow::{Result, bail, ensure};
use bytemuck::cast_slice;
use std::ops::Range;

pub fn explain(
    engine: &Engine,
    x: &Array,
    codes: &Array,
    given: &Parameters,
    scheme: Scheme,
    precision: Option<Precision>,
) -> Result<Explanation> {
    let [left, right] = [x, codes].map(Array::with_shape);
    ensure!(x.header.shape() == codes.header.shape(), "{left} and {right}, but values and codes must have one shape");
    ensure!(x.header.count() > 0, "{}: there are no values to explain", x.label);
    let (scheme, codes) = (Scheme { narrow: false, ..scheme }, codes.typed_as(scheme.code.storage()));
    let mut verdicts = with_real!(Precision::working(precision, x.header.dtype) == DType::F64, T => {
        let (lookup, groups) = (given.lookup_for::<T>(engine, x, &scheme)?, scheme.grouping.resolve(x.header.shape())?);
        let (spread, count) = (Spread::of_groups(&x.header, groups), groups.parameter(&x.header, T::DTYPE).count());
        let (x, codes) = (x.open(engine)?, codes.in_order(x.header.order()).open(engine)?);
        lookup.visit(engine, 0..count, |dividing| {
            let reciprocals = Vec::from_iter(dividing.factor.iter().map(|scale| 1.0 / scale));
            let multiplying = Table { factor: &reciprocals, ..dividing };
            Trial { engine, scheme, spread, dividing, multiplying, x, codes }.run()
        })?
    });
    verdicts.sort_by_key(|verdict| verdict.mismatches);
    Ok(Explanation { count: x.header.count(), verdicts })
}

struct Trial<'a, T> {
    engine: &'a Engine,
    scheme: Scheme,
    spread: Spread,
    dividing: Table<'a, T>,
    multiplying: Table<'a, T>,
    x: Data,
    codes: Data,
}

impl<T: Working> Trial<'_, T> {
    fn run(&self) -> Result<Vec<Verdict>> {
        let Table { factor: scales, zero, .. } = self.dividing;
        let exact_reciprocal =
            scales.iter().all(|&scale| scale == scale.power_of_two_above() && scale >= T::LEAST_NORMAL);
        let no_offset = zero.iter().all(|&zero| zero == T::ZERO);
        let untried = |candidate: &Candidate| {
            let redundant = (candidate.reciprocal && exact_reciprocal) || (candidate.zero_point_first && no_offset);
            Verdict { story: candidate.story(self.scheme.code), mismatches: 0, example: None, redundant }
        };
        let least = zero.iter().fold(f64::INFINITY, |least, zero| least.min(zero.wide()));
        let candidates = Candidate::all(self.scheme.code, least);
        let fresh: Vec<Verdict> = candidates.iter().map(untried).collect();
        let mut all = fresh.clone();
        let of_chunk = |chunk: Range<usize>| {
            let mut verdicts = fresh.clone();
            self.x.visit_as(self.engine, chunk.clone(), |x| {
                self.codes.visit_elements(self.engine, chunk.clone(), |codes| {
                    self.try_all(chunk.clone(), x, codes, &candidates, &mut verdicts)
                })
            })?;
            Ok(verdicts)
        };
        self.engine.fold(Pass { chunk: 64 * TILE, ..self.x.pass(Phase::Compute) }, of_chunk, |verdicts| {
            for (all, verdict) in all.iter_mut().zip(verdicts) {
                all.mismatches += verdict.mismatches;
                all.example = all.example.take().or(verdict.example);
            }
        })?;
        Ok(all)
    }

    fn try_all(
        &self,
        chunk: Range<usize>,
        x: &[T],
        mut codes: Elements,
        candidates: &[Candidate],
        verdicts: &mut [Verdict],
    ) -> Result<()> {
        let (isa, stored, storage) = (self.engine.isa, self.codes.header.dtype, self.scheme.code.storage());
        let (mut divisors, mut multipliers) = (Expansion::new(TILE), Expansion::new(TILE));
        let (mut actual, mut ours) = (Buffer::new(TILE * storage.size()), Buffer::new(TILE * storage.size()));
        for (tile, x) in pieces(chunk.clone(), TILE).zip(x.chunks(TILE)) {
            if let Some(at) = x.iter().position(|x| x.is_nan()) {
                bail!(
                    "{} has no code to explain",
                    self.x.culprit(tile.start + at, T::DTYPE, bytemuck::bytes_of(&x[at]))
                );
            }
            let [actual, ours] = [&mut actual, &mut ours].map(|out| &mut out[..x.len() * storage.size()]);
            self.codes.convert_checked(isa, tile.start, stored, codes.get(&tile), storage, actual)?;
            let dividing = divisors.of(isa, self.dividing, &self.spread, &tile);
            let multiplying = multipliers.of(isa, self.multiplying, &self.spread, &tile);
            for (candidate, verdict) in candidates.iter().zip(&mut *verdicts) {
                let rule = candidate.rule(self.scheme.code);
                let params = if rule.multiply { multiplying } else { dividing };
                let coded = kernel::quantize_to(isa, self.scheme.code, &rule, cast_slice(x), params, ours);
                let unequal = with_word!(storage.size(), Word => {
                    kernel::count_unequal::<Word>(isa, cast_slice(ours), cast_slice(actual))
                });
                // An infinity cannot wrap, whatever code stands for it.
                verdict.mismatches += unequal.max(usize::from(!coded));
                if unequal > 0 && verdict.example.is_none() {
                    let at = ours.iter().zip(&*actual).take_while(|(a, b)| a == b).count() / storage.size();
                    let code =
                        |codes: &[u8]| decimal::to_string(storage, &codes[at * storage.size()..][..storage.size()]);
                    let value = decimal::to_string(T::DTYPE, bytemuck::bytes_of(&x[at]));
                    verdict.example =
                        Some((self.x.header.index_of(tile.start + at), [value, code(ours), code(actual)]));
                }
            }
        }
        Ok(())
    }
}
