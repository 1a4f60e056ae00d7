use crate::common::array::decode;
use crate::common::reference::{Quantizer, near_ties};
use crate::{awkward, modes};
use quantool::kernel::scalar::{Arithmetic, Rounding};
use quantool::kernel::{self, Isa, Operand, Working};
use quantool::tensor::CodeType;

const PLAIN: Arithmetic = Arithmetic {
    lo: -128,
    hi: 127,
    mode: Rounding::Even,
    multiply: false,
    zero_point_first: false,
    wrap: false,
    admit_nan: false,
};

/// `params` are scales and zero points: one of each, or one per element.
fn check<T: Working>(x: &[T], [scales, zeros]: [&[T]; 2], code: CodeType, (quantizer, mode): (Quantizer, Rounding)) {
    let ((lo, hi), size) = (code.range(false), code.storage().size());
    let quantizer = Quantizer { lo: lo.into(), hi: hi.into(), double: size_of::<T>() == 8, ..quantizer };
    let Quantizer { reciprocal: multiply, zero_point_first, wrap, .. } = quantizer;
    let rule = Arithmetic { lo, hi, mode, multiply, zero_point_first, wrap, admit_nan: x.iter().any(|x| x.is_nan()) };
    let factors = Vec::from_iter(scales.iter().map(|&scale| if multiply { T::ONE / scale } else { scale }));
    let [factor, zero] = [&factors[..], zeros]
        .map(|values| if values.len() == 1 { Operand::One(values[0]) } else { Operand::Each(values) });
    let expected =
        (0..x.len()).map(|at| quantizer.code(x[at].wide(), scales[at % scales.len()].wide(), zero.at(at).wide()));
    let expected = Vec::from_iter(expected.flat_map(|code| code.to_le_bytes().into_iter().take(size)));
    for isa in Isa::available() {
        let mut room = vec![0_u32; x.len()];
        let out = &mut bytemuck::cast_slice_mut(&mut room)[..expected.len()];
        assert!(kernel::quantize(isa, &rule, bytemuck::cast_slice(x), kernel::Affine { factor, zero }, &[], out));
        if *out != expected[..] {
            let at = out.iter().zip(&expected).position(|(a, b)| a != b).unwrap() / size;
            panic!("{isa:?} {code} {quantizer:?}: element {at}, {:?}", x[at]);
        }
    }
}

pub fn check_int8(x: &[f32]) {
    modes().for_each(|(index, mode)| {
        check(x, [&[1.0], &[0.0]], CodeType::INT8, (Quantizer { mode: index, ..Quantizer::INT8 }, mode))
    });
}

fn check_every_arithmetic<T: Working>() {
    let mut random = fastrand::Rng::with_seed(11);
    for name in ["int2", "uint4", "int8", "uint8", "int12", "uint16", "int24", "int32"] {
        let code: CodeType = name.parse().unwrap();
        for ((index, mode), flags) in modes().flat_map(|mode| (0..8).map(move |flags| (mode, flags))) {
            let (reciprocal, zero_point_first, wrap) = (flags & 1 > 0, flags & 2 > 0, flags & 4 > 0);
            let scale = [0.25, 0.0235, 3.0][random.usize(..3)];
            let values =
                near_ties(random.u64(..), scale, 520).into_iter().chain(awkward(40).into_iter().map(f64::from));
            let x = Vec::from_iter(values.filter(|x| !wrap || x.abs() < 1e36).map(T::of));
            let (lo, hi) = if code.has_zero_point() { code.range(false) } else { (0, 0) };
            let [scales, zeros] = [0; 2].map(|_| if random.bool() { 1 } else { x.len() });
            let scales = Vec::from_iter((0..scales).map(|at| T::of(scale * (1 + at % 3) as f64)));
            let zeros = Vec::from_iter((0..zeros).map(|_| T::of(random.i32(lo..=hi).into())));
            let quantizer = Quantizer { mode: index, reciprocal, zero_point_first, wrap, ..Quantizer::INT8 };
            check(&x, [&scales, &zeros], code, (quantizer, mode));
            // Without a NaN, the fused loop keeps the job.
            let x = Vec::from_iter(x.into_iter().map(|x| x.only_if(!x.is_nan())));
            check(&x, [&scales, &zeros], code, (quantizer, mode));
        }
    }
}

#[test]
fn every_arithmetic_in_float32() {
    check_every_arithmetic::<f32>();
}

#[test]
fn every_arithmetic_in_float64() {
    check_every_arithmetic::<f64>();
}

