use crate::common::Sandbox;
use crate::common::array::Array;

/// What `line` does to values, it must do to codes.
#[test]
fn codes_move_with_their_parameters() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::noise("f4", &[3, 8, 6]).in_fortran(true));
    let lines = ["transpose 2,0,1", "slice ::-1,4:,1:5", "slice 1", "pad 1,4:3,0:2", "reshape 3,8,2,3"];
    for groups in ["", "--axis 0", "--axis 1", "--block 4 --axis 1"] {
        let codes = sandbox.run(&format!("quantize x.npy --asymmetric {groups}"));
        let values = sandbox.pipe("dequantize", &codes);
        for line in lines {
            sandbox.pipe(&format!("{line} -o moved.npy"), &codes);
            assert!(sandbox.run("dequantize moved.npy") == sandbox.pipe(line, &values), "{line} of {groups}");
        }
    }
    let codes = sandbox.run("quantize x.npy --block 4 --axis 1");
    sandbox.refuses("slice :,1: -o y.npy", &codes, "would lose their scales");
    sandbox.refuses("pad 1 --value 3 -o y.npy", &codes, "their zero point");
}

#[test]
fn they_mean_what_numpy_does() {
    let (sandbox, x) = (Sandbox::new(), Array::new("i2", &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    for (line, shape, values) in [
        ("transpose hw:wh", &[3, 2][..], &[1, 4, 2, 5, 3, 6][..]),
        ("reshape -1", &[6], &[1, 2, 3, 4, 5, 6]),
        ("slice ...,::-2", &[2, 2], &[3, 1, 6, 4]),
        ("slice -1,-9:-1", &[2], &[4, 5]),
        ("slice 5:", &[0, 3], &[]),
        ("pad 0:1,1:0 --value -7", &[3, 4], &[-7, 1, 2, 3, -7, 4, 5, 6, -7, -7, -7, -7]),
    ] {
        sandbox.apply(line, &x).assert_is(&Array::new(
            "i2",
            shape,
            &Vec::from_iter(values.iter().map(|&x| f64::from(x))),
        ));
    }
    for (line, words) in [
        ("transpose 0,0", "each of its 2 axes"),
        ("reshape 4,-1", "6 elements"),
        ("slice 2", "out of range"),
        ("pad 1 --value 0.5", "does not fit"),
    ] {
        sandbox.refuses(&format!("{line} -o z.npy"), &x.npy(), words);
    }
}

#[test]
fn compare_spots_a_layout_that_was_mixed_up() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::noise("f4", &[4, 4, 5]));
    sandbox.run("transpose 1,2,0 x.npy -o y.npy");
    sandbox.run("cast y.npy -o y.bin");
    for other in ["y.npy", "y.bin --input-dtype float32"] {
        assert!(sandbox.say(1, &format!("compare x.npy {other}")).contains("transpose 1,2,0` of A has the values"));
    }
}
