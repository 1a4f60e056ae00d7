use crate::common::array::Array;
use crate::common::reference::{MODES, Quantizer, near_ties};
use crate::common::{DOUBLE, REAL, Sandbox};

pub const INT8: Quantizer = Quantizer { double: DOUBLE, ..Quantizer::INT8 };

/// The options for a grouping, the C-order index of each element's group, and the parameters' shape.
pub fn grouped(x: &Array, axis: Option<usize>, block: Option<usize>) -> (String, Vec<usize>, Vec<usize>) {
    let option = |name: &str, value: Option<usize>| value.map_or(String::new(), |value| format!(" --{name} {value}"));
    let size = |dimension: usize| match (axis == Some(dimension), block) {
        (true, _) => block.unwrap_or(1),
        (false, Some(_)) => 1,
        (false, None) => usize::MAX,
    };
    let lens = Vec::from_iter(x.shape.iter().enumerate().map(|(dimension, len)| len.div_ceil(size(dimension))));
    let group = |position| {
        x.index_of(position).iter().zip(&lens).enumerate().fold(0, |at, (d, (i, len))| at * len + i / size(d))
    };
    let shape = if block.is_some() { lens.clone() } else { Vec::from_iter(axis.map(|axis| x.shape[axis])) };
    (option("axis", axis) + &option("block", block), (0..x.values.len()).map(group).collect(), shape)
}

/// The values of each group.
pub fn members(x: &Array, groups: &[usize]) -> Vec<Vec<f64>> {
    let mut members = vec![Vec::new(); groups.iter().max().unwrap() + 1];
    groups.iter().zip(&x.values).for_each(|(&group, &x)| members[group].push(x));
    members
}

fn check_derived(
    x: &Array,
    axis: Option<usize>,
    block: Option<usize>,
    (options, kind, lo, hi): (&str, &str, i64, i64),
) {
    let (sandbox, (grouping, groups, shape), quantizer) =
        (Sandbox::new(), grouped(x, axis, block), Quantizer { lo, hi, ..INT8 });
    let (scales, zeros): (Vec<f64>, Vec<f64>) =
        members(x, &groups).iter().map(|group| quantizer.derive(group, (hi - lo) % 2 == 0)).unzip();
    let codes = Vec::from_iter(
        x.values.iter().zip(&groups).map(|(&x, &group)| quantizer.code(x, scales[group], zeros[group]) as f64),
    );
    let (codes, line) = (Array::new(kind, &x.shape, &codes), format!("quantize {options} {grouping}"));
    let got = sandbox.apply(&line, x);
    got.assert_is(&codes);
    assert_eq!(got.fortran, x.fortran);
    sandbox.params()[0].assert_is(&Array::new(REAL, &shape, &scales));
    sandbox.params()[1].assert_is(&Array::new(kind, &shape, &zeros));
    let values =
        Vec::from_iter(codes.values.iter().zip(&groups).map(|(code, &group)| (code - zeros[group]) * scales[group]));
    sandbox.array("dequantize y.npy").assert_is(&Array::new(REAL, &x.shape, &values));
    sandbox.array("quantize in.npy --params y.npy.params.npz").assert_is(&codes);
}

const SCHEMES: [(&str, &str, i64, i64); 5] = [
    ("", "i1", -127, 127),
    ("--asymmetric", "i1", -128, 127),
    ("--dtype uint4", "u1", 0, 15),
    ("--dtype U8 --symmetric", "u1", 1, 255),
    ("--dtype int12", "i2", -2047, 2047),
];

#[test]
fn every_grouping_in_both_orders() {
    let mut x = Array::noise("f4", &[5, 19, 77]);
    x.values[..19 * 77].fill(0.0);
    let groupings = [(0, 0), (1, 0), (2, 0), (2, 32), (2, 7), (1, 4), (0, 2), (2, 1000), (1, 1)];
    let groupings = groupings.map(|(axis, block)| (Some(axis), Some(block).filter(|&block| block > 0)));
    for (index, (axis, block)) in groupings.into_iter().chain([(None, None)]).enumerate() {
        check_derived(&x, axis, block, SCHEMES[index % 5]);
        check_derived(&x.clone().in_fortran(true), axis, block, SCHEMES[(index + 2) % 5]);
    }
}

#[test]
fn groups_that_cross_chunks() {
    check_derived(&Array::noise("V2", &[2, 300_001]), Some(1), None, SCHEMES[1]);
    check_derived(&Array::noise("f2", &[2, 300_001]), Some(1), Some(48), SCHEMES[0]);
    check_derived(&Array::noise("f4", &[200_001, 3]), Some(1), None, SCHEMES[2]);
}

