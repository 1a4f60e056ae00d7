//! Small floats against a search in the list of their values.

use crate::common::reference;
use crate::{awkward, modes};
use quantool::kernel::scalar::{Arithmetic, Rounding};
use quantool::kernel::{self, FloatRule, Isa, Operand};
use quantool::tensor::{DType, SmallFloat};

/// The finite sizes, each at the index that is its bit pattern.
fn sizes(float: SmallFloat) -> Vec<f64> {
    let facts = float.facts();
    let size = |pattern: u8| {
        let (exponent, fraction) =
            (i32::from(pattern >> facts.mantissa_bits), f64::from(pattern % (1 << facts.mantissa_bits)));
        (f64::from(u8::from(exponent > 0)) + fraction / f64::from(1 << facts.mantissa_bits))
            * 2_f64.powi(exponent.max(1) - facts.bias)
    };
    (0..=facts.top).map(size).collect()
}

/// Rounds the position between two patterns, which keeps their parity.
fn pattern(float: SmallFloat, sizes: &[f64], x: f32, mode: usize) -> u8 {
    let size = f64::from(x.abs()).min(sizes[sizes.len() - 1]);
    let below = sizes.partition_point(|&own| own <= size) - 1;
    let share = match sizes.get(below + 1).map(|above| size.total_cmp(&((sizes[below] + above) / 2.0))) {
        Some(side) if size > sizes[below] => 0.5 + 0.25 * f64::from(side as i8),
        _ => 0.0,
    };
    let index = reference::round((below as f64 + share).copysign(x.into()), mode).abs() as u8;
    let has_sign = x.is_sign_negative() && (index > 0 || float.facts().nan != Some(0x80));
    index | u8::from(has_sign) << (float.facts().bits - 1)
}

fn codes(isa: Isa, float: SmallFloat, mode: Rounding, x: &[f32]) -> Vec<u8> {
    let rule =
        Arithmetic { lo: 0, hi: 0, mode, multiply: true, zero_point_first: false, wrap: false, admit_nan: false };
    let mut out = vec![0; x.len()];
    assert!(FloatRule::plain(float).quantize::<f32>(
        isa,
        &rule,
        bytemuck::cast_slice(x),
        Operand::One(1.0),
        &[],
        &mut out
    ));
    out
}

#[test]
fn every_pattern_loads_and_is_stored_back() {
    for (float, isa) in SmallFloat::ELEMENTS.into_iter().flat_map(|float| Isa::available().map(move |isa| (float, isa)))
    {
        let (sizes, sign, patterns) = (sizes(float), 1 << (float.facts().bits - 1), Vec::from_iter(0..=255_u8));
        let mut values = vec![0.0_f32; 256];
        kernel::load(isa, DType::Small(float), &patterns, &mut values);
        for (pattern, value) in patterns.into_iter().zip(values) {
            let infinity = (float == SmallFloat::E5M2 && pattern & !sign == 0x7c).then_some(&f64::INFINITY);
            match sizes.get(usize::from(pattern & !sign)).or(infinity).filter(|_| Some(pattern) != float.facts().nan) {
                Some(&size) => {
                    assert_eq!(value.to_bits(), (if pattern & sign > 0 { -size } else { size } as f32).to_bits());
                    let mut back = [0];
                    assert!(kernel::store(isa, &[value], DType::Small(float), &mut back) && back == [pattern]);
                }
                None => assert!(value.is_nan(), "{float:?} {pattern:#x}"),
            }
        }
    }
}

#[test]
fn every_mode_rounds_on_every_grid() {
    for float in SmallFloat::ELEMENTS {
        let sizes = sizes(float);
        let marks = sizes.windows(2).flat_map(|pair| [pair[1] as f32, (pair[0] + pair[1]) as f32 / 2.0]);
        let around = marks.flat_map(|x| [x.next_down(), x, x.next_up()]).flat_map(|x| [x, -x]);
        let x = Vec::from_iter(around.chain(awkward(500)).filter(|x| !x.is_nan()));
        for (index, mode) in modes() {
            let expected = Vec::from_iter(x.iter().map(|&x| pattern(float, &sizes, x, index)));
            Isa::available()
                .for_each(|isa| assert!(codes(isa, float, mode, &x) == expected, "{float:?} {mode:?} {isa:?}"));
        }
    }
}

#[test]
#[ignore = "takes minutes"]
fn all_inputs_of_every_type() {
    for float in SmallFloat::ELEMENTS {
        let sizes = sizes(float);
        for high in (0..=u32::from(u16::MAX)).filter(|high| high & 0x7f80 != 0x7f80) {
            // Every tie has its low 16 bits clear, so all the others of a block round alike.
            let x = Vec::from_iter((0..1 << 16).map(|low| f32::from_bits(high << 16 | low)));
            let mut expected = vec![pattern(float, &sizes, x[1], 0); x.len()];
            expected[0] = pattern(float, &sizes, x[0], 0);
            Isa::available()
                .for_each(|isa| assert!(codes(isa, float, Rounding::Even, &x) == expected, "{float:?} {high:#x}"));
        }
    }
}
