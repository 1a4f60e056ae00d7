use crate::common::Sandbox;
use crate::common::array::Array;
use serde_json::json;

#[test]
fn the_rules_differ_on_ties() {
    let (sandbox, accumulators) = (Sandbox::new(), Array::flat("i4", &[1.0, 2.0, 5.0, -2.0, -6.0, -10.0]));
    for (rule, codes) in [
        ("double", [1, 1, 2, -1, -2, -3]),
        ("double-up", [1, 1, 2, 0, -1, -2]),
        ("single", [0, 1, 1, 0, -1, -2]),
        ("float32", [0, 0, 1, 0, -2, -2]),
        ("float64", [0, 1, 1, -1, -2, -3]),
    ] {
        for layer in ["--input-scale 0.5 --weight-scale 1/4 --output-scale 0.5", "--multiplier 1073741824 --shift -1"] {
            sandbox
                .apply(&format!("requantize {layer} --rule {rule}"), &accumulators)
                .assert_is(&Array::flat("i1", &codes.map(f64::from)));
        }
    }
}

#[test]
fn explain_names_the_kernel_of_a_layer_with_channels() {
    let sandbox = Sandbox::new();
    sandbox.save("w.npy", &Array::flat("f4", &[0.25, 0.0041, 0.00007]));
    let layer = "--input-scale 0.5 --weight-scale w.npy --output-scale 2 --zero-point -5 --min -5";
    sandbox.run(&format!("vectors {layer} -o v.npy"));
    for kernel in ["cmsis-nn", "ruy", "ruy-scalar", "onnx"] {
        sandbox.run(&format!("requantize v.npy {layer} --like {kernel} --bare -o device.log"));
        assert!(sandbox.say(0, &format!("explain v.npy device.log {layer}")).contains(kernel));
    }
    assert!(sandbox.say(1, "explain v.npy device.log --scale 0.3").contains("--input-scale"));
}

#[test]
fn the_output_brings_its_zero_point_and_its_type() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("calibrate x.npy --dtype uint8 -o out.npz");
    sandbox.run("requantize weights.npz:ids --input-scale 1e-9 --weight-scale 1 --output-scale out.npz -o y.npy");
    assert_eq!(sandbox.json(0, "info y.npy")["tensors"][0]["params"]["dtype"], json!("uint8"));
    assert!(sandbox.array("dequantize y.npy").values.iter().all(|&value| value == 0.0));
}

#[test]
fn what_no_kernel_could_do_is_refused() {
    let (sandbox, accumulators) = (Sandbox::new(), Array::flat("i4", &[1.0, 2.0]).npy());
    sandbox.save("three.npy", &Array::flat("f4", &[1.0; 3]));
    for (options, words) in [
        ("--multiplier -1 --shift 0", "--multiplier must be an integer from 0"),
        ("--multiplier 1 --shift 31", "from -31 to 30"),
        ("--input-scale 1e9 --weight-scale 1e9 --output-scale 1", "whose shift is over 30"),
        ("--input-scale 1 --weight-scale three.npy --output-scale 1", "3 channels"),
        ("--input-scale 0 --weight-scale 1 --output-scale 1", "positive and finite"),
        ("--multiplier 1 --shift 0 --min 200", "from -128 to 127"),
    ] {
        sandbox.refuses(&format!("requantize {options} -o y.npy"), &accumulators, words);
    }
}
