//! What other quantizers and runtimes wrote.

use crate::common::Sandbox;
use crate::common::array::Array;
use serde_json::json;

fn restored(config: serde_json::Value, parts: &[(&str, Array)], name: &str) -> Array {
    let sandbox = Sandbox::new();
    let tensors = Vec::from_iter(parts.iter().map(|(part, array)| (format!("layer.{part}"), array.clone())));
    sandbox.save_model("m", json!({"dtype": "float32", "quantization_config": config}), &tensors);
    sandbox.run("dequantize m -o d");
    sandbox.array(&format!("cast d:layer.{name}"))
}

#[test]
fn gptq_and_awq() {
    let words = |shape: &[usize], word: u32| Array::filled("i4", shape, f64::from(word as i32));
    let scales = Array::new("f2", &[2, 8], &[[1.0; 8], [0.5; 8]].concat());
    let parts =
        [("qweight", words(&[1, 8], 0x7654_3210)), ("qzeros", words(&[2, 1], 0x1111_1111)), ("scales", scales.clone())];
    let groups = ("g_idx", Array::flat("i4", &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0]));
    let config = json!({"quant_method": "gptq", "bits": 4, "group_size": 4});
    let rows = |row: [f64; 8]| Array::new("f4", &[8, 8], &row.repeat(8));
    restored(config.clone(), &parts, "weight").assert_is(&rows([-2.0, -1.0, 0.0, 1.0, 1.0, 1.5, 2.0, 2.5]));
    restored(config, &[&parts[..], &[groups]].concat(), "weight")
        .assert_is(&rows([-1.0, -1.0, 0.0, 0.5, 1.0, 1.5, 4.0, 5.0]));
    let parts = [("qweight", words(&[2, 1], 0x7531_6420)), ("qzeros", words(&[2, 1], 0x1111_1111)), ("scales", scales)];
    let values = Vec::from_iter((-1..7).flat_map(|code| [f64::from(code), f64::from(code) / 2.0]));
    restored(json!({"quant_method": "awq", "group_size": 1}), &parts, "weight").assert_is(&Array::new(
        "f4",
        &[8, 2],
        &values,
    ));
}

#[test]
fn the_experts_of_gpt_oss_are_transposed() {
    let blocks = Array::new("u1", &[1, 2, 1, 16], &[[f64::from(0x21); 16], [f64::from(0xf7); 16]].concat());
    let parts = [("down_blocks", blocks), ("down_scales", Array::new("u1", &[1, 2, 1], &[127.0, 128.0]))];
    restored(json!({"quant_method": "mxfp4"}), &parts, "down").assert_is(&Array::new(
        "f4",
        &[1, 32, 2],
        &[0.5, 12.0, 1.0, -12.0].repeat(16),
    ));
}

#[test]
fn a_quantized_folder_becomes_another_in_one_pass() {
    let sandbox = Sandbox::with_fixtures();
    for (name, options) in [("a", "fp8 --block 16x16"), ("b", "nvfp4"), ("c", "mxfp4")] {
        sandbox.run(&format!("quantize model --dtype {options} -o {name}"));
        sandbox.run(&format!("compare model {name} --min-sqnr 17"));
        sandbox.run(&format!("dequantize {name} -o {name}-back"));
        let direct = sandbox.run(&format!("quantize {name} --dtype Q8_0 --allow-requantize"));
        sandbox.write("direct.gguf", direct);
        sandbox.pipe("compare direct.gguf -", &sandbox.run(&format!("quantize {name}-back --dtype Q8_0")));
    }
}

#[test]
fn tflite_and_onnx_give_codes_and_the_parameters_of_activations() {
    let sandbox = Sandbox::with_fixtures();
    for file in ["kinds/layer.tflite", "kinds/layer.onnx"] {
        sandbox.array(&format!("dequantize {file}:weights --precision single")).assert_is(&Array::new(
            "f4",
            &[2, 2],
            &[0.5, -1.0, 0.75, 1.0],
        ));
        assert_eq!(
            sandbox.run(&format!("quantize ties.npy --params {file}:input --format text")),
            b"-7 -5 -3 -1 -1 1 3\n"
        );
        assert_eq!(sandbox.json(0, &format!("info {file}"))["activations"][0]["params"]["scale"], 0.5);
        assert!(sandbox.run(&format!("cast {file}")).starts_with(b"PK"));
        let bytes = sandbox.read(file);
        sandbox.refuses("info", &bytes[..bytes.len() * 2 / 3], "truncated");
    }
}

#[test]
fn external_data_stays_within_the_folder() {
    let sandbox = Sandbox::with_fixtures();
    let model = sandbox.read("kinds/external.onnx");
    sandbox.write("kinds/the/bias.npy", [1, 2]);
    sandbox.array("cast kinds/external.onnx:outside").assert_is(&Array::flat("u1", &[1.0, 2.0]));
    let at = model.windows(4).position(|text| text == b"the/").unwrap();
    sandbox.write("kinds/external.onnx", [&model[..at], b"..//", &model[at + 4..]].concat());
    sandbox.refuses("info kinds/external.onnx", &[], "outside the model's folder");
}
