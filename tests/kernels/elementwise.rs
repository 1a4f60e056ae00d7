use crate::common::array::{decode, encode};
use crate::common::reference::{self, identical};
use crate::{awkward, modes};
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use quantool::kernel::scalar::{Extremum, Rounding, noise_key};
use quantool::kernel::{self, Isa, Operand, Working};
use quantool::tensor::DType;

fn check_round<T: Working>(x: &[T]) {
    let mut out = x.to_vec();
    for (index, mode) in modes() {
        let expected = Vec::from_iter(x.iter().map(|x| reference::round(x.wide(), index)));
        for isa in Isa::available() {
            kernel::round(isa, mode, x, &[], &mut out);
            let wrong = out.iter().zip(&expected).position(|(got, &want)| !identical(got.wide(), want));
            assert!(wrong.is_none(), "{isa:?} {mode:?}: {:?}", wrong.map(|at| (at, x[at], out[at])));
        }
    }
}

#[test]
fn rounding_follows_the_table() {
    let x = [-2.5, -1.5, -0.7, 0.5, 0.7, 1.5, 2.5, 0.499_999_97_f32];
    let table = [
        [-2, -2, -1, 0, 1, 2, 2, 0],
        [-3, -2, -1, 1, 1, 2, 3, 0],
        [-2, -1, 0, 0, 0, 1, 2, 0],
        [-3, -2, -1, 0, 0, 1, 2, 0],
        [-2, -1, 0, 1, 1, 2, 3, 1],
        [-2, -1, -1, 1, 1, 2, 3, 0],
        [-3, -2, -1, 0, 1, 1, 2, 0],
        [-2, -1, -1, 0, 1, 1, 2, 0],
        [-3, -1, -1, 1, 1, 1, 3, 0],
    ];
    for (mode, row) in table.into_iter().enumerate() {
        assert_eq!(x.map(|x| reference::round(x.into(), mode) as i32), row);
    }
    check_round(&x);
}

#[test]
fn rounding_is_exact_in_both_working_types() {
    let singles = awkward(20_000);
    check_round(&singles);
    let ties = (0..60).map(|power| 2_f64.powi(power) - 0.5).flat_map(|x| [x.next_down(), x, x.next_up(), -x, x + 1.5]);
    check_round(&Vec::from_iter(ties.chain(singles.into_iter().map(f64::from))));
}

#[test]
fn a_tail_rounds_like_the_body() {
    let x = Vec::from_iter((0..140).map(|index| [2.5_f32, -0.5, 0.499_999_97][index % 3]));
    (0..136).for_each(|len| check_round(&x[len % 4..][..len]));
}

#[test]
fn every_16_bit_float_rounds_exactly() {
    for kind in ["f2", "V2"] {
        check_round(&Vec::from_iter((0..=u16::MAX).map(|bits| decode(kind, &bits.to_le_bytes()) as f32)));
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_float32_rounds_exactly() {
    let threads = std::thread::available_parallelism().unwrap().get();
    let sweep = |first: usize| {
        for block in (first as u32..1 << 20).step_by(threads) {
            let x = Vec::from_iter((0..1 << 12).map(|low| f32::from_bits(block << 12 | low)));
            check_round(&x);
            crate::quantize::check_int8(&x);
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|first| drop(scope.spawn(move || sweep(first)))));
}

#[test]
fn stochastic_rounding_is_unbiased_and_the_same_on_every_isa() {
    let x = Vec::from_iter((0..60_000).map(|index| [0.3_f32, -1.75, 5.0][index % 3]));
    let round = |isa: Isa| {
        let (mut noise, mut out) = (x.clone(), x.clone());
        kernel::fill_noise(isa, noise_key(1), u64::from(u32::MAX) - 999, 1, &mut noise);
        kernel::round(isa, Rounding::Stochastic, &x, &noise, &mut out);
        out
    };
    let out = round(Isa::best());
    for (first, &value) in x[..3].iter().enumerate() {
        let rounded = || out[first..].iter().step_by(3);
        assert!(rounded().all(|&y| y == value.floor() || y == value.ceil()));
        assert!((rounded().sum::<f32>() / 20_000.0 - value).abs() < 0.01);
    }
    assert!(Isa::available().all(|isa| round(isa) == out));
}

fn check_extremum<W: Pod>(dtype: DType, kind: &str, a: &[W]) {
    let (value, mut out) = (|word: &W| decode(kind, bytes_of(word)), a.to_vec());
    let special = [0.0, -0.0, f64::NAN, f64::INFINITY, -1.0].map(|x| pod_read_unaligned(&encode(kind, x)));
    let mut b = a.to_vec();
    fastrand::Rng::with_seed(3).shuffle(&mut b);
    for b in special.map(Operand::One).into_iter().chain([Operand::Each(&b[..])]) {
        for (isa, sign) in Isa::available().flat_map(|isa| [(isa, 1.0), (isa, -1.0)]) {
            kernel::extremum(isa, if sign > 0.0 { Extremum::Max } else { Extremum::Min }, dtype, a, b, &mut out);
            for at in 0..a.len() {
                let (a, b, got) = (value(&a[at]), value(&b.at(at)), value(&out[at]));
                assert!(
                    identical(got, sign * reference::fmax(sign * a, sign * b)),
                    "{isa:?} {dtype} {sign}: {a} {b} {got}"
                );
            }
        }
    }
}

#[test]
fn fmax_and_fmin_order_zeros_and_drop_nans() {
    let patterns = Vec::from_iter(0..=u16::MAX);
    check_extremum(DType::F16, "f2", &patterns);
    check_extremum(DType::BF16, "V2", &patterns);
    let singles = [awkward(3000), [0.0, -0.0].repeat(67)].concat();
    check_extremum(DType::F32, "f4", &singles);
    check_extremum(DType::F64, "f8", &Vec::from_iter(singles.into_iter().map(f64::from)));
}

#[test]
fn two_signalling_nans_give_a_quiet_one() {
    for isa in Isa::available() {
        let mut out = [0_u32; 40];
        kernel::extremum(isa, Extremum::Max, DType::F32, &[0x7f80_0001; 40], Operand::One(0xff80_0002), &mut out);
        assert!(out.iter().all(|bits| bits & 0x7fc0_0000 == 0x7fc0_0000));
    }
}
