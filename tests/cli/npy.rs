//! `.npy` files as others write them, and broken ones.

use crate::common::Sandbox;
use crate::common::array::{Array, with_header};

#[test]
fn a_copy_is_byte_for_byte_what_numpy_wrote() {
    let sandbox = Sandbox::with_fixtures();
    for name in ["float16", "bfloat16", "float32", "float64", "int16", "bool", "fortran", "scalar", "empty"] {
        assert!(sandbox.run(&format!("cast kinds/{name}.npy")) == sandbox.read(&format!("kinds/{name}.npy")), "{name}");
    }
    for name in ["big-endian", "version3"] {
        let path = format!("kinds/{name}.npy");
        assert!(sandbox.run(&format!("cast {path}")) == sandbox.read("kinds/float32.npy"));
        assert!(sandbox.pipe("cast", &sandbox.read(&path)) == sandbox.read("kinds/float32.npy"));
    }
    sandbox.array("floor kinds/fortran.npy").assert_is(&sandbox.array("floor kinds/float32.npy"));
}

#[test]
fn other_kinds_of_array_are_refused_by_name() {
    let sandbox = Sandbox::with_fixtures();
    for name in ["complex64", "string", "date", "record", "object"] {
        sandbox.refuses(
            &format!("floor kinds/{name}.npy"),
            b"",
            &format!("{name}.npy: {}", name.trim_end_matches("64")),
        );
    }
    sandbox.refuses("floor", &with_header("{'descr': '|O8', 'fortran_order': False, 'shape': (1,)}", b""), "object");
}

#[test]
fn any_spelling_of_a_header_reads_the_same() {
    let (sandbox, mut random, x) = (Sandbox::new(), fastrand::Rng::with_seed(6), Array::noise("f4", &[2, 3]));
    for _ in 0..60 {
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let (descr, shape) = (
            pick(&["'<f4'", "'=f4'", "'f4'", "\"|f4\"", "u'<f4'"]),
            pick(&["(2, 3)", "(2L, 3L)", "( 2,3, )", "[2, 3]"]),
        );
        let (space, end) = (pick(&["", " ", " \t "]), pick(&["", "\n", "   \n", "\r\n", "\0\0"]));
        let mut fields = [("descr", descr), ("shape", shape), ("fortran_order", "False")]
            .map(|(key, value)| format!("'{key}'{space}:{space}{value}"));
        random.shuffle(&mut fields);
        let text = format!("{{{space}{}{}}}{end}", fields.join(","), [",", ""][random.usize(..2)]);
        Array::parse(&sandbox.pipe("cast", &with_header(&text, &x.data()))).assert_is(&x);
    }
}

#[test]
fn broken_input_changes_nothing_and_completes_no_array() {
    let (sandbox, good) = (Sandbox::new(), Array::noise("f4", &[1000]).npy());
    let shaped =
        |shape: &str| with_header(&format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n"), b"0000");
    sandbox.write("old.npy", "precious");
    for (bytes, words) in [
        (vec![], "empty"),
        (b"1.0,2.0\n3.0,4.0\n".to_vec(), "format is unknown"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "Git LFS"),
        (b"\x80\x02\x8a\x0al\xfc".to_vec(), "pickle"),
        (good[..40].to_vec(), "header is truncated"),
        (good[..good.len() - 4000].to_vec(), "np.save(open(1"),
        (good[..good.len() - 4].to_vec(), "expected 4000 bytes for float32 [1000], found 3996"),
        ([&good[..], b"done\n"].concat(), "5 bytes follow"),
        ([&good[..], &good[..30]].concat(), "truncated"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "1 MiB"),
        (b"\x93NUMPY\x04\x00\x00\x00\x00\x00".to_vec(), "version 4"),
        (shaped("(4294967296, 4294967296)"), "too large"),
        (shaped("(0, 4294967296, 4294967296)"), "too large"),
        (shaped("(200000000,)"), "found 4"),
        (shaped("(-1,)"), "stray '-'"),
        (shaped("(1 1,)"), "damaged"),
        (shaped(&format!("({})", "1,".repeat(65))), "limit of 64"),
        (shaped(&format!("{}1{}", "(".repeat(40), ")".repeat(40))), "limit of 6"),
    ] {
        sandbox.write("bad.npy", &bytes);
        for command in ["floor", "quantize"] {
            sandbox.refuses(&format!("{command} bad.npy -o old.npy"), b"", words);
            sandbox.refuses(&format!("{command} -o old.npy"), &bytes, words);
            sandbox.exits(2, "cast", &sandbox.exits(2, command, &bytes).stdout);
        }
        assert_eq!(sandbox.text("old.npy"), "precious");
    }
}

#[test]
fn a_shape_that_no_data_vouches_for_sizes_nothing() {
    let sandbox = Sandbox::new();
    let claim = |shape: &str, data: &[u8]| {
        with_header(&format!("{{'descr':'<f4','fortran_order':False,'shape':{shape}}}"), data)
    };
    sandbox.refuses("quantize --axis 1 -o y.npy", &claim("(0,1099511627776)", b""), "is empty");
    for line in
        ["floor", "quantize", "quantize --block 32", "quantize --axis 1", "cast --format hex", "cast --format npz"]
    {
        sandbox.refuses(&format!("{line} -o y"), &claim("(1024,268435456)", &vec![0; 3 << 20]), "found 3145728");
    }
}

#[test]
fn an_output_may_replace_its_input_but_not_claim_a_foreign_format() {
    let (sandbox, x) = (Sandbox::new(), Array::noise("f4", &[90_000]));
    sandbox.save("x.npy", &x);
    sandbox.run("floor x.npy -o x.npy");
    Array::parse(&sandbox.read("x.npy")).assert_is(&x.map("f4", f64::floor));
    sandbox.refuses("floor x.npy -o y.ONNX", b"", "does not write .onnx");
    sandbox.refuses("floor x.npy -o missing/y.npy", b"", "cannot write missing/y.npy");
    sandbox.refuses("floor x.npy -o .", b"", "is a folder");
}
