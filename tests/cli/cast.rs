use crate::common::Sandbox;
use crate::common::array::Array;

#[test]
fn a_value_is_rounded_once() {
    let (sandbox, x) = (Sandbox::new(), Array::flat("f8", &[1.0 + 2_f64.powi(-8) + 2_f64.powi(-40), f64::INFINITY]));
    sandbox.apply("cast --dtype BF16", &x).assert_is(&Array::flat("V2", &[1.0 + 2_f64.powi(-7), f64::INFINITY]));
    sandbox
        .apply("cast --dtype uint8", &Array::flat("f2", &[255.0, -0.0]))
        .assert_is(&Array::flat("u1", &[255.0, 0.0]));
}

#[test]
fn a_value_that_does_not_fit_is_named() {
    let sandbox = Sandbox::new();
    for (dtype, value, text) in
        [("float16", 1e5, "100000.0"), ("int8", 200.0, "200.0"), ("int64", 0.5, "0.5"), ("uint8", f64::NAN, "NaN")]
    {
        let x = Array::flat("f4", &[vec![1.0; 5000], vec![value]].concat());
        sandbox.refuses(
            &format!("cast --dtype {dtype} -o y.npy"),
            &x.npy(),
            &format!("{text} at index [5000] does not fit {dtype}"),
        );
    }
}

#[test]
fn fortran_order_becomes_c_order_where_the_format_has_no_other() {
    let sandbox = Sandbox::new();
    for (kind, shape) in
        [("i1", &[37, 41][..]), ("f2", &[3, 1, 50, 17]), ("f8", &[3, 200_000]), ("f8", &[130, 35, 131])]
    {
        let x = Array::noise("f4", shape).map(kind, |x| x * 30.0);
        assert!(sandbox.pipe("cast --format raw", &x.clone().in_fortran(true).npy()) == x.data(), "{shape:?}");
    }
}
