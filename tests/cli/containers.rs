//! `.npz`, `.safetensors`, and several arrays in one stream.

use crate::common::Sandbox;
use crate::common::array::Array;

fn names(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let report = sandbox.json(0, &format!("info {file}"));
    let describe =
        |it: &serde_json::Value| format!("{} {}", it["name"].as_str().unwrap(), it["dtype"].as_str().unwrap_or("?"));
    let mut names = Vec::from_iter(report["tensors"].as_array().unwrap().iter().map(describe));
    names.sort();
    names
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn bytes_at(name: &str, start: usize, end: usize) -> String {
    format!(r#""{name}":{{"dtype":"F16","shape":[1,{}],"data_offsets":[{start},{end}]}}"#, end.abs_diff(start) / 2)
}

#[test]
fn matrices_are_quantized_and_the_rest_is_copied() {
    let sandbox = Sandbox::with_fixtures();
    let expected = sandbox.pipe("dequantize", &sandbox.run("quantize x.npy --axis 0"));
    for format in ["npz", "safetensors"] {
        sandbox.run(&format!("quantize weights.npz --axis 0 -o q.{format}"));
        let piped = sandbox.pipe(&format!("quantize --axis 0 --format {format}"), &sandbox.read("weights.npz"));
        assert!(piped == sandbox.read(&format!("q.{format}")));
        assert_eq!(names(&sandbox, &format!("q.{format}")), ["bias float32", "ids int64", "weight int8"]);
        sandbox.write("back", sandbox.pipe("dequantize", &piped));
        assert!(
            sandbox.run("cast back --tensor weight") == expected
                && sandbox.run("cast back --tensor bias") == sandbox.read("bias.npy")
        );
        sandbox.refuses("floor", &piped, "dequantize");
    }
}

#[test]
fn tensors_are_chosen_by_name() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("quantize weights.npz --include *s --exclude i?s -o q.npz");
    assert_eq!(names(&sandbox, "q.npz"), ["bias int8", "ids int64", "weight float32"]);
    sandbox.run("quantize q.npz --dtype int12 -o q.npz");
    assert_eq!(names(&sandbox, "q.npz"), ["bias int8", "ids int64", "weight int16"]);
    sandbox.run("floor x.npy -o lone.safetensors");
    assert_eq!(names(&sandbox, "lone.safetensors"), ["arr_0 float32"]);
    sandbox.refuses("quantize weights.npz --include none", b"", "no tensor is chosen");
    sandbox.refuses("floor weights.npz --tensor none", b"", "no tensor named none");
    sandbox.refuses("floor weights.npz -o y.npy", b"", "holds one tensor");
    sandbox.refuses("quantize weights.npz --save-params p.npz", b"", "one quantized tensor");
    let clash = safetensors(&format!("{{{},{}}}", bytes_at("a", 0, 2), bytes_at("a.scale", 2, 4)), &[0; 4]);
    sandbox.refuses("quantize --include a -o y.npz", &clash, "named a.scale");
}

#[test]
fn a_dry_run_gives_the_size_and_writes_nothing() {
    let sandbox = Sandbox::with_fixtures();
    for line in
        ["weights.npz", "weights.npz --format safetensors", "x.npy --block 8", "x.npy --format hex --bare --dtype int5"]
    {
        let (files, listing) = (sandbox.files(), sandbox.say(0, &format!("quantize {line} --dry-run")));
        assert!(listing.contains(&format!(" {} bytes (", sandbox.run(&format!("quantize {line}")).len())), "{listing}");
        assert_eq!(sandbox.files(), files);
    }
    assert!(sandbox.say(0, "quantize weights.npz --dry-run -o q.npz").contains("fewer than two dimensions"));
}

#[test]
fn types_that_we_do_not_compute_on_and_metadata_are_kept() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("floor kinds/float8.safetensors -o y.safetensors");
    sandbox.run("compare kinds/float8.safetensors y.safetensors --include eight");
    sandbox.refuses("floor kinds/float8.safetensors --tensor eight", b"", "cast it to float32");
    sandbox.run("floor kinds/deflated.npz --include x -o y.npz");
    sandbox.run("compare kinds/deflated.npz y.npz --exclude x");
    assert!(sandbox.run("cast y.npz --tensor x") == sandbox.run("floor kinds/fortran.npy"));
    let noted = safetensors(&format!(r#"{{"__metadata__":{{"b":"2","a":"é"}},{}}}"#, bytes_at("x", 0, 2)), &[0; 2]);
    let there_and_back = sandbox.pipe("cast --format safetensors", &sandbox.pipe("cast --format npz", &noted));
    assert!(String::from_utf8_lossy(&there_and_back).contains(r#"{"__metadata__":{"a":"é","b":"2"},"x":"#));
}

#[test]
fn arrays_in_a_stream_are_each_treated_alike_from_a_file_or_a_pipe() {
    let (sandbox, arrays) =
        (Sandbox::new(), [Array::noise("f4", &[2, 3]), Array::flat("i2", &[5.0]), Array::noise("f8", &[4])]);
    let stream = arrays.each_ref().map(Array::npy).concat();
    sandbox.write("all.npy", &stream);
    assert!(sandbox.pipe("floor", &stream) == arrays.each_ref().map(|x| sandbox.pipe("floor", &x.npy())).concat());
    for line in ["floor", "quantize --bare", "fmax 0.5", "cast --dtype f16"] {
        sandbox.pipe(&format!("{line} - -o y.npy"), &stream);
        assert!(sandbox.run(&format!("{line} all.npy")) == sandbox.read("y.npy"), "{line}");
    }
    sandbox.pipe("quantize -o q.npz", &stream);
    assert_eq!(names(&sandbox, "q.npz"), ["arr_0 int8", "arr_1 int16", "arr_2 float64"]);
    sandbox.refuses("quantize -o z.npy", &stream, "need a container");
    sandbox.refuses("floor -o z.txt", &stream, "holds one tensor");
    sandbox.refuses("quantize --bare -o z.npy", &[arrays[2].npy(), arrays[0].npy()].concat(), "--include");
}

#[test]
fn many_tensors_need_zip64_and_give_the_same_bytes_on_any_threads() {
    let records = Vec::from_iter((0..22_000).map(|index| bytes_at(&format!("t{index}"), 2 * index, 2 * index + 2)));
    let (sandbox, many) = (Sandbox::new(), safetensors(&format!("{{{}}}", records.join(",")), &[0x3c; 44_000]));
    sandbox.pipe("quantize -o q.npz --threads 5", &many);
    assert!(sandbox.pipe("quantize --format npz --threads 1", &many) == sandbox.read("q.npz"));
    assert_eq!(sandbox.array("cast q.npz --tensor t21999 --bare").values, [127.0]);
}

#[test]
fn damage_is_named_and_nothing_is_written() {
    let sandbox = Sandbox::with_fixtures();
    let edited = |name: &str, from: &[u8], to: &[u8]| {
        let mut bytes = sandbox.read(name);
        while let Some(at) = bytes.windows(from.len()).position(|text| text == from) {
            bytes[at..at + to.len()].copy_from_slice(to);
        }
        bytes
    };
    let (archive, pair) =
        (sandbox.read("weights.npz"), |a: String, b: String| safetensors(&format!("{{{a},{b}}}"), &[0; 8]));
    for (bytes, words) in [
        (edited("weights.npz", &archive[999..1007], &[0; 8]), "weight: the data fails its CRC"),
        (archive[..archive.len() - 30].to_vec(), "truncated"),
        ([&archive[..], b"more"].concat(), "4 bytes follow"),
        (edited("weights.npz", b"(16, 64)", b"(17, 64)"), "weight is damaged"),
        (edited("weights.npz", b"weight.npy", b"a/data.pkl"), "pickle"),
        (edited("format-1/calibrated.npz", b"block.npy", b"scale.npy"), "scale occurs twice"),
        (edited("format-1/inside.npz", b"scale.npy", b"scalf.npy"), "scale is missing"),
        (pair(bytes_at("a", 0, 6), bytes_at("b", 4, 8)), "b overlaps"),
        (pair(bytes_at("a", 0, 4), bytes_at("b", 4, 10)), "b is truncated"),
        (pair(bytes_at("a", 0, 2), bytes_at("b", 4, 8)), "belong to no tensor"),
        (pair(bytes_at("a", 0, 4), bytes_at("a", 4, 8)), "a occurs twice"),
        (pair(bytes_at("a", 0, 3), bytes_at("b", 3, 8)), "a has 3 bytes"),
        (b"\xff\xff\xff\xff\xff\xff\xff\x7f{}".to_vec(), "100 MB"),
    ] {
        sandbox.refuses("floor -o y.npz", &bytes, words);
        assert!(sandbox.exits(2, "floor", &bytes).stdout.is_empty());
    }
}

#[test]
fn a_name_cannot_act_on_a_terminal() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "x",
        safetensors(&format!("{{{},{}}}", bytes_at("a\\u001b[2J\\n\\u009b", 0, 2), bytes_at("b", 2, 4)), &[0xff; 4]),
    );
    for (status, line) in [
        (0, "info x"),
        (0, "info x --json"),
        (0, "print x"),
        (0, "compare x x"),
        (0, "floor x --dry-run"),
        (2, "quantize x"),
        (2, "floor x \u{1b}[2J"),
    ] {
        let output = sandbox.exits(status, line, b"");
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.is_empty() && !text.contains(['\u{1b}', '\u{9b}']) && !text.contains("J\n\\u"), "{line}: {text}");
    }
}

#[test]
fn a_safetensors_header_may_start_with_white_space() {
    let spaced = safetensors(&format!(" \n{{{}}}", bytes_at("a", 0, 2)), &[0, 0x3c]);
    assert_eq!(Array::parse(&Sandbox::new().pipe("cast --tensor a", &spaced)).values, [1.0]);
}