/// With one scale and nothing huge in the slice, a CPU that fuses multiply-adds does not divide.
fn check_one_scale<T: Working>(least_exponent: i32) {
    let mut random = fastrand::Rng::with_seed(5);
    for (case, (index, mode)) in (0..40).flat_map(|case| modes().map(move |mode| (case, mode))) {
        let significand = [T::of_bits(T::ONE.bits() - 1), T::ONE, T::of(1.0 + random.f64())][case.min(2)];
        let scale = significand * T::of(2_f64.powi([0, -1, 1, -60, 59, random.i32(-70..70)][random.usize(..6)]));
        let halves = (-260..260).map(|half| T::of(f64::from(half) / 2.0) * scale).filter(|&x| x != T::ZERO);
        let around = halves.flat_map(|x| [-2, -1, 0, 1, 2].map(|step| T::of_bits(x.bits().wrapping_add_signed(step))));
        let tiny = (0..200).map(|at| T::of(f64::from(at % 7 - 3)) * T::of(2_f64.powi(least_exponent / 2)));
        let tiny = tiny.zip(0..).map(|(x, at)| x * T::of(2_f64.powi(least_exponent - least_exponent / 2 + at / 3)));
        let (x, zero) = (Vec::from_iter(around.chain(tiny)), T::of(random.i32(-2..3).into()));
        check(&x, [&[scale], &[zero]], CodeType::INT8, (Quantizer { mode: index, ..Quantizer::INT8 }, mode));
    }
}

#[test]
fn one_scale_gives_the_codes_of_a_division() {
    check_one_scale::<f32>(-149);
    check_one_scale::<f64>(-1074);
}

/// The portable kernel divides on x86. Scaling by a power of two changes no rounding, so one binade stands for all.
#[test]
#[ignore = "every significand of a float32 scale"]
fn every_scale_gives_the_codes_of_a_division() {
    let (mut x, mut codes) = ([[0.0_f32; 4]; 255], [[0; 4 * 255]; 2]);
    for scale in (0.5_f32.to_bits()..1.0_f32.to_bits()).map(f32::from_bits) {
        let affine = kernel::Affine { factor: Operand::One(scale), zero: Operand::One(0.0) };
        for (mode, edge) in [(Rounding::Even, 0.5), (Rounding::HalfUp, 0.5), (Rounding::Floor, 1.0)] {
            for (code, x) in (0_u8..).zip(&mut x) {
                let bits = ((f32::from(code) + edge) * scale).to_bits();
                *x = [bits - 2, bits - 1, bits, bits + 1].map(f32::from_bits);
            }
            let rule = Arithmetic { lo: 0, hi: 255, mode, ..PLAIN };
            for (isa, out) in [Isa::available().next().unwrap(), Isa::best()].into_iter().zip(&mut codes) {
                kernel::quantize(isa, &rule, bytemuck::cast_slice(x.as_flattened()), affine, &[], out);
            }
            assert!(codes[0] == codes[1], "{scale} {mode:?}");
        }
    }
}

#[test]
fn a_tail_quantizes_like_the_body_and_huge_values_saturate() {
    let x = Vec::from_iter((0..140).map(|index| [2.5, -0.5, 0.499_999_97, 3e9, -3e38][index % 5]));
    (0..136).for_each(|len| check_int8(&x[len % 4..][..len]));
}

#[test]
fn every_16_bit_float_quantizes_exactly() {
    for kind in ["f2", "V2"] {
        check_int8(&Vec::from_iter((0..=u16::MAX).map(|bits| decode(kind, &bits.to_le_bytes()) as f32)));
    }
}

#[test]
fn a_nan_is_found_at_any_position() {
    for (isa, at) in Isa::available().flat_map(|isa| (0..99).map(move |at| (isa, at))) {
        let mut x = [1e9; 99];
        x[at] = -f32::NAN;
        assert!(
            !kernel::quantize(
                isa,
                &PLAIN,
                bytemuck::cast_slice(&x),
                kernel::Affine { factor: Operand::One(1.0_f32), zero: Operand::One(0.0) },
                &[],
                &mut [0; 99]
            ),
            "{isa:?} {at}"
        );
    }
}

#[test]
fn dequantizing_rounds_once_and_stays_finite() {
    let codes = Vec::from_iter((-128..128).map(|code| code as f32));
    for (isa, scale) in Isa::available().flat_map(|isa| [0.0235, 1e-44, 3e36, 0.0].map(|scale| (isa, scale))) {
        let mut values = codes.clone();
        let bytes = Vec::from_iter(codes.iter().map(|&code| code as i8 as u8));
        kernel::dequantize(
            isa,
            CodeType::INT8.storage(),
            &bytes,
            kernel::Affine { factor: Operand::One(scale), zero: Operand::One(7.0) },
            &mut values,
        );
        assert!(
            values.iter().zip(&codes).all(|(value, code)| *value == ((code - 7.0) * scale).clamp(f32::MIN, f32::MAX))
        );
    }
}
