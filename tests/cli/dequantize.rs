use crate::common::array::Array;
use crate::common::{REAL, Sandbox};

#[test]
fn given_parameters_come_from_numbers_or_files() {
    let (sandbox, codes) = (Sandbox::new(), Array::new("i1", &[2, 3], &[4.0, 4.0, 4.0, -128.0, 0.0, 127.0]));
    let expected = |values: &[f64]| Array::new(REAL, &[2, 3], values);
    sandbox
        .apply("dequantize --scale 1/4 --zero-point -3", &codes)
        .assert_is(&expected(&[1.75, 1.75, 1.75, -31.25, 0.75, 32.5]));
    sandbox.save("s.npy", &Array::flat("f8", &[0.5, 2.0, 10.0]));
    sandbox.save("z.npy", &Array::flat("i8", &[0.0, 1.0, -1.0]));
    let per_column = sandbox.apply("dequantize --axis -1 --scale s.npy --zero-point z.npy", &codes.in_fortran(true));
    per_column.assert_is(&expected(&[2.0, 6.0, 50.0, -64.0, -2.0, 1280.0]));
}

#[test]
fn the_type_follows_the_stored_scale_unless_one_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.apply("quantize", &Array::flat("f8", &[127e5, -1e5]));
    sandbox.array("dequantize y.npy").assert_is(&Array::flat("f8", &[127e5, -1e5]));
    assert_eq!(sandbox.array("dequantize y.npy --precision single").kind, "f4");
    assert_eq!(sandbox.array("dequantize y.npy --dtype bf16").kind, "V2");
    sandbox.refuses("dequantize y.npy --dtype float16", b"", "index [0] does not fit float16");
}

#[test]
fn finite_input_comes_back_finite() {
    let (sandbox, x) = (Sandbox::new(), Array::flat("f4", &[f32::MAX.into(), f32::MIN.into()]));
    sandbox.apply("quantize --pow2 --precision single", &x);
    sandbox.array("dequantize y.npy --precision single").assert_is(&x);
}

#[test]
fn codes_and_parameters_must_be_there_and_agree() {
    let (sandbox, codes) = (Sandbox::with_fixtures(), Array::flat("i1", &[1.0]).npy());
    sandbox.refuses("dequantize", &codes, "--scale");
    sandbox.refuses("dequantize --scale 0", &codes, "positive");
    sandbox.refuses("dequantize --params format-1/calibrated.npz", &codes, "for uint4 codes");
    sandbox.refuses("dequantize --scale 1 x.npy", b"", "expected integer codes");
}

#[test]
fn many_scales_are_read_a_part_at_a_time() {
    let (sandbox, x) = (Sandbox::new(), Array::noise("f4", &[3, 200_001]));
    for groups in ["--axis 1", "--block 2", "--axis 0 --block 2"] {
        sandbox.apply(&format!("quantize --dtype uint8 {groups}"), &x);
        let [scale, zero] = sandbox.params();
        let group = |at: usize| match groups {
            "--axis 1" => at % 200_001,
            "--block 2" => at / 200_001 * 100_001 + at % 200_001 / 2,
            _ => at / 200_001 / 2 * 200_001 + at % 200_001,
        };
        let codes = Array::parse(&sandbox.read("y.npy"));
        let values =
            codes.values.iter().enumerate().map(|(at, code)| (code - zero.values[group(at)]) * scale.values[group(at)]);
        sandbox.array("dequantize y.npy").assert_is(&Array::new(&scale.kind, &x.shape, &Vec::from_iter(values)));
        sandbox.array("quantize in.npy --params y.npy.params.npz").assert_is(&codes);
    }
}
