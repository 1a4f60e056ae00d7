//! `explain` and `vectors`.

use crate::common::Sandbox;
use crate::common::array::Array;
use crate::common::reference::{MODES, Quantizer};
use serde_json::json;

#[test]
fn vectors_let_explain_name_any_arithmetic() {
    let (sandbox, given) = (Sandbox::new(), "--scale 0.0235 --zero-point 7");
    sandbox.run(&format!("vectors {given} -o v.npy"));
    let probe = Array::parse(&sandbox.read("v.npy"));
    assert!(probe.kind == "f4" && probe.values.len() <= 8192 && probe.values.iter().all(|x| x.is_finite()));
    for (mode, name) in MODES.into_iter().enumerate() {
        let plain = Quantizer { mode, ..Quantizer::INT8 };
        let (quantizer, flags) = [
            (
                Quantizer { zero_point_first: true, lo: -127, ..plain },
                json!(["--round", name, "--zero-point-first", "--narrow"]),
            ),
            (Quantizer { reciprocal: true, ..plain }, json!(["--round", name, "--reciprocal"])),
            (Quantizer { wrap: true, ..plain }, json!(["--round", name, "--overflow", "wrap"])),
        ][mode % 3]
            .clone();
        // A dump in a wider type than the codes have.
        sandbox.save("device.npy", &probe.map("i8", |x| quantizer.code(x, 0.0235_f32.into(), 7.0) as f64));
        let candidates =
            &sandbox.json(0, &format!("explain v.npy device.npy {given} --precision single"))["candidates"];
        assert_eq!(candidates[0]["flags"], flags);
        assert!(candidates[1]["mismatches"] != 0);
    }
}

#[test]
fn explain_says_when_it_cannot_tell_and_when_nothing_matches() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("quantize x.npy --axis 1 -o q.npy");
    let text = sandbox.say(0, "explain x.npy q.npy");
    assert!(text.contains("--round even") && text.contains("onnx") && text.contains("cannot tell"), "{text}");
    assert!(text.lines().all(|line| line.len() <= 80));
    assert!(sandbox.say(1, "explain x.npy q.npy --scale 0.1").starts_with("Nothing matches"));
    sandbox.refuses("explain bias.npy q.npy", b"", "one shape");
    sandbox.refuses("explain probe.npy dump.hex --input-dtype int8", b"", "--scale");
}

#[test]
fn vectors_need_a_small_type_and_a_scale() {
    let sandbox = Sandbox::new();
    let wide = sandbox.array("vectors --frac-bits 4 --dtype int11");
    assert!(wide.values.len() <= 8192 && wide.values[0] < -64.0 && wide.values[wide.values.len() - 1] > 64.0);
    sandbox.refuses("vectors --scale 1 --dtype int17", b"", "16 bits");
    sandbox.refuses("vectors", b"", "--scale");
}
