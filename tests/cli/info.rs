//! `info` and `print`.

use crate::common::Sandbox;
use crate::common::array::Array;
use serde_json::json;

#[test]
fn statistics_are_over_the_finite_values() {
    let (sandbox, mut x) = (Sandbox::new(), Array::noise("f4", &[600_000]).map("f4", |x| x + 1e4));
    x.values[..5].copy_from_slice(&[f64::NAN, f64::INFINITY, -f64::INFINITY, 0.0, -0.0]);
    sandbox.save("x.npy", &x);
    let (got, finite) = (&sandbox.json(0, "info x.npy")["tensors"][0], &x.values[3..]);
    let mean = finite.iter().sum::<f64>() / finite.len() as f64;
    let std = (finite.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / finite.len() as f64).sqrt();
    assert_eq!(["count", "nan", "inf", "zeros"].map(|key| got[key].as_u64().unwrap()), [600_000, 1, 2, 2]);
    for (key, expected) in
        [("min", 0.0), ("max", finite.iter().fold(0.0, |max, x| x.max(max))), ("mean", mean), ("std", std)]
    {
        assert!((got[key].as_f64().unwrap() - expected).abs() <= 1e-10 * expected, "{key}");
    }
    assert_eq!(bars(&sandbox), ["2", "599,995"]);
}

/// The counts in the histogram of `x.npy`.
fn bars(sandbox: &Sandbox) -> Vec<String> {
    let count = |line: &str| line.rsplit(' ').next().unwrap().to_owned();
    sandbox.say(0, "info x.npy").lines().filter(|line| line.contains('█')).map(count).collect()
}

#[test]
fn the_rows_of_a_histogram_hold_equally_many_integers() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::flat("i2", &Vec::from_iter((0..=84).map(f64::from))));
    assert_eq!(bars(&sandbox), [&["3"][..], &["6"; 13], &["4"]].concat());
}

#[test]
fn huge_and_tiny_values_keep_their_mean_and_spread() {
    let sandbox = Sandbox::new();
    for unit in [5e307, 1e200, 1e-200, 1e-320] {
        let report = sandbox.pipe("info --json", &Array::flat("f8", &[unit, 3.0 * unit, f64::NAN]).npy());
        let got = &serde_json::from_slice::<serde_json::Value>(&report).unwrap()["tensors"][0];
        for (key, expected) in [("mean", 2.0 * unit), ("std", unit)] {
            assert!((got[key].as_f64().unwrap() / expected - 1.0).abs() < 1e-12, "{unit}: {key}");
        }
    }
}

#[test]
fn every_array_in_a_pipe_is_reported() {
    let (sandbox, arrays) = (Sandbox::new(), [2.0, 3.0].map(|x| Array::flat("f4", &[x]).npy()).concat());
    sandbox.write("x.npy", &arrays);
    assert!(sandbox.pipe("info --json", &arrays) == sandbox.run("info x.npy --json"));
    assert_eq!(sandbox.json(0, "info x.npy")["tensors"][1]["max"], 3.0);
    sandbox.refuses("info --json", &arrays[..arrays.len() - 1], "truncated");
}

#[test]
fn a_tensor_with_no_spread_or_no_values_still_has_a_report() {
    let sandbox = Sandbox::new();
    for (values, mean) in [
        (&[][..], json!(null)),
        (&[f64::NAN], json!(null)),
        (&[3.0; 9], json!(3.0)),
        (&[f64::MAX, f64::MIN], json!(0.0)),
        (&[0.0, 1e-323], json!(5e-324)),
    ] {
        sandbox.save("x.npy", &Array::flat("f8", values));
        assert_eq!(sandbox.json(0, "info x.npy")["tensors"][0]["mean"], mean);
        assert_eq!(sandbox.say(0, "info x.npy").contains('█'), !mean.is_null());
    }
}

#[test]
fn print_is_laid_out_and_abbreviated_as_in_numpy() {
    let sandbox = Sandbox::new();
    let print =
        |options: &str, x: Array| String::from_utf8(sandbox.pipe(&format!("print {options}"), &x.npy())).unwrap();
    let counting = |shape: &[usize]| {
        Array::new("i2", shape, &Vec::from_iter((0..shape.iter().product::<usize>()).map(|n| n as f64)))
    };
    assert_eq!(print("", Array::flat("f4", &[0.1, -2.0, f64::NAN])), "[ 0.1 -2.0  nan]\n");
    assert_eq!(print("", counting(&[2, 2, 2])), "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]\n");
    assert_eq!(print("", counting(&[1001])), "[   0    1    2 ...  998  999 1000]\n");
    let edges = "[[   0    1]\n [   2    3]\n [   4    5]\n ...\n [1194 1195]\n [1196 1197]\n [1198 1199]]\n";
    assert_eq!(print("", counting(&[600, 2]).in_fortran(true)), edges);
    assert_eq!(print("", Array::new("b1", &[], &[1.0])) + &print("", counting(&[0, 3])), "True\n[]\n");
    let all = print("--all", counting(&[1001]));
    assert!(all.split_whitespace().count() == 1001 && all.lines().all(|line| line.len() <= 75));
    let report: serde_json::Value =
        serde_json::from_str(&print("--json", Array::new("f2", &[2, 2], &[0.1, f64::INFINITY, 1.0, 2.0]))).unwrap();
    assert_eq!(report["tensors"][0]["values"], json!([[0.1, null], [1.0, 2.0]]));
}