#[test]
fn given_parameters_with_every_arithmetic() {
    let (sandbox, x) = (Sandbox::new(), Array::flat("f4", &near_ties(4, 0.0235, 9001)));
    let single = Quantizer::INT8;
    let mut cases = Vec::from_iter(
        MODES.iter().enumerate().map(|(mode, name)| (format!("--round {name}"), Quantizer { mode, ..INT8 })),
    );
    cases.extend(
        [
            ("--reciprocal", Quantizer { reciprocal: true, ..INT8 }),
            ("--zero-point-first", Quantizer { zero_point_first: true, ..INT8 }),
            ("--overflow wrap", Quantizer { wrap: true, ..INT8 }),
            ("--narrow", Quantizer { lo: -127, ..INT8 }),
            ("--precision double", Quantizer { double: true, ..INT8 }),
            ("--precision single", single),
            ("--like onnx", single),
            ("--like torch", Quantizer { reciprocal: true, ..single }),
            ("--like xnnpack --round floor", Quantizer { reciprocal: true, mode: 3, ..single }),
            ("--like litert", Quantizer { mode: 1, ..single }),
        ]
        .map(|(options, quantizer)| (options.into(), quantizer)),
    );
    for (options, quantizer) in cases {
        let expected = x.map("i1", |x| quantizer.code(x, quantizer.working(0.0235), -7.0) as f64);
        sandbox.apply(&format!("quantize --scale 0.0235 --zero-point -7 {options}"), &x).assert_is(&expected);
    }
}

#[test]
fn threads_and_isas_change_no_byte() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::noise("f4", &[1100, 1000]));
    let isas = sandbox.json(0, "version")["isa"]["available"].as_array().unwrap().clone();
    let expected = sandbox.run("quantize x.npy --round stochastic --threads 1");
    for (isa, threads) in isas.iter().zip([2, 7, 3, 2]) {
        assert!(
            sandbox
                .run(&format!("quantize x.npy --round stochastic --threads {threads} --isa {}", isa.as_str().unwrap()))
                == expected
        );
    }
}

#[test]
fn stochastic_codes_depend_on_the_seed_and_not_the_order() {
    let (sandbox, x) = (Sandbox::new(), Array::new("f4", &[30, 1, 7, 50], &[0.3; 10500]));
    let codes = sandbox.apply("quantize --scale 1 --round stochastic --seed 1", &x);
    assert!((codes.values.iter().sum::<f64>() / 10500.0 - 0.3).abs() < 0.02);
    assert_ne!(sandbox.apply("quantize --scale 1 --round stochastic --seed 2", &x).values, codes.values);
    sandbox.apply("quantize --scale 1 --round stochastic --seed 1", &x.in_fortran(true)).assert_is(&codes);
}

#[test]
fn awkward_tensors_get_sound_parameters() {
    let (sandbox, tiny) = (Sandbox::new(), f64::from(f32::MIN_POSITIVE));
    let cases: [(&str, &[f64], &[f64], f64); 10] = [
        ("", &[0.0; 3], &[0.0; 3], 1.0),
        ("", &[], &[], 1.0),
        ("--asymmetric", &[-255.0 * 2_f64.powi(120), 255.0 * 2_f64.powi(120)], &[-128.0, 127.0], 2_f64.powi(121)),
        ("--pow2", &[127.0], &[127.0], 1.0),
        ("--pow2", &[128.0], &[64.0], 2.0),
        ("--pow2 --dtype int2 --overflow saturate", &[3e38], &[1.0], 2_f64.powi(127)),
        ("--frac-bits -2", &[10.0], &[2.0], 4.0),
        (
            "--scale 1/4 --dtype int32 --overflow saturate",
            &[3e38, -f64::INFINITY],
            &[2147483647.0, -2147483648.0],
            0.25,
        ),
        (
            "--nonfinite saturate",
            &[f64::NAN, f64::INFINITY, -f64::INFINITY, 254.0, 2.0],
            &[0.0, 127.0, -127.0, 127.0, 1.0],
            2.0,
        ),
        ("--nonfinite saturate --dtype uint8 --scale 1 --zero-point 9", &[f64::NAN, 1.0], &[9.0, 10.0], 1.0),
    ];
    for (options, x, codes, scale) in cases {
        assert_eq!(
            sandbox.apply(&format!("quantize --precision single {options}"), &Array::flat("f4", x)).values,
            codes,
            "{options}"
        );
        assert_eq!(sandbox.params()[0].values, [scale], "{options}");
    }
    let subnormal = Array::flat("f4", &[1e-44, 0.0]).npy();
    assert!(sandbox.warnings("quantize --precision single -o y.npy", &subnormal).contains("became zero"));
    assert_eq!((Array::parse(&sandbox.read("y.npy")).values, &sandbox.params()[0].values), (vec![0.0; 2], &vec![tiny]));
    assert_eq!(sandbox.apply("quantize --axis 1", &Array::new("f4", &[0, 3], &[])).shape, [0, 3]);
    assert_eq!(sandbox.params()[0].values, [1.0; 3]);
    assert_eq!(sandbox.apply("quantize", &Array::flat("i2", &[254.0, -3.0])).values, [127.0, -2.0]);
    assert_eq!(sandbox.params()[0].kind, "f8");
}

