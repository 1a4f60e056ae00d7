use crate::common::reference::noise;
use quantool::kernel::scalar::{Search, Side};
use quantool::kernel::{self, BATCH, Isa, Operand};
use quantool::quant::{Request, Scaling};
use quantool::tensor::Spread;

fn singles(seed: u64, count: usize) -> Vec<f32> {
    noise(seed, count).into_iter().map(|x| x as f32).collect()
}

fn magnitude(x: f32, side: Side) -> f32 {
    match side {
        Side::Both => x.abs(),
        Side::Above => x.max(0.0),
        Side::Below => (-x).max(0.0),
    }
}

#[test]
fn any_grouping_spreads_and_folds_to_the_right_groups() {
    let mut random = fastrand::Rng::with_seed(5);
    for case in 0..500 {
        let extents @ [outer, n, inner] = [&[1, 2, 5, 40][..], &[1, 3, 10, 32, 77, 300], &[1, 1, 2, 3, 12, 130]]
            .map(|lens| lens[random.usize(..lens.len())]);
        let block = [None, None, Some(1), Some(2), Some(7), Some(32), Some(1000)][random.usize(..7)];
        let group = |at: usize| match block {
            None => at / inner % n,
            Some(size) => (at / inner / n * n.div_ceil(size) + at / inner % n / size) * inner + at % inner,
        };
        let (spread, count) = (Spread::of_extents(extents, block), outer * n * inner);
        let start = random.usize(..count);
        let (range, groups) = (start..count.min(start + random.usize(1..=BATCH)), Vec::from_iter(0..=group(count - 1)));
        let (x, side) = (singles(case, range.len()), [Side::Both, Side::Above, Side::Below][random.usize(..3)]);
        let mut expected = vec![0.0_f32; groups.len()];
        range.clone().zip(&x).for_each(|(at, &x)| expected[group(at)] = expected[group(at)].max(magnitude(x, side)));
        for isa in Isa::available() {
            let mut room = vec![0; BATCH];
            let spread_out = Operand::spread(isa, &spread, range.clone(), &groups, 0, &mut room);
            assert!(range.clone().all(|at| spread_out.at(at - start) == group(at)), "{isa:?} {extents:?} {block:?}");
            let (mut peaks, mut room) = (vec![0.0; groups.len()], [0.0; 2 * BATCH]);
            for span in spread.spans(range.clone()) {
                let (x, bad) = (&x[span.elements(start)], random.usize(..span.elements(0).len()));
                assert!(kernel::fold_peaks(isa, x, &span, side, &mut peaks[span.values(0)], &mut room));
                let spoiled = [&x[..bad], &[f32::from_bits(0x7f80_0001)], &x[bad + 1..]].concat();
                assert!(!kernel::fold_peaks(isa, &spoiled, &span, Side::Both, &mut vec![0.0; span.count], &mut room));
            }
            assert!(peaks == expected, "{isa:?} {extents:?} {block:?} {side:?}");
        }
        let cut = spread.cut(start);
        assert!(
            (0..cut).map(group).max() < (cut..count).map(group).min().or(Some(usize::MAX)),
            "{extents:?} {block:?}"
        );
    }
}

#[test]
fn the_kth_highest_is_what_sorting_gives() {
    for (seed, count) in [(1, 1), (2, 33), (3, 700)] {
        let x = Vec::from_iter(
            singles(seed, count).into_iter().map(|x| if x.abs() < 1.0 { (x * 4.0).round() * 1e-40 } else { x }),
        );
        for (isa, side) in
            Isa::available().flat_map(|isa| [Side::Both, Side::Above, Side::Below].map(|side| (isa, side)))
        {
            let mut sorted = Vec::from_iter(x.iter().map(|&x| magnitude(x, side).abs()));
            sorted.sort_by(|a, b| b.total_cmp(a));
            (1..=count)
                .step_by(7)
                .for_each(|k| assert_eq!(kernel::kth_highest(isa, &x, side, k, sorted[0]), sorted[k - 1]));
        }
    }
}

#[test]
fn searches_and_sums_have_the_same_bits_on_every_isa() {
    let quantizer = Request { code: "uint4".parse().ok(), ..Request::default() }.check().unwrap();
    let Scaling::Derived(derivation) = quantizer.scaling else { unreachable!() };
    let search = Search { recipe: derivation.recipe(&quantizer.scheme), rule: quantizer.rule };
    let (x, ends) = (singles(9, 1500), [3, 35, 400, 1500]);
    let results = Vec::from_iter(Isa::available().map(|isa| {
        let mut fractions = [0.0; 4];
        kernel::best_fractions(isa, &search, &x, &ends, &[3.2; 4], &[2.8; 4], &mut fractions);
        let moments = kernel::moments(isa, &mut noise(9, 1001));
        (fractions, kernel::total_loss(isa, &search, &x, Operand::One(1.0), 0.4, 7.0), moments.mean, moments.scatter)
    }));
    assert!(results[0].0[3] < 1.0 && results.iter().all(|result| *result == results[0]));
}
