//! `vectors`: a few values whose codes reveal a quantizer's arithmetic.
//!
//! Every candidate is run over a large pool of ties, integers and their neighbours. Each value that tells two
//! candidates apart for the first time is kept, and an even sample of the pool fills the remaining room.

use super::Candidate;
use crate::encoding::Parameters;
use crate::engine::{Array, Engine};
use crate::kernel::{self, Affine, Isa, Operand, TILE};
use crate::tensor::{CodeType, DType, Grouping, Header, Scheme, SmallFloat};
use anyhow::{Result, ensure};
use bytemuck::cast_slice;

const MOST: usize = 8192;
/// How many floats around each tie and integer are in the pool, itself among them.
const NEIGHBOURS: usize = 5;

pub fn vectors(engine: &Engine, given: &Parameters, code: CodeType) -> Result<Array> {
    ensure!(code.scale.is_none(), "{code} has a scale for each block; ask for the vectors of its elements' type");
    ensure!(code.bits() <= 16, "vectors are for codes of up to 16 bits, and {code} has more");
    let scheme = Scheme { code, narrow: false, grouping: Grouping::default() };
    let lookup = given.lookup::<f32>(engine, &Header::scalar(DType::F32), scheme.zero_points(), false)?;
    let (scale, zero) = lookup.visit(engine, 0..1, |table| Ok((table.factor[0], table.zero[0])))?;
    let (lo, hi) = scheme.range();
    // In half steps, and far enough past each end for a wrap to come all the way round.
    let reach = (hi - lo).max(300) + 2;
    let halves = 2 * (lo - zero as i32 - reach)..=2 * (hi - zero as i32 + reach);
    let value = |steps: f64| (steps * f64::from(scale)) as f32;
    let around = |x: f32| [x.next_down().next_down(), x.next_down(), x, x.next_up(), x.next_up().next_up()];
    let points = code
        .float
        .map_or_else(|| halves.map(|half| f64::from(half) / 2.0).collect(), |float| grid_and_ties(engine.isa, float));
    let lattice: Vec<f32> = points.into_iter().flat_map(|steps| around(value(steps))).collect();
    // Adding the zero point first swallows small fractions, which only values near 0 can carry.
    let nudges = (2..30).flat_map(|bits| [0.5_f64.powi(bits), -0.5_f64.powi(bits)]);
    let nudged = nudges.flat_map(|nudge| (-4..=4).map(move |half| value(f64::from(half) / 2.0 + nudge)));
    // Many devices flush subnormals, which is not what is being asked.
    let usable = |x: &f32| (x.is_normal() || *x == 0.0) && (x / scale).is_finite() && (x * (1.0 / scale)).is_finite();
    let mut chosen: Vec<f32> = nudged.filter(usable).collect();
    let pool: Vec<f32> = chosen.iter().chain(&lattice).copied().filter(usable).collect();
    ensure!(pool.len() > 1, "a scale of {scale:e} leaves no normal float32 values to test");
    chosen.extend(separating(engine.isa, code, [scale, zero], &pool));
    // An odd stride takes ties and integers in turn.
    let stride = lattice.len().div_ceil(MOST - NEIGHBOURS - chosen.len()) | 1;
    chosen.extend(lattice.chunks(NEIGHBOURS).step_by(stride).flatten().copied().filter(usable));
    chosen.sort_by(f32::total_cmp);
    chosen.dedup();
    Ok(Array::in_memory(Header::flat(DType::F32, chosen.len()), "vectors", cast_slice(&chosen).to_vec()))
}

/// Every value of a small float, every tie between two, and a few beyond its range.
fn grid_and_ties(isa: Isa, float: SmallFloat) -> Vec<f64> {
    let patterns = Vec::from_iter(0..=float.facts().top);
    let mut sizes = vec![0.0_f64; patterns.len()];
    kernel::load(isa, DType::Small(float), &patterns, &mut sizes);
    sizes.extend([1.125, 2.0].map(|factor| factor * f64::from(float.largest())));
    sizes.windows(2).flat_map(|pair| [pair[1], (pair[0] + pair[1]) / 2.0]).flat_map(|size| [size, -size]).collect()
}

/// Values of `pool` that separate every two candidates that the whole pool does.
fn separating(isa: Isa, code: CodeType, [scale, zero]: [f32; 2], pool: &[f32]) -> Vec<f32> {
    let (candidates, size) = (Candidate::all(code, zero.into()), if code.float.is_some() { 1 } else { 2 });
    let (mut alike, mut found) = (vec![Vec::from_iter(0..candidates.len())], Vec::new());
    for x in pool.chunks(TILE) {
        let codes_of = |candidate: &Candidate| {
            let (mut codes, factor) =
                (vec![0_u8; x.len() * size], if candidate.reciprocal { 1.0 / scale } else { scale });
            let (rule, params) =
                (candidate.rule(code), Affine { factor: Operand::One(factor), zero: Operand::One(zero) });
            kernel::quantize_to(isa, code, &rule, cast_slice(x), params, &mut codes);
            codes.chunks(size).map(|code| u16::from(code[0]) | u16::from(code[size - 1]) << 8).collect()
        };
        let codes: Vec<Vec<u16>> = candidates.iter().map(codes_of).collect();
        let split = |class: &Vec<usize>| {
            let other = class.iter().find(|&&other| codes[other] != codes[class[0]])?;
            codes[*other].iter().zip(&codes[class[0]]).position(|(a, b)| a != b)
        };
        while let Some(at) = alike.iter().find_map(split) {
            found.push(x[at]);
            alike.iter_mut().for_each(|class| class.sort_by_key(|&candidate| codes[candidate][at]));
            let parts = alike.iter().flat_map(|class| class.chunk_by(|&a, &b| codes[a][at] == codes[b][at]));
            alike = parts.map(<[usize]>::to_vec).collect();
        }
    }
    found
}
