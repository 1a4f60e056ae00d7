//! floor, ceil, round, fmax and fmin.

use crate::common::Sandbox;
use crate::common::array::Array;
use crate::common::reference::{self, MODES, near_ties};

#[test]
fn rounding_keeps_the_type_and_the_special_values() {
    let (sandbox, special) = (Sandbox::new(), [-0.0, -0.3, f64::NAN, f64::INFINITY, 1e-42, 0.499_999_97]);
    for kind in ["f2", "V2", "f4", "f8"] {
        let x = Array::flat(kind, &[&near_ties(1, 1.0, 3000)[..], &special].concat());
        let lines = [("floor".into(), 3), ("ceil".into(), 4), ("round".into(), 0)];
        for (line, mode) in
            lines.into_iter().chain(MODES.iter().map(|mode| format!("round --round {}", mode.to_uppercase())).zip(0..))
        {
            sandbox.apply(&line, &x).assert_is(&x.map(kind, |x| reference::round(x, mode)));
        }
    }
    let integers = Array::flat("i8", &[-3.0, 9e18]);
    sandbox.apply("floor", &integers).assert_is(&integers);
}

#[test]
fn fmax_broadcasts_in_any_order() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(2));
    for _ in 0..40 {
        let shape = Vec::from_iter((0..random.usize(..5)).map(|_| [1, 2, 3, 7, 19][random.usize(..5)]));
        let [a, b] = [0, random.usize(..=shape.len())].map(|skipped| {
            let own = Vec::from_iter(shape[skipped..].iter().map(|&len| if random.u8(..3) == 0 { 1 } else { len }));
            Array::noise(["f4", "f2"][skipped % 2], &own).in_fortran(random.bool())
        });
        sandbox.save("a.npy", &a);
        let got = sandbox.apply("fmax a.npy", &b);
        let at = |x: &Array, index: &[usize]| {
            x.values
                [index[index.len() - x.shape.len()..].iter().zip(&x.shape).fold(0, |at, (i, len)| at * len + i % len)]
        };
        let expected = (0..got.values.len())
            .map(|position| got.index_of(position))
            .map(|index| at(&a, &index).max(at(&b, &index)));
        assert_eq!(got.values, Vec::from_iter(expected), "{:?} {:?}", a.shape, b.shape);
    }
}

#[test]
fn two_orders_give_c_order_and_one_is_kept() {
    let (sandbox, x) = (Sandbox::new(), Array::noise("f4", &[700, 3, 600]).in_fortran(true));
    sandbox.save("a.npy", &x.map("f4", |x| -x).in_fortran(false));
    let both = sandbox.apply("fmax a.npy", &x);
    both.assert_is(&x.map("f4", f64::abs));
    assert!(!both.fortran && sandbox.apply("fmin 0", &Array::noise("f4", &[2, 3]).in_fortran(true)).fortran);
}

#[test]
fn types_promote_as_in_numpy() {
    let sandbox = Sandbox::new();
    for row in [
        "i1 u1 i2", "u4 i1 i8", "u8 i8 f8", "f2 V2 f4", "i2 f2 f4", "u1 f2 f2", "u1 V2 V2", "i4 f4 f8", "b1 i1 i1",
        "b1 b1 b1",
    ] {
        let [a, b, result] = [0, 3, 6].map(|at| &row[at..at + 2]);
        sandbox.save("a.npy", &Array::flat(a, &[0.0, 1.0]));
        sandbox.apply("fmax a.npy", &Array::flat(b, &[1.0, 0.0])).assert_is(&Array::flat(result, &[1.0, 1.0]));
    }
}

#[test]
fn a_number_takes_the_type_of_the_tensor() {
    let (sandbox, halves, bytes) =
        (Sandbox::new(), Array::flat("f2", &[-2.0, f64::NAN, -0.0]), Array::flat("i1", &[-3.0, 5.0]));
    sandbox.apply("fmax -1.5", &halves).assert_is(&Array::flat("f2", &[-1.5, -1.5, -0.0]));
    sandbox.apply("fmax 0", &halves).assert_is(&Array::flat("f2", &[0.0; 3]));
    sandbox.apply("fmax -inf", &halves).assert_is(&Array::flat("f2", &[-2.0, -f64::INFINITY, -0.0]));
    sandbox.apply("fmin 0", &bytes).assert_is(&Array::flat("i1", &[-3.0, 0.0]));
    sandbox.apply("fmin 0.5", &bytes).assert_is(&Array::flat("f8", &[-3.0, 0.5]));
    sandbox.array("fmax 2 -3.5").assert_is(&Array::new("f8", &[], &[2.0]));
    sandbox.refuses("fmax 200", &bytes.npy(), "200 does not fit int8");
    sandbox.refuses("fmax 1e5", &halves.npy(), "does not fit float16");
}

#[test]
fn bad_operands_are_refused() {
    let (sandbox, x) = (Sandbox::with_fixtures(), Array::noise("f4", &[64]).npy());
    sandbox.refuses("fmax x.npy ties.npy", b"", "[16, 64] and [7] do not broadcast");
    sandbox.refuses("fmax - -", &x, "only one input");
    sandbox.refuses("fmax --axis x.npy", b"", "--axis is no option");
    sandbox.refuses("fmax x.npy -o y.npy", &x.repeat(2), "found several");
    sandbox.refuses("round --seed 3 x.npy", b"", "--seed needs");
    for line in ["floor", "fmax 0", "cast --dtype f32", "quantize"] {
        sandbox.refuses(&format!("{line} format-1/beside.npy"), b"", "dequantize");
        sandbox.refuses(line, &sandbox.read("format-1/stream.npy"), "dequantize");
    }
}
