//! Where parameters go, and that stored ones keep opening.

use crate::common::Sandbox;
use crate::common::array::Array;

#[test]
fn every_file_of_format_1_opens() {
    let sandbox = Sandbox::with_fixtures();
    // The first block of kinds/fortran.npy is -11.5 and -7.5, and the last is 11.5 alone.
    let step = 11.5_f32 / 15.0;
    let check = |line: &str| {
        let values = sandbox.array(&format!("dequantize --precision single --format npy {line}"));
        assert_eq!(values.shape, [2, 3, 4]);
        assert_eq!([0, 4, 23].map(|at| values.values[at] as f32), [-15.0 * step, -10.0 * step, 15.0 * step], "{line}");
    };
    ["stream.npy", "beside.npy", "inside.npz", "inside.safetensors"]
        .iter()
        .for_each(|name| check(&format!("format-1/{name}")));
    check("format-1/beside.hex --input-dtype uint4 --shape 2,3,4");
    check("format-1/beside.npy --params format-1/calibrated.npz");
    sandbox.run("compare weights.npz format-1/many.safetensors --min-sqnr 40");
}

#[test]
fn a_later_format_version_is_refused_by_name() {
    let sandbox = Sandbox::with_fixtures();
    let mut bytes = sandbox.read("format-1/inside.safetensors");
    let at = bytes.windows(10).position(|text| text == b"version\\\":").unwrap();
    bytes[at + 10] = b'3';
    sandbox.refuses("dequantize", &bytes, "format version 3");
}

#[test]
fn parameters_go_beside_behind_elsewhere_or_nowhere() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("quantize x.npy -o q.npy");
    let (codes, values) = (sandbox.read("q.npy"), sandbox.run("dequantize q.npy"));
    let stream = sandbox.run("quantize x.npy");
    assert!(
        stream == [codes.clone(), sandbox.read("q.npy.params.npz")].concat()
            && sandbox.pipe("dequantize", &stream) == values
    );
    assert!(
        sandbox.run("quantize x.npy --bare") == codes && sandbox.run("quantize x.npy --save-params p.npz") == codes
    );
    assert!(sandbox.pipe("dequantize --params p.npz", &codes) == values);
    for (to, reading) in
        [("c.npz", ""), ("c.safetensors", ""), ("c.bin", "--input-dtype i8 --shape 16,64"), ("c.npy", "")]
    {
        sandbox.pipe(&format!("cast -o {to}"), &stream);
        assert!(sandbox.run(&format!("dequantize {to} {reading} --format npy")) == values, "{to}");
    }
    sandbox.run("quantize x.npy -o both.npz --save-params also.npz");
    assert!(
        sandbox.pipe("dequantize --params also.npz", &codes) == values
            && sandbox.run("dequantize both.npz --format npy") == values
    );
    sandbox.refuses("quantize x.npy --format hex", b"", "--save-params");
    sandbox.refuses("cast q.npy --format text", b"", "--bare");
    sandbox.refuses("quantize x.npy -o z.npz --save-params ./z.npz", b"", "the output itself");
    sandbox.refuses("quantize x.npy -o q.npy --save-params missing/p.npz", b"", "missing");
    sandbox.refuses("dequantize", &stream.repeat(2), "parameters behind the codes");
    sandbox.refuses("dequantize", &stream[..stream.len() - 1], "truncated");
}

#[test]
fn parameters_do_not_outlive_their_codes() {
    let (sandbox, x) = (Sandbox::new(), Array::noise("f4", &[9, 9]));
    let codes = sandbox.apply("quantize --axis 0", &x);
    // Transposing changes only the header.
    let transposed = Array::parse(&sandbox.read("y.npy")).data();
    sandbox.write(
        "y.npy",
        crate::common::array::with_header("{'descr':'|i1','fortran_order':True,'shape':(9,9)}", &transposed),
    );
    sandbox.refuses("dequantize y.npy", b"", "--params uses them anyway");
    sandbox.save("y.npy", &codes.map("i1", |code| -code));
    sandbox.refuses("dequantize y.npy", b"", "checksum");
    assert!(String::from_utf8(sandbox.exits(0, "floor y.npy", b"").stderr).unwrap().contains("warning"));
    sandbox.run("dequantize y.npy --params y.npy.params.npz");
    sandbox.run("quantize in.npy -o y.npy --save-params y.npy.params.npz");
    sandbox.run("dequantize y.npy");
    sandbox.run("quantize in.npy --bare -o y.npy");
    assert_eq!(sandbox.files(), ["in.npy", "y.npy"]);
}

#[test]
fn codes_without_a_header_take_their_type_from_the_parameters_beside_them() {
    let sandbox = Sandbox::with_fixtures();
    for code in ["int8", "uint4", "int12", "e4m3"] {
        let values = sandbox.pipe("dequantize", &sandbox.run(&format!("quantize x.npy --dtype {code} --axis 0")));
        for name in ["q.bin", "q.hex", "q.memb", "q.coe", "q.mif", "q.csv"] {
            sandbox.run(&format!("quantize x.npy --dtype {code} --axis 0 -o {name}"));
            assert!(sandbox.run(&format!("dequantize {name} --shape 16,64 --format npy")) == values, "{code} {name}");
            sandbox.run(&format!("compare x.npy {name} --min-sqnr 10"));
        }
    }
    // Neither other codes, nor several to a word, are taken for what the parameters describe.
    sandbox.run("quantize x.npy -o q.hex");
    sandbox.write("q.hex", "01\n02\n");
    sandbox.refuses("print q.hex", b"", "--input-dtype");
    sandbox.save("low.npy", &Array::noise("f4", &[8]).map("f4", |_| 0.0));
    sandbox.run("quantize low.npy --dtype uint4 --scale 1 --word 8 -o q.hex");
    sandbox.refuses("print q.hex", b"", "--input-dtype");
    sandbox.run("quantize low.npy --dtype uint4 --scale 1 --pack -o q.bin");
    sandbox.refuses("print q.bin", b"", "--input-dtype");
}
