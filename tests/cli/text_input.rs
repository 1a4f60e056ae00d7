use crate::common::Sandbox;
use crate::common::array::Array;

#[test]
fn numbers_as_programs_and_spreadsheets_save_them() {
    let (sandbox, expected) = (Sandbox::new(), Array::new("f8", &[2, 2], &[0.5, -3.0, 120.0, 7.25]));
    let wide = Vec::from_iter("\u{feff}0.5\t-3\r\n120\t7.25\r\n".encode_utf16().flat_map(u16::to_be_bytes));
    let texts: [&[u8]; 10] = [
        b"int w = {\n0.5, -3,\n120, 7.25};",
        b".5 -3\r1.2e2 +7.25",
        b"Gr\xf6\xdfe;Wert\r\n;\r\n0,5;-3\r\n120;7,25\r\n;\r\n",
        b"boot ok\nconv 2 done\n\n0.5, -3, // first\n120, 7.25,\n",
        b"[[0.5, -3],\n [120, 7.25]]\n",
        b"static const float w[4] = {\n  0.5f, -3.0f,\n  120.0f, 7.25f\n};\n",
        b"# made by a test\n'0.5' '-3'\n'120' '7.25'\n\x1a",
        b"Title,,\n\"a\",\"b\"\n\"0.5\",\"-3\"\n120,7.25\n",
        b"\t0.5\t-3\n\t120\t7.25\n",
        &wide,
    ];
    for text in texts {
        sandbox.write("x.CSV", text);
        sandbox.array("cast x.CSV").assert_is(&expected);
    }
    Array::parse(&sandbox.pipe("cast --input-format text", b"1 2 3\n4\n"))
        .assert_is(&Array::flat("f8", &[1.0, 2.0, 3.0, 4.0]));
}

#[test]
fn text_that_could_be_read_two_ways_is_refused_with_its_line() {
    let sandbox = Sandbox::new();
    for (text, words) in [
        ("1,5\t2,5\n", "line 1: a comma"),
        ("\"1,5\",\"2\"\n", "line 1: a comma"),
        ("1;2,5\n1.000;3\n", "line 2: the file has both"),
        ("1,2,3\n4,,6\n", "line 2: a cell is empty"),
        ("1,2,3\n4,5,\n", "line 2: a cell at one end"),
        ("1\t2\t3\n4\t\t6\n", "line 2: a cell is empty"),
        ("1,NA,3\n4,5,6\n", "line 1: this may be a title"),
        ("a,b,c\n1,n/a,3\n4,5,6\n", "line 2: this may be a title"),
        ("-;2\n4;5\n", "line 1: this may be a title"),
        ("1,2\n3,(4)\n", "line 2: a number in parentheses"),
        ("1,2\n3,#N/A\n", "line 2: '#N' is not a number"),
        ("[1 2 ... 9]\n", "line 1: '...'"),
        ("array([[1, 2],\n [3, 4]])\n", "line 1: the first numbers"),
        ("1\n1e999\n", "line 2: 1e999 does not fit"),
        ("no numbers\n", "no line of decimal numbers"),
    ] {
        sandbox.refuses("cast --input-format text -o y.npy", text.as_bytes(), words);
    }
    sandbox.refuses("cast --input-format text --input-dtype int4 -o y.npy", b"7\n8\n", "line 2: 8 does not fit int4");
}

#[test]
fn integers_of_every_length_and_notation() {
    let values =
        (0..19).flat_map(|digits| [1, -1].map(|sign| sign * (1_234_567_890_987_654_321_i64 / 10_i64.pow(digits))));
    let line = Vec::from_iter(values.map(|value| value.to_string())).join(" ");
    let read = Sandbox::new().pipe(
        "cast --input-format text --input-dtype int64 --format text",
        format!("+7 007 -0 12.0 3e2 {line}").as_bytes(),
    );
    assert_eq!(String::from_utf8(read).unwrap(), format!("7 7 0 12 300 {line}\n"));
}

#[test]
fn long_text_reads_back_exactly() {
    let sandbox = Sandbox::new();
    for shape in [&[150_000][..], &[1500, 100]] {
        sandbox.save("x.npy", &Array::noise("f4", shape));
        sandbox.run("cast x.npy -o x.csv");
        assert!(sandbox.run("cast x.csv --input-dtype float32") == sandbox.run("cast x.npy"));
    }
    sandbox.write("big.txt", "9007199254740993 -9223372036854775808");
    assert_eq!(
        sandbox.run("cast big.txt --input-dtype int64 --format csv"),
        b"9007199254740993,-9223372036854775808\n"
    );
}

#[test]
fn a_log_takes_its_type_and_shape_from_the_other_side() {
    let sandbox = Sandbox::with_fixtures();
    sandbox.run("quantize x.npy --scale 0.04 --zero-point 3 --bare -o q.txt");
    sandbox.write("uart.log", sandbox.text("q.txt").replace(' ', "\n"));
    assert!(
        sandbox
            .say(0, "compare x.npy uart.log --scale 0.04 --zero-point 3 --min-sqnr 35 --axis 1")
            .contains("index of axis 1")
    );
    sandbox.run("explain x.npy uart.log --scale 0.04 --zero-point 3");
    sandbox.run("cast x.npy -o x.tsv");
    sandbox.run("compare x.tsv x.npy");
}
