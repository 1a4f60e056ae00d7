//! `--calibrate`, and the `calibrate` command.

use crate::common::Sandbox;
use crate::common::array::Array;
use crate::common::reference::Quantizer;
use crate::quantize::{grouped, members};

const GROUPINGS: [(Option<usize>, Option<usize>); 6] =
    [(None, None), (Some(0), None), (Some(1), None), (Some(2), Some(32)), (Some(1), Some(7)), (Some(2), None)];

fn heavy_tailed(shape: &[usize]) -> Array {
    Array::noise("f4", shape).map("f4", |x| x * x * x)
}

fn percentile(values: impl Iterator<Item = f64>, percent: f64) -> f64 {
    let mut sorted = Vec::from_iter(values.filter(|x| x.is_finite()));
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() as f64 * (percent / 100.0)).ceil() as usize - 1].max(0.0)
}

fn check_percentile(x: &Array, (axis, block): (Option<usize>, Option<usize>), options: &str, double: bool) {
    let (sandbox, (grouping, groups, _)) = (Sandbox::new(), grouped(x, axis, block));
    sandbox.save("x.npy", x);
    sandbox
        .run(&format!("quantize x.npy -o y.npy --calibrate percentile:92.5 --nonfinite saturate {options} {grouping}"));
    let symmetric = !options.contains("--asymmetric");
    let scale = |group: &Vec<f64>| {
        let of = |function: fn(f64) -> f64| percentile(group.iter().copied().map(function), 92.5);
        let range = if symmetric { [of(f64::abs), 0.0] } else { [of(|x| x), -of(|x| -x)] };
        Quantizer { lo: if symmetric { -127 } else { -128 }, double, ..Quantizer::INT8 }.derive(&range, symmetric).0
    };
    assert_eq!(
        sandbox.params()[0].values,
        Vec::from_iter(members(x, &groups).iter().map(scale)),
        "{options} {grouping}"
    );
}

#[test]
fn a_percentile_is_the_exact_order_statistic() {
    for (index, grouping) in GROUPINGS.into_iter().enumerate() {
        check_percentile(&heavy_tailed(&[4, 21, 70]).in_fortran(index % 2 == 0), grouping, "--precision single", false);
        check_percentile(
            &heavy_tailed(&[4, 21, 70]).in_fortran(index % 2 == 1),
            grouping,
            "--precision double --asymmetric",
            true,
        );
    }
}

#[test]
fn the_percentile_of_a_long_group_counts_only_finite_values() {
    let mut x = heavy_tailed(&[280_000]);
    x.values[..9000].fill(f64::NAN);
    check_percentile(&x, (None, None), "--precision single --asymmetric", false);
    check_percentile(&x, (None, None), "--precision double", true);
}

#[test]
fn a_percentile_of_zero_falls_back_to_the_whole_range() {
    let sandbox = Sandbox::new();
    for count in [100, 280_000] {
        let x = Array::flat("f4", &[vec![0.0; count], vec![254.0]].concat());
        sandbox.apply("quantize --calibrate percentile:90", &x);
        assert_eq!(sandbox.params()[0].values, [2.0]);
    }
}

fn check_mse(
    x: &Array,
    (axis, block): (Option<usize>, Option<usize>),
    (options, quantizer): (&str, Quantizer),
    step: usize,
) {
    let (sandbox, (grouping, groups, _)) = (Sandbox::new(), grouped(x, axis, block));
    sandbox.save("x.npy", x);
    sandbox.run(&format!("quantize x.npy -o y.npy --calibrate mse --precision single {options} {grouping}"));
    let ([scales, zeros], mut totals) = (sandbox.params(), (0.0, 0.0));
    for (index, group) in members(x, &groups).iter().enumerate() {
        let loss = |(scale, zero): (f64, f64)| -> f64 {
            group.iter().map(|&x| (x - (quantizer.code(x, scale, zero) as f64 - zero) * scale).powi(2)).sum()
        };
        let ends = group.iter().fold([0.0, 0.0], |[min, max], x| [x.min(min), x.max(max)]);
        let at =
            |percent: i32| loss(quantizer.derive(&ends.map(|end| end * f64::from(percent) / 100.0), quantizer.lo < 0));
        let got = loss((scales.values[index], zeros.values[index]));
        assert!(got <= at(100) * 1.000_001, "{options} {grouping}: group {index}");
        totals = (totals.0 + got, totals.1 + (1..=100).rev().step_by(step).map(at).fold(f64::MAX, f64::min));
    }
    assert!(totals.0 <= totals.1 * 1.01, "{options} {grouping}: {totals:?}");
}

