use crate::common::Sandbox;
use crate::common::array::{Array, with_header};

#[test]
fn the_verdict_follows_the_tolerances() {
    let sandbox = Sandbox::new();
    for (a, b, options, status) in [
        (10.0, 11.0, "", 1),
        (10.0, 11.0, "--atol 1", 0),
        (10.0, 11.0, "--rtol 0.095", 1),
        (11.0, 10.0, "--rtol 0.095", 0),
        (10.0, 11.0, "--min-sqnr 19.9", 0),
        (1e200, 1.1e200, "--min-sqnr 19.9", 0),
        (1e-200, 1.1e-200, "--min-sqnr 20.1", 1),
        (0.0, -0.0, "--min-sqnr 99", 0),
        (f64::NAN, f64::NAN, "", 0),
        (f64::NAN, 1.0, "--atol 9", 1),
        (1.0, f64::NAN, "--min-sqnr -5", 1),
        (f64::INFINITY, f64::INFINITY, "", 0),
        (f64::INFINITY, -f64::INFINITY, "--rtol 9", 1),
        (f64::MAX, f64::MIN, "", 1),
    ] {
        [("a.npy", a), ("b.npy", b)].iter().for_each(|(name, x)| sandbox.save(name, &Array::flat("f8", &[*x])));
        assert_eq!(sandbox.say(status, &format!("compare a.npy b.npy {options}")).starts_with("PASS"), status == 0);
    }
    sandbox.refuses("compare a.npy missing.npy", b"", "missing.npy");
    sandbox.refuses("compare a.npy b.npy --atol -1", b"", "0 or more");
}

#[test]
fn wide_integers_compare_exactly() {
    let sandbox = Sandbox::new();
    let save = |name, kind, x: u64| {
        sandbox.write(
            name,
            with_header(&format!("{{'descr':'<{kind}','fortran_order':False,'shape':(1,)}}"), &x.to_le_bytes()),
        )
    };
    save("a.npy", "i8", (1 << 62) + 2047);
    save("b.npy", "u8", (1 << 62) + 2048);
    save("c.npy", "f8", (((1_u64 << 62) + 2048) as f64).to_bits());
    assert_eq!(sandbox.json(1, "compare a.npy b.npy")["tensors"][0]["off_by_one"], 1);
    sandbox.exits(1, "compare a.npy c.npy", b"");
    sandbox.run("compare b.npy c.npy");
}

#[test]
fn the_report_shows_what_an_average_hides() {
    let sandbox = Sandbox::new();
    for shape in [[2000, 1], [2000, 3], [40, 512], [40, 700], [3, 250_000]] {
        let a = Array::noise("f4", &shape);
        let mut b = a.map("f4", |x| (x * 8.0).round() / 8.0).in_fortran(true);
        b.values[2 * shape[1]..][..shape[1]].iter_mut().for_each(|x| *x = -*x);
        [("a.npy", &a), ("b.npy", &b)].iter().for_each(|(name, x)| sandbox.save(name, x));
        let got = &sandbox.json(1, "compare a.npy b.npy --atol 0.07")["tensors"][0];
        let pairs = Vec::from_iter(a.values.iter().copied().zip(b.values.iter().copied()));
        let sum = |pairs: &[(f64, f64)], term: fn(f64, f64) -> f64| pairs.iter().map(|&(a, b)| term(a, b)).sum::<f64>();
        let sqnr =
            |pairs: &[(f64, f64)]| 10.0 * (sum(pairs, |a, _| a * a) / sum(pairs, |a, b| (a - b) * (a - b))).log10();
        for (key, expected) in [
            ("sqnr_db", sqnr(&pairs)),
            ("worst_row_sqnr_db", pairs.chunks(shape[1]).map(sqnr).fold(f64::MAX, f64::min)),
            ("rmse", (sum(&pairs, |a, b| (a - b) * (a - b)) / pairs.len() as f64).sqrt()),
            ("cosine", sum(&pairs, |a, b| a * b) / (sum(&pairs, |a, _| a * a) * sum(&pairs, |_, b| b * b)).sqrt()),
            ("mismatches", sum(&pairs, |a, b| f64::from((a - b).abs() > 0.07))),
            ("zeroed", sum(&pairs, |a, b| f64::from(a != 0.0 && b == 0.0))),
        ] {
            assert!(
                (got[key].as_f64().unwrap() - expected).abs() < 1e-8,
                "{shape:?} {key}: {} for {expected}",
                got[key]
            );
        }
        assert_eq!(got["first_mismatches"][0]["index"][0], 2);
    }
}

#[test]
fn identical_tensors_have_the_figures_of_equal_ones() {
    let sandbox = Sandbox::new();
    for (start, rest) in [(1.0, f64::NAN), (0.0, 2.0), (f64::NAN, 2.0), (0.0, 0.0), (f64::NAN, f64::NAN)] {
        let x = Array::new("f4", &[2, 600], &[[start; 600], [rest; 600]].concat());
        sandbox.save("a.npy", &x);
        sandbox.save("wider.npy", &x.map("f8", |x| x));
        let [same, equal] =
            ["a", "wider"].map(|b| sandbox.json(0, &format!("compare a.npy {b}.npy"))["tensors"][0].clone());
        for key in ["mismatches", "rmse", "sqnr_db", "worst_row_sqnr_db", "cosine"] {
            let [same, equal] = [&same, &equal].map(|report| report[key].as_f64().map(|x| x as f32));
            assert_eq!(same, equal, "{start}, {rest}: {key}");
        }
    }
    // The last value of the last chunk counts too.
    let mut x = Array::flat("i1", &vec![1.0; 600_000]);
    sandbox.save("a.npy", &x);
    x.values[599_999] = 2.0;
    sandbox.save("b.npy", &x);
    assert_eq!(sandbox.json(1, "compare a.npy b.npy")["tensors"][0]["first_mismatches"][0]["index"][0], 599_999);
}

#[test]
fn codes_are_values_against_floats_and_codes_against_codes() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("quantize x.npy --axis 0 -o q.npy");
    sandbox.run("quantize x.npy --axis 0 -o q.hex");
    sandbox.run("dequantize q.npy -o y.npy");
    sandbox.run("compare y.npy q.npy");
    sandbox.run("compare y.npy q.hex --input-dtype int8");
    sandbox.pipe("compare q.npy -", &sandbox.run("cast q.npy --bare"));
    sandbox.pipe("quantize --axis 0 -o twice.npy", &Array::parse(&sandbox.read("x.npy")).map("f4", |x| 2.0 * x).npy());
    assert!(sandbox.say(1, "compare q.npy twice.npy").contains("the parameters differ: the scale at [0]"));
    for zero in [1, 2] {
        sandbox.pipe(
            &format!("quantize --scale 0.1 --zero-point {zero} --overflow saturate -o {zero}.npy"),
            &Array::flat("f4", &[99.0]).npy(),
        );
    }
    assert!(sandbox.say(1, "compare 1.npy 2.npy").contains("the parameters differ: the zero point is 1 and 2"));
    assert!(sandbox.say(1, "compare x.npy bias.npy").contains("[16, 64] and [64]"));
}

#[test]
fn tensors_pair_by_name_and_the_worst_comes_first() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("floor weights.npz --include bias -o y.safetensors");
    assert_eq!(sandbox.json(1, "compare weights.npz y.safetensors")["tensors"][0]["name"], "bias");
    sandbox.run("compare weights.npz y.safetensors --exclude bias");
    sandbox.run("compare weights.npz x.npy --tensor weight");
    assert!(sandbox.say(1, "compare weights.npz kinds/deflated.npz").contains("missing from weights.npz"));
}
