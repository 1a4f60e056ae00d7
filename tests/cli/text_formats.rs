//! Raw, hex, text and C. Real compilers and simulators check them in tests/python.

use crate::common::Sandbox;
use crate::common::array::{Array, decode};
use crate::common::reference::identical;

#[test]
fn codes_are_written_at_their_own_width() {
    let (sandbox, x) =
        (Sandbox::new(), Array::new("f4", &[2, 3], &[-8.0, -1.0, 7.0, 0.0, 1.0, 2.0]).in_fortran(true).npy());
    let write = |options: &str| sandbox.pipe(&format!("quantize --scale 1 {options}"), &x);
    assert_eq!(write("--dtype int12 --format hex"), b"ff8\nfff\n007\n000\n001\n002\n");
    assert_eq!(write("--dtype int5 --format hex"), b"18\n1f\n07\n00\n01\n02\n");
    assert_eq!(write("--format text"), b"-8 -1 7\n0 1 2\n");
    assert_eq!(write("--dtype int4 --format raw --pack"), [0xf8, 0x07, 0x21]);
    assert_eq!(write("--dtype int2 --format raw --pack"), [0b00_01_11_10, 0b01_01]);
    assert_eq!(sandbox.pipe("cast --format hex", &Array::flat("f4", &[1.0]).npy()), b"3f800000\n");
}

#[test]
fn packing_carries_codes_from_chunk_to_chunk() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::noise("f4", &[80_001, 7]));
    let [codes, packed] = ["", "--pack"]
        .map(|pack| sandbox.run(&format!("quantize x.npy --dtype int4 --axis 0 --format raw --bare {pack}")));
    assert!(packed == Vec::from_iter(codes.chunks(2).map(|pair| pair[0] & 15 | pair.get(1).unwrap_or(&0) << 4)));
}

#[test]
fn hex_and_raw_read_back_what_was_written() {
    let sandbox = Sandbox::new();
    for (kind, name) in [("i1", "int8"), ("u2", "u16"), ("V2", "bfloat16"), ("i8", "int64"), ("f8", "f64")] {
        let x = Array::noise("f4", &[20, 30]).map(kind, |x| (x * 30.0).round());
        for format in ["hex", "raw"] {
            let written = sandbox.pipe(&format!("cast --format {format}"), &x.npy());
            Array::parse(
                &sandbox.pipe(&format!("cast --input-format {format} --input-dtype {name} --shape 20,30"), &written),
            )
            .assert_is(&x);
        }
    }
}

#[test]
fn hex_as_people_and_simulators_save_it() {
    let (sandbox, clean) = (Sandbox::new(), "7ff\n800\nfff\n001\n".repeat(30));
    let expected = Array::flat("i2", &[2047.0, -2048.0, -1.0, 1.0].repeat(30));
    let addressed: String = clean.lines().enumerate().map(|(at, word)| format!("@{at:x} {word}\n")).collect();
    for text in [
        clean.clone(),
        addressed,
        clean.to_uppercase().replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t").trim_end().into(),
        format!("\u{feff}// größe @9 xx\n\n{}", clean.replace("001", "1// one").replace("7ff", "7_ff /* a\n*b **/")),
    ] {
        sandbox.write("dump.MEM", &text);
        sandbox.array("cast dump.MEM --input-dtype int12").assert_is(&expected);
    }
    for (bad, words) in [
        ("0xx", "the digit 'x'"),
        ("z00", "the digit 'z'"),
        ("1000", "the word 1000"),
        ("@5", "the address @5"),
        ("-01", "'-'"),
        ("/ ", "a comment"),
    ] {
        sandbox.write("dump.MEM", format!("{clean}{bad}\n{clean}"));
        sandbox.refuses("cast dump.MEM --input-dtype int12 -o y.npy", b"", &format!("line 121: {words}"));
    }
    sandbox.write("dump.hex", &clean);
    sandbox.refuses("cast dump.hex --input-dtype int11", b"", "line 2: the word 800 is wider than 11 bits");
    sandbox.refuses("cast dump.hex --input-dtype int12 --shape 11,11", b"", "expected 121 words");
    sandbox.refuses("cast --input-format hex --input-dtype int8", b"// nothing\n", "no values");
    sandbox.refuses("cast dump.hex", b"", "--input-dtype");
    sandbox.refuses("cast --input-dtype int8", &expected.npy(), "are for raw, hex and text");
}

#[test]
fn every_16_bit_float_is_short_and_reads_back() {
    let sandbox = Sandbox::new();
    for kind in ["f2", "V2"] {
        let x =
            Array::flat(kind, &Vec::from_iter((0..=u16::MAX).step_by(3).map(|bits| decode(kind, &bits.to_le_bytes()))));
        let text = String::from_utf8(sandbox.pipe("cast --format text", &x.npy())).unwrap();
        let read = Array::flat(kind, &Vec::from_iter(text.split_whitespace().map(|word| word.parse().unwrap())));
        assert!(read.values.iter().zip(&x.values).all(|(&a, &b)| identical(a, b)));
        assert_eq!(sandbox.pipe("cast --format text", &Array::flat(kind, &[0.1, -3.0]).npy()), b"0.1 -3.0\n");
    }
}

#[test]
fn a_c_header_is_named_after_its_file_and_nothing_else_gets_in() {
    let sandbox = Sandbox::with_fixtures();
    assert!(
        sandbox
            .command("quantize ties.npy --scale 0.5 --precision single -o")
            .arg("3 é;}#x.h")
            .status()
            .unwrap()
            .success()
    );
    let header = sandbox.text("3 é;}#x.h");
    assert!(header.contains("static const int8_t tensor_3_ue9_x_codes[7] = {\n-5, -3, -1, 1, 1, 3, 5\n};"), "{header}");
    assert!(header.contains("static const float tensor_3_ue9_x_scale = 0.5f;") && header.is_ascii());
}