const SEARCHES: [(&str, Quantizer); 3] = [
    ("--dtype int4", Quantizer { lo: -7, hi: 7, ..Quantizer::INT8 }),
    ("--dtype uint3", Quantizer { lo: 0, hi: 7, ..Quantizer::INT8 }),
    ("--dtype int4 --round floor", Quantizer { lo: -7, hi: 7, mode: 3, ..Quantizer::INT8 }),
];

#[test]
fn mse_finds_the_best_of_the_grid() {
    for (index, grouping) in GROUPINGS.into_iter().enumerate() {
        check_mse(&heavy_tailed(&[3, 14, 70]).in_fortran(index % 2 == 0), grouping, SEARCHES[index % 3], 1);
    }
}

#[test]
fn mse_of_a_long_group_is_as_good() {
    check_mse(&heavy_tailed(&[270_000]), (None, None), SEARCHES[1], 9);
    check_mse(&heavy_tailed(&[270_000]), (None, None), SEARCHES[2], 9);
    // Values that already lie on codes must stay there.
    check_mse(
        &Array::noise("f4", &[270_000]).map("f4", |x| (x * 3.0).round().clamp(-7.0, 7.0) / 4.0),
        (None, None),
        SEARCHES[0],
        99,
    );
}

#[test]
fn many_files_count_as_one_tensor() {
    let (sandbox, whole) = (Sandbox::new(), heavy_tailed(&[503, 6]));
    for (name, rows) in [("a", 0..100), ("b", 100..100), ("c", 100..503)] {
        let part = Array::new("f4", &[rows.len(), 6], &whole.values[rows.start * 6..rows.end * 6]);
        sandbox.save(&format!("{name}.npy"), &part.in_fortran(name == "a"));
    }
    for options in ["--dtype uint8", "--axis -1 --calibrate percentile:99", "--axis 1 --calibrate mse --dtype int4"] {
        sandbox.run(&format!("calibrate a.npy b.npy c.npy -o p.npz {options}"));
        sandbox
            .apply("quantize --params p.npz", &whole)
            .assert_is(&sandbox.apply(&format!("quantize {options}"), &whole));
    }
    sandbox.refuses("calibrate a.npy c.npy --axis 0 -o q.npz", b"", "must agree");
    sandbox.refuses("calibrate a.npy --like litert -o q.npz", b"", "do not follow");
    sandbox.refuses("calibrate a.npy --round away -o q.npz", b"", "--round");
    sandbox.refuses("calibrate a.npy -o q.npy", b"", ".npz");
}

#[test]
fn a_long_group_may_lie_across_many_files() {
    let (sandbox, whole) = (Sandbox::new(), heavy_tailed(&[560_000]));
    for (name, ends) in [0, 10, 10, 500_000, 540_000, 560_000].windows(2).enumerate() {
        sandbox.save(&format!("{name}.npy"), &Array::flat("f4", &whole.values[ends[0]..ends[1]]));
    }
    sandbox.run(
        "calibrate 0.npy 1.npy 2.npy 3.npy 4.npy --calibrate percentile:60 --precision single -o y.npy.params.npz",
    );
    let peak = percentile(whole.values.iter().map(|x| x.abs()), 60.0) as f32;
    assert_eq!(sandbox.params()[0].values, [f64::from(peak / 127.0)]);
}
