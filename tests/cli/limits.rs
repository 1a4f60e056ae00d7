//! Tight limits on descriptors, addresses and disk, and a closed standard output.

use crate::common::Sandbox;
use crate::common::array::{Array, safetensors};

#[test]
fn there_can_be_more_inputs_than_descriptors() {
    let sandbox = Sandbox::new();
    let samples = Vec::from_iter((0..80).map(|at| Array::noise("f4", &[70 + at % 3, 64]).map("f4", |x| x + at as f64)));
    samples.iter().enumerate().for_each(|(at, sample)| sandbox.save(&format!("s{at:02}.npy"), sample));
    let all = Vec::from_iter(samples.iter().flat_map(|sample| sample.values.clone()));
    sandbox.save("all.npy", &Array::new("f4", &[all.len() / 64, 64], &all));
    for method in ["minmax", "percentile:90", "mse"] {
        let line = format!("quantool calibrate --axis 1 --dtype int4 --calibrate {method}");
        sandbox.script(&format!(
            "{line} all.npy -o one.npz; ulimit -n 32; {line} s*.npy -o many.npz; cmp one.npz many.npz"
        ));
    }
}

#[test]
fn there_can_be_more_shards_than_descriptors() {
    let (sandbox, mut homes) = (Sandbox::new(), serde_json::Map::new());
    for layer in 0..60 {
        let (name, shard) = (format!("model.layers.{layer}.mlp.down_proj.weight"), format!("{layer}.safetensors"));
        sandbox.write(&format!("m/{shard}"), safetensors(&[(name.clone(), Array::noise("f4", &[70, 64]))]));
        homes.insert(name, shard.into());
    }
    sandbox.write("m/config.json", r#"{"model_type": "llama"}"#);
    sandbox.write("m/model.safetensors.index.json", serde_json::json!({"weight_map": homes}).to_string());
    sandbox.script("quantool quantize m -o free; ulimit -n 32; quantool quantize m -o tight; diff -r free tight");
    assert_eq!(sandbox.files(), ["free", "m", "tight"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_larger_than_the_address_space_is_read() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.save("x.npy", &Array::noise("f4", &[300, 500]).in_fortran(true));
    sandbox.script(
        "quantool quantize x.npy --block 2 -o q.npz; quantool dequantize q.npz -o free.safetensors
         truncate -s 400M big.bin; ulimit -v 200000
         quantool dequantize q.npz -o tight.safetensors; cmp free.safetensors tight.safetensors
         quantool cast big.bin --input-dtype float32 -o /dev/null",
    );
    // A range for each of these groups would take more than there is.
    let failed = sandbox.shell("ulimit -v 200000; quantool calibrate big.bin --input-dtype f32 --axis 0 -o p.npz");
    assert!(failed.status.code() == Some(2) && String::from_utf8(failed.stderr).unwrap().contains("out of memory"));
}

#[test]
fn a_pipe_needs_no_more_room_than_its_size() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::filled("f4", &[800_000], 1.5));
    sandbox.script("quantool cast x.npy -o x.npz; ulimit -f 4000; cat x.npz | quantool floor -o y.npz");
}

#[test]
fn a_closed_standard_output_is_an_error() {
    let sandbox = Sandbox::with_fixtures();
    for line in ["floor x.npy", "floor x.npy -o /dev/stdout", "info x.npy", "completions bash", "--help"] {
        for closed in [">&-", "<&- >&-", "1<x.npy"] {
            assert_eq!(sandbox.shell(&format!("quantool {line} {closed}")).status.code(), Some(2), "{line} {closed}");
        }
    }
    sandbox.script("quantool floor x.npy -o y.npy >&-; quantool floor x.npy 1<>/dev/null");
}
