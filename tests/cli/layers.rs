//! A type per layer, fitted scales, and the config that says so.

use crate::common::Sandbox;
use crate::common::array::Array;
use serde_json::{Value, json};

fn quantization(sandbox: &Sandbox, folder: &str) -> Value {
    serde_json::from_str::<Value>(&sandbox.text(&format!("{folder}/config.json"))).unwrap()["quantization_config"]
        .clone()
}

fn sqnr(sandbox: &Sandbox, options: &str) -> f64 {
    sandbox.run(&format!("quantize x.npy {options} -o q.npy"));
    sandbox.json(0, "compare x.npy q.npy --min-sqnr 0")["tensors"][0]["sqnr_db"].as_f64().unwrap()
}

#[test]
fn a_fit_loses_less_and_is_the_same_on_every_isa() {
    let sandbox = Sandbox::with_fixtures();
    for options in
        ["--dtype int4 --block 32", "--dtype int3 --axis 0 --asymmetric", "--dtype nvfp4", "--dtype int4 --axis 1"]
    {
        assert!(sqnr(&sandbox, &format!("{options} --calibrate fit")) > sqnr(&sandbox, options) + 0.1, "{options}");
        let line = format!("quantize x.npy {options} --calibrate fit");
        assert!(sandbox.run(&line) == sandbox.run(&format!("{line} --isa portable --threads 1")));
    }
}

#[test]
fn importance_decides_which_values_are_met() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::new("f4", &[1, 4], &[7.0, 3.3, -1.0, 0.4]));
    sandbox.save("i.npy", &Array::flat("f4", &[0.0, 1.0, 0.0, 0.0]));
    sandbox.run("quantize x.npy --dtype int4 --axis 0 --imatrix i.npy -o q.npy");
    assert!((sandbox.array("dequantize q.npy").values[1] - 3.3).abs() < 1e-6);
    sandbox.refuses("quantize x.npy --imatrix i.npy --calibrate mse -o q.npy", &[], "--calibrate fit");
}

#[test]
fn layers_of_one_kind_share_a_pattern_unless_their_types_differ() {
    let sandbox = Sandbox::new();
    let names = ["self_attn.o_proj", "mlp.down_proj"]
        .map(|own| (0..3).map(move |layer| format!("language_model.model.layers.{layer}.{own}")));
    let names = names.into_iter().flatten().chain(["vision_tower.layers.0.mlp.down_proj".into()]);
    let tensors = Vec::from_iter(names.map(|name| (format!("{name}.weight"), Array::noise("f4", &[8, 32]))));
    sandbox.save_model("m", json!({"model_type": "llava"}), &tensors);
    sandbox.run("quantize m --dtype int4 --dtype-for *.1.mlp.*=fp8 -o q");
    let config = quantization(&sandbox, "q");
    assert_eq!(config["ignore"], json!(["lm_head", r"re:(.*\.)?vision_tower\..*"]));
    let targets = |group: &str| config["config_groups"][group]["targets"].clone();
    assert_eq!(
        targets("group_0"),
        json!([r"re:(.*\.)?layers\.(0|2)\.mlp\.down_proj$", r"re:(.*\.)?layers\.\d+\.self_attn\.o_proj$"])
    );
    assert_eq!(targets("group_1"), json!([r"re:(.*\.)?layers\.(1)\.mlp\.down_proj$"]));
    sandbox.run("compare m q --min-sqnr 15");
    sandbox.refuses(
        "quantize m --include *down_proj -o r",
        &[],
        "vision_tower.layers.0.mlp.down_proj: not known to load",
    );
    sandbox.refuses("quantize m --dtype nvfp4 -o r", &[], "cast --dtype bfloat16");
    sandbox.run("cast m --dtype bfloat16 -o half");
    sandbox.run("quantize half --dtype nvfp4 -o r");
}

#[test]
fn any_container_takes_a_type_per_tensor() {
    let sandbox = Sandbox::with_fixtures();
    sandbox
        .run("quantize model --dtype int4 --block 8 --dtype-for *q_proj=mxfp8 --dtype-for *mlp*=keep -o q.safetensors");
    let report = sandbox.json(0, "info q.safetensors");
    let code = |end: &str| {
        report["tensors"].as_array().unwrap().iter().find(|it| it["name"].as_str().unwrap().contains(end)).unwrap()["params"]["dtype"].clone()
    };
    assert_eq!(["q_proj", "k_proj", "up_proj"].map(code), [json!("mxfp8"), json!("int4"), Value::Null]);
}

#[test]
fn calibrate_gives_each_name_its_own_parameters() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("calibrate weights.npz --each --dtype uint8 -o each.npz");
    assert!(sandbox.run("quantize bias.npy --params each.npz:bias") == sandbox.run("quantize bias.npy --dtype uint8"));
}
