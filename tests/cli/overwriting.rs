//! An output destroys no input, and no scale that exists nowhere else.

use crate::common::Sandbox;
#[cfg(unix)]
use crate::common::array::Array;

#[test]
fn only_a_new_version_of_a_whole_file_replaces_it() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("calibrate x.npy -o p.npz");
    sandbox.run("cast p.npz --tensor scale -o s.npy");
    sandbox.run("quantize x.npy -o q.npy");
    for line in [
        "calibrate weights.npz -o weights.npz",
        "quantize weights.npz --tensor weight -o weights.npz",
        "quantize weights.npz --tensor weight -o weights.npz --dry-run",
        "quantize weights.npz --tensor weight --save-params weights.npz -o y.npy",
        "fmax weights.npz x.npy --tensor weight -o weights.npz",
        "quantize x.npy --params p.npz -o p.npz",
        "quantize x.npy --scale s.npy -o s.npy",
        "vectors --params p.npz -o p.npz",
        "dequantize q.npy -o q.npy.params.npz",
        "quantize q.npy.params.npz --tensor scale -o q.npy",
        "quantize model -o model/model-00001-of-00002.safetensors",
        "cast model --format npz -o model/config.json",
    ] {
        sandbox.refuses(line, b"", "is an input");
    }
    for line in ["floor weights.npz -o weights.npz", "fmax bias.npy x.npy -o x.npy", "cast q.npy -o q.npy"] {
        sandbox.run(line);
    }
    sandbox.run("dequantize q.npy -o q.npy");
    assert!(!sandbox.path("q.npy.params.npz").exists());
}

#[test]
fn the_only_copy_of_a_scale_survives() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("quantize x.npy -o q.npy");
    let (codes, values) = (sandbox.read("q.npy"), sandbox.run("dequantize q.npy"));
    for line in ["quantize x.npy --params q.npy.params.npz --bare", "cast", "floor", "cast q.npy --bare"] {
        sandbox.exits(0, &format!("{line} -o q.npy"), &codes);
        assert!(sandbox.run("dequantize q.npy") == values, "{line}");
    }
    // New codes can equal the old ones under another scale, and then the old scale is wrong.
    sandbox.pipe("quantize --scale 1 --bare -o q.npy", &codes);
    sandbox.refuses("dequantize q.npy", b"", "no parameters");
}

#[test]
#[cfg(unix)]
fn parameters_follow_a_link_and_are_still_found_beside_one() {
    let (sandbox, x) = (Sandbox::new(), Array::noise("f4", &[8, 8]));
    sandbox.save("a.npy", &x);
    sandbox.save("b.npy", &x.map("f4", |x| x * 1024.0));
    sandbox.script(
        "quantool quantize a.npy -o q.npy; ln -s q.npy latest.npy
         quantool quantize b.npy -o latest.npy; test ! -e latest.npy.params.npz
         quantool compare b.npy q.npy --min-sqnr 30; quantool compare b.npy latest.npy --min-sqnr 30
         quantool quantize a.npy -o other.npy; mv other.npy.params.npz latest.npy.params.npz
         touch -t 200001010000 q.npy.params.npz; quantool compare a.npy latest.npy --min-sqnr 30
         quantool quantize b.npy -o latest.npy; test ! -e latest.npy.params.npz",
    );
}

#[test]
#[cfg(unix)]
fn of_two_runs_to_one_name_one_wins_whole() {
    Sandbox::with_fixtures().script(
        "for round in $(seq 40); do
           quantool quantize x.npy -o q.npy & quantool quantize bias.npy -o q.npy; wait $!
           quantool dequantize q.npy -o /dev/null
         done",
    );
}
