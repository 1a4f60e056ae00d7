//! Model folders that other tools wrote.

use crate::common::Sandbox;
use crate::common::array::Array;
use serde_json::{Value, json};

const GATE: &str = "model.layers.0.mlp.gate_proj";

fn config(groups: Value, ignore: &[&str]) -> Value {
    let quantization = json!({"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": groups, "ignore": ignore});
    json!({"model_type": "llama", "quantization_config": quantization})
}

fn group(target: &str, bits: u32, block: Option<u32>) -> Value {
    let strategy = if block.is_some() { "group" } else { "channel" };
    json!({"targets": [target], "weights": {"num_bits": bits, "type": "int", "strategy": strategy, "group_size": block}})
}

/// 64 columns of packed int4 ones, with the scales 1 and 2.
fn packed_layer() -> Vec<(String, Array)> {
    let parts = [
        ("weight_packed", Array::filled("i4", &[1, 8], f64::from(0x9999_9999_u32 as i32))),
        ("weight_scale", Array::new("f4", &[1, 2], &[1.0, 2.0])),
        ("weight_shape", Array::flat("i8", &[1.0, 64.0])),
    ];
    parts.map(|(part, array)| (format!("{GATE}.{part}"), array)).into()
}

#[test]
fn a_layer_has_the_scheme_that_the_loader_would_give_it() {
    // Blocks of 48 also give two scales, so the shapes cannot tell the two apart.
    for (wrong, right) in
        [("other", "Linear"), ("Linear", "re:.*gate_proj$"), ("re:.*", GATE), ("re:layers", "re:(?!lm).*\\d+")]
    {
        let sandbox = Sandbox::new();
        let groups = json!({"a": group(wrong, 4, Some(48)), "b": group(right, 4, Some(32))});
        sandbox.save_model("m", config(groups, &["lm_head"]), &packed_layer());
        assert_eq!(
            sandbox.array(&format!("dequantize m --tensor {GATE}.weight")).values,
            [[1.0; 32], [2.0; 32]].concat()
        );
    }
    for (target, ignore, words) in
        [("other", "", "unquantized"), ("Linear", "re:.*mlp", "unquantized"), ("re:(", "", "re:(")]
    {
        let sandbox = Sandbox::new();
        sandbox.save_model("m", config(json!({"a": group(target, 4, Some(32))}), &[ignore]), &packed_layer());
        sandbox.refuses("dequantize m -o d", b"", words);
    }
}

#[test]
fn the_scales_of_activations_count_until_the_model_is_dequantized() {
    let sandbox = Sandbox::new();
    for (name, input, cache) in [("a", 0.5, 1.0), ("b", 99.0, 1.0), ("c", 0.5, 2.0)] {
        let extra = [(format!("{GATE}.input_scale"), input), ("model.layers.0.self_attn.k_scale".into(), cache)];
        let tensors = [packed_layer(), extra.map(|(name, scale)| (name, Array::flat("f4", &[scale]))).into()].concat();
        sandbox.save_model(name, config(json!({"a": group("Linear", 4, Some(32))}), &[]), &tensors);
    }
    ["b", "c"].iter().for_each(|other| drop(sandbox.exits(1, &format!("compare a {other}"), b"")));
    for (line, count) in [("cast a -o all.npz", 3), ("dequantize a -o d", 1), ("dequantize a -o d.npz", 1)] {
        sandbox.run(line);
        let report = sandbox.json(0, &format!("info {}", line.rsplit(' ').next().unwrap()));
        assert_eq!(report["tensors"].as_array().unwrap().len(), count, "{line}");
    }
}

#[test]
fn an_unknown_method_is_named_and_not_measured() {
    let (sandbox, weight) = (Sandbox::new(), |kind| [(format!("{GATE}.weight"), Array::filled(kind, &[2, 2], 1.0))]);
    sandbox.save_model("plain", json!({"model_type": "llama"}), &weight("f4"));
    sandbox.save_model("m", json!({"quantization_config": {"quant_method": "bitsandbytes"}}), &weight("i1"));
    for line in
        ["compare plain m", &format!("compare plain m --tensor {GATE}.weight"), "quantize m -o q", "dequantize m -o q"]
    {
        sandbox.refuses(line, b"", "bitsandbytes");
    }
    // A config with no layer of codes is dropped, so that `quantize` can follow.
    sandbox.save_model("idle", config(json!({}), &[]), &weight("f4"));
    sandbox.refuses("quantize idle -o q", b"", "--allow-requantize");
    sandbox.run("dequantize idle -o d");
    sandbox.run("quantize d -o q --activations int8");
}

#[test]
fn placeholders_are_no_model() {
    for shape in [&[0][..], &[64], &[0, 8]] {
        let (sandbox, up) = (Sandbox::new(), "model.layers.0.mlp.down_proj.weight".into());
        let tensors = [(up, Array::noise("f4", &[8, 8])), (format!("{GATE}.weight"), Array::filled("f4", shape, 0.0))];
        sandbox.save_model("m", json!({"model_type": "llama"}), &tensors);
        sandbox.refuses("quantize m -o q", b"", "gate_proj.weight is float32");
    }
}
