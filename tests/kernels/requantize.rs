//! The rules for accumulators, against exact arithmetic in 128 bits.

use quantool::kernel::{Gain, Isa, Operand, Requantization, ScalingRule};

fn half_up(value: i128, bits: i32) -> i128 {
    (2 * value + (1 << bits)).div_euclid(2 << bits)
}

fn expected(rule: ScalingRule, accumulator: i32, multiplier: i32, shift: i32) -> i128 {
    let ratio = f64::from(multiplier) * 2_f64.powi(shift - 31);
    let high = half_up(i128::from(accumulator.wrapping_shl(shift.max(0) as u32)) * i128::from(multiplier), 31);
    match rule {
        ScalingRule::Double => high.signum() * half_up(high.abs(), (-shift).max(0)),
        ScalingRule::DoubleUp => half_up(high, (-shift).max(0)),
        ScalingRule::Single => half_up(i128::from(accumulator) * i128::from(multiplier), 31 - shift),
        ScalingRule::Float32 => (accumulator as f32 * ratio as f32).round_ties_even() as i128,
        ScalingRule::Float64 => (f64::from(accumulator) * ratio).round() as i128,
    }
}

#[test]
fn every_rule_on_every_isa() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut case = |index: usize| {
        let multiplier = if index.is_multiple_of(2) { 1 << 30 } else { random.i32(0..) };
        (
            random.i32(..) >> random.u32(0..32),
            multiplier,
            if index.is_multiple_of(3) { random.i32(-31..=30) } else { random.i32(-4..2) },
        )
    };
    let extremes =
        [i32::MIN, i32::MAX].into_iter().flat_map(|end| [30, 0, -1, -31].map(|shift| (end, i32::MAX, shift)));
    let cases = Vec::from_iter((0..4001).map(&mut case).chain(extremes));
    let accumulators = Vec::from_iter(cases.iter().map(|case| case.0));
    for (rule, ..) in ScalingRule::ALL {
        let gain = |&(_, multiplier, shift): &(i32, i32, i32)| match rule.is_fixed_point() {
            true => Gain::of_fixed_point(multiplier, shift),
            false => Gain::of_ratio(f64::from(multiplier) * 2_f64.powi(shift - 31)),
        };
        let codes = cases.iter().map(|&(accumulator, multiplier, shift)| {
            (expected(rule, accumulator, multiplier, shift) - 9).clamp(-30000, 32767) as i16
        });
        let (codes, gains) = (Vec::from_iter(codes), Vec::from_iter(cases.iter().map(gain)));
        for isa in Isa::available() {
            let mut out = vec![0_i16; cases.len()];
            Requantization { rule, zero_point: -9, lo: -30000, hi: 32767 }.apply(
                isa,
                &accumulators,
                Operand::Each(&gains),
                bytemuck::cast_slice_mut(&mut out),
            );
            assert!(out == codes, "{rule:?} on {isa:?}");
        }
    }
}