#[test]
fn runtimes_derive_their_own_way() {
    let (sandbox, x) = (Sandbox::new(), Array::noise("f4", &[32]));
    let peak = x.values.iter().fold(0.0, |peak, x| x.abs().max(peak)) as f32;
    let rounded_to_half = half::f16::from_f32(peak / 127.0).to_f32();
    for (name, scale, factor, round) in [
        ("torch", peak / 127.5, 1.0 / (peak / 127.5), f32::round_ties_even as fn(f32) -> f32),
        ("litert", peak / 127.0, 127.0 / peak, f32::round),
        ("paddle", peak / 127.0, 127.0 / peak, f32::trunc),
        ("ggml", rounded_to_half, 1.0 / (peak / 127.0), f32::round),
    ] {
        let expected = x.map("i1", |x| round(x as f32 * factor).min(127.0).into());
        sandbox.apply(&format!("quantize --like {name}"), &x).assert_is(&expected);
        assert_eq!(sandbox.params()[0].values, [f64::from(scale)]);
    }
    for (name, scale) in [("torch", f32::EPSILON), ("litert", 1.0), ("paddle", 1e-6 / 127.0), ("ggml", 0.0)] {
        assert_eq!(sandbox.apply(&format!("quantize --like {name}"), &x.map("f4", |_| 0.0)).values, [0.0; 32]);
        assert_eq!(sandbox.params()[0].values, [f64::from(scale)]);
        assert_eq!(sandbox.array("dequantize y.npy").values, [0.0; 32]);
    }
    sandbox.refuses("quantize --like ggml", &x.map("f4", |x| x * 1e8).npy(), "too large");
}

#[test]
fn a_value_with_no_code_is_named_by_its_logical_index() {
    let (sandbox, mut x) = (Sandbox::new(), Array::noise("f4", &[40, 70]).in_fortran(true));
    x.values[3 * 70 + 65] = f64::NAN;
    for options in ["", "--scale 1", "--axis 0", "--block 8 --asymmetric", "--calibrate mse", "--scale 1 --dtype int16"]
    {
        sandbox.refuses(&format!("quantize {options} -o y.npy"), &x.npy(), "NaN at index [3, 65]");
    }
    x.values[3 * 70 + 65] = -f64::INFINITY;
    for options in ["", "--dtype uint8", "--scale 1 --overflow wrap --nonfinite saturate"] {
        sandbox.refuses(&format!("quantize {options} -o y.npy"), &x.npy(), "-inf at index [3, 65]");
    }
}

#[test]
fn options_that_cannot_apply_are_refused() {
    let sandbox = Sandbox::with_fixtures();
    for (options, words) in [
        ("--scale 0", "positive and finite"),
        ("--scale -1", "positive and finite"),
        ("--scale 1e-60 --precision single", "positive and finite"),
        ("--scale 1 --zero-point 200", "from -128 to 127"),
        ("--scale 1 --zero-point 0.5", "an integer"),
        ("--scale 1 --zero-point 1 --dtype int24", "more than 16 bits"),
        ("--zero-point 3", "--scale"),
        ("--scale 1 --frac-bits 2", "cannot be used with"),
        ("--scale 1 --symmetric", "derives parameters"),
        ("--scale 1 --calibrate mse", "derives parameters"),
        ("--scale 1 --axis 0", "a scale per group"),
        ("--scale bias.npy --axis 0", "expects [16]"),
        ("--scale bias.npy --axis 1", "positive and finite"),
        ("--axis -3", "expected -2 to 1"),
        ("--block 0", "--block"),
        ("--dtype uint17", "uint2 to uint16"),
        ("--dtype int32 --asymmetric", "zero point of 0"),
        ("--overflow wrap", "needs given"),
        ("--scale 1 --overflow wrap --narrow", "conflicts"),
        ("--calibrate percentile:0", "0 < P <= 100"),
        ("--like xnnpack", "needs given"),
        ("--like ggml --scale 1", "derives its own"),
        ("--like ggml --axis 0", "whole blocks of 32"),
        ("--like ggml --block 16", "does not cover"),
        ("--like paddle --axis 0", "does not cover"),
        ("--like torch --dtype int4", "does not cover"),
        ("--like litert --asymmetric", "does not cover"),
        ("--like onnx --reciprocal", "does not cover"),
        ("--like onnx --precision double", "does not cover"),
        ("--params format-1/calibrated.npz --dtype int8", "leave out --dtype"),
        ("--activations int8", "model folder"),
        ("--pack", "--pack needs"),
    ] {
        sandbox.refuses(&format!("quantize x.npy -o y.npy {options}"), b"", words);
    }
}

#[test]
fn a_tensor_with_no_groups_is_written_and_read_back() {
    let sandbox = Sandbox::new();
    for (shape, groups) in [([0, 4], "--block 32"), ([3, 0], "--block 32 --asymmetric"), ([0, 4], "--axis 0")] {
        sandbox.save("x.npy", &Array::noise("f4", &shape));
        sandbox.run(&format!("quantize x.npy {groups} -o q.h"));
        assert!(sandbox.text("q.h").contains("q_scale[1] = {0};"));
        for name in ["q.npy", "q.npz", "q.safetensors"] {
            sandbox.run(&format!("quantize x.npy {groups} -o {name}"));
            assert_eq!(sandbox.array(&format!("dequantize {name} --format npy")).shape, shape);
        }
    }
}
