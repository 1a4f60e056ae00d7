use crate::awkward;
use crate::common::array::{decode, encode};
use crate::common::reference::identical;
use bytemuck::{cast_slice, cast_slice_mut};
use quantool::kernel::{self, Isa};
use quantool::tensor::DType;

const HALVES: [(DType, &str); 2] = [(DType::F16, "f2"), (DType::BF16, "V2")];

/// The result, and whether every value fit. It must be the same on every ISA, NaN payloads aside.
fn convert(from: DType, x: &[u8], (to, kind): (DType, &str)) -> (Vec<f64>, bool) {
    let mut aligned = vec![0_u64; x.len()];
    cast_slice_mut(&mut aligned)[..x.len()].copy_from_slice(x);
    let on = |isa: Isa| {
        let mut room = vec![0_u64; x.len()];
        let out = &mut cast_slice_mut(&mut room)[..x.len() / from.size() * to.size()];
        let fit = kernel::convert(isa, from, &cast_slice(&aligned)[..x.len()], to, out);
        (Vec::from_iter(out.chunks(to.size()).map(|bytes| decode(kind, bytes))), fit)
    };
    let (values, fit) = on(Isa::best());
    for (isa, (others, other_fit)) in Isa::available().map(|isa| (isa, on(isa))) {
        assert!(
            fit == other_fit && values.iter().zip(others).all(|(&a, b)| identical(a, b)),
            "{isa:?}: {from} to {to}"
        );
    }
    (values, fit)
}

#[test]
fn every_16_bit_float_widens_exactly() {
    let patterns = Vec::from_iter((0..=u16::MAX).flat_map(u16::to_le_bytes));
    for ((dtype, kind), wide) in
        HALVES.into_iter().flat_map(|half| [(half, (DType::F32, "f4")), (half, (DType::F64, "f8"))])
    {
        let (values, _) = convert(dtype, &patterns[2..], wide);
        assert!(values.into_iter().zip(patterns[2..].chunks(2)).all(|(got, bits)| identical(got, decode(kind, bits))));
    }
}

#[test]
fn narrowing_rounds_every_tie_to_even_and_only_once() {
    for half @ (_, kind) in HALVES {
        let finite =
            Vec::from_iter((0..0x8000_u16).map(|bits| decode(kind, &bits.to_le_bytes())).take_while(|x| x.is_finite()));
        let ties = || finite.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0);
        let expected =
            Vec::from_iter(finite.windows(2).enumerate().flat_map(|(bits, pair)| [pair[0], -pair[bits % 2], pair[1]]));
        let singles =
            Vec::from_iter(ties().flat_map(|tie| [(tie as f32).next_down(), -tie as f32, (tie as f32).next_up()]));
        let doubles = Vec::from_iter(ties().flat_map(|tie| [tie.next_down(), -tie, tie.next_up()]));
        assert!(convert(DType::F32, cast_slice(&singles), half) == (expected.clone(), true));
        assert!(convert(DType::F64, cast_slice(&doubles), half) == (expected, true));
        let x = awkward(5000);
        let (values, fit) = convert(DType::F32, cast_slice(&x), half);
        assert!(
            !fit && values.into_iter().zip(x).all(|(got, x)| identical(got, decode(kind, &encode(kind, x.into()))))
        );
    }
}

#[test]
fn only_finite_values_can_overflow() {
    let fits = |x: f64, to| convert(DType::F64, &x.to_le_bytes(), to).1;
    assert!(
        fits(65519.99, HALVES[0])
            && !fits(65520.0, HALVES[0])
            && !fits(1e300, HALVES[1])
            && !fits(-1e39, (DType::F32, "f4"))
    );
    assert!(fits(f64::INFINITY, HALVES[0]) && fits(f64::NAN, HALVES[1]) && fits(-f64::INFINITY, (DType::F32, "f4")));
}

#[test]
fn wide_integers_round_once() {
    let x = (1_i64 << 60) + (1 << 52) + 1;
    assert_eq!(
        convert(DType::I64, cast_slice(&[x, -x]), HALVES[1]).0,
        [1.0, -1.0].map(|sign| sign * (2_f64.powi(60) + 2_f64.powi(53)))
    );
    let x = (1_u64 << 63) + (1 << 39) + 1;
    assert_eq!(convert(DType::U64, &x.to_le_bytes(), (DType::F32, "f4")).0, [2_f64.powi(63) + 2_f64.powi(40)]);
}

#[test]
fn an_integer_type_takes_exactly_its_own_values() {
    let kinds = ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "V2", "f4", "f8"];
    let powers = [0, 7, 8, 15, 16, 31, 32, 53, 63, 64].map(|power| 2_f64.powi(power));
    let probes = Vec::from_iter(
        powers
            .iter()
            .flat_map(|x| [x - 1.0, *x, -x, -x - 1.0, x - 0.5, x.next_down()])
            .chain([f64::NAN, f64::INFINITY]),
    );
    for (from, from_kind) in DType::ALL.into_iter().zip(kinds).skip(1) {
        for to in DType::ALL.into_iter().zip(kinds).filter(|(to, _)| !to.is_float()) {
            for bytes in probes.iter().map(|&x| encode(from_kind, x)) {
                let (x, (lo, hi)) = (decode(from_kind, &bytes), to.0.limits());
                let exact = match from {
                    DType::I64 => i64::from_le_bytes(bytes[..].try_into().unwrap()).into(),
                    DType::U64 => u64::from_le_bytes(bytes[..].try_into().unwrap()).into(),
                    _ => x as i128,
                };
                let (values, fit) = convert(from, &bytes, to);
                assert_eq!(fit, x.fract() == 0.0 && (lo..=hi).contains(&exact), "{from} {x} to {}", to.0);
                assert!(!fit || values == [x], "{from} {x} to {}", to.0);
            }
        }
    }
}

#[test]
fn words_are_copied_from_any_address_and_byte_order() {
    let bytes = Vec::from_iter((0..2500).map(|byte| (byte * 7) as u8));
    for (isa, size, offset) in Isa::available().flat_map(|isa| [(isa, 2, 1), (isa, 4, 3), (isa, 8, 5)]) {
        let (x, mut out) = (&bytes[offset..][..2408], [0_u64; 301]);
        kernel::copy_words(isa, size, false, x, cast_slice_mut(&mut out));
        assert_eq!(cast_slice::<u64, u8>(&out), x);
        kernel::copy_words(isa, size, true, x, cast_slice_mut(&mut out));
        assert_eq!(
            cast_slice::<u64, u8>(&out),
            Vec::from_iter(x.chunks(size).flat_map(|word| word.iter().rev().copied()))
        );
    }
}
