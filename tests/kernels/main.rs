//! Every kernel on every ISA of this machine, against the plain reference.

mod blocks;
#[path = "../common/mod.rs"]
mod common;
mod conversions;
mod elementwise;
mod groups;
mod pinned;
mod quantize;
mod requantize;
mod small_floats;

use quantool::kernel::Isa;
use quantool::kernel::scalar::Rounding;

/// The deterministic modes, each with its index in the reference.
fn modes() -> impl Iterator<Item = (usize, Rounding)> {
    let named = |name: &str| Rounding::ALL.iter().find(|mode| mode.1 == name).unwrap().0;
    common::reference::MODES.into_iter().map(named).enumerate()
}

/// The values that implementations get wrong, and then random bits.
fn awkward(count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(7);
    let special =
        [0.0, 0.5, 1.5, 2.5, 126.5, 127.5, 1e-45, 1e-38, 4194303.5, 8388607.5, 8388609.0, 2147483648.0, f32::MAX];
    let around = special.into_iter().flat_map(|x: f32| [x.next_down(), x, x.next_up()]).flat_map(|x| [x, -x]);
    around
        .chain((0..count).map(|_| f32::from_bits(random.u32(..))))
        .chain([f32::NAN, f32::from_bits(0x7f80_0001)])
        .collect()
}

/// An emulator that lacks an ISA would otherwise pass by testing less.
#[test]
fn the_expected_isas_run() {
    let available = Vec::from_iter(Isa::available().map(Isa::name)).join(",");
    println!("ISAs: {available}");
    assert!(available.starts_with("portable"));
    if let Ok(expected) = std::env::var("QUANTOOL_EXPECT_ISAS") {
        assert_eq!(available, expected);
    }
}
