//! The searches and derivations have no plain reference here, so their results are pinned. The checksums were taken on
//! x86-64, where the tests of the commands check what these kernels achieve, and every other CPU must give them too.

use crate::common::reference::noise;
use bytemuck::cast_slice;
use crc32fast::Hasher;
use quantool::kernel::ggml::BlockEncoder;
use quantool::kernel::scalar::{Search, Side};
use quantool::kernel::{self, BINS, BlockScales, Fitter, Isa, LANES, Levels, MxRule, NvRule, Weights};
use quantool::quant::{Request, Scaling};
use quantool::tensor::{BlockType, DType, SmallFloat};

const GROUP: usize = 32;

/// `work` gets values of ordinary size, values whose squares are subnormal, and subnormal values.
fn assert_pinned(expected: u32, work: impl Fn(Isa, &[f32], &mut Hasher)) {
    for isa in Isa::available() {
        let mut hasher = Hasher::new();
        for size in [1.0, 1e-3, 1e-20, 1e-39] {
            work(isa, &Vec::from_iter(noise(1, LANES * GROUP).into_iter().map(|x| (x * size) as f32)), &mut hasher);
        }
        assert_eq!(hasher.finalize(), expected, "{isa:?}");
    }
}

/// The bits of a NaN differ between CPUs, and none reaches a file.
fn add(hasher: &mut Hasher, values: &[f32]) {
    values.iter().for_each(|x| hasher.update(&(if x.is_nan() { f32::NAN } else { *x }).to_le_bytes()));
}

fn peaks(x: &[f32]) -> Vec<f32> {
    x.chunks(GROUP).map(|group| f32::from_bits(group.iter().map(|x| x.abs().to_bits()).max().unwrap())).collect()
}

fn block_scales(x: &[f32]) -> Vec<BlockScales> {
    let peak = peaks(&peaks(x))[0];
    let mx = [MxRule::Floor, MxRule::Ceil, MxRule::Even, MxRule::RatioCeil]
        .map(|rule| BlockScales::mx(rule, SmallFloat::E2M1));
    let nv = [NvRule::ModelOpt, NvRule::Torchao, NvRule::Compressor]
        .map(|rule| BlockScales::nv(rule, DType::BF16, peak, 6.0));
    [&mx[..], &nv].concat()
}

#[test]
fn scales_of_blocks() {
    assert_pinned(0x4449_adb2, |isa, x, hasher| {
        for rule in block_scales(x) {
            let (mut factors, mut scales) = (peaks(x), [0.0; LANES]);
            rule.derive(isa, &mut factors, &mut scales);
            add(hasher, &[&factors[..], &scales].concat());
        }
    });
}

#[test]
fn fitted_ranges() {
    assert_pinned(0xe81c_bb96, |isa, x, hasher| {
        let plain = [
            Levels::Symmetric { low: -8.0, high: 7.0, steps: 7.5 },
            Levels::Asymmetric { steps: 15.0 },
            Levels::Floats(SmallFloat::E4M3, None),
        ];
        let in_blocks = block_scales(x).into_iter().map(|scales| Levels::Floats(SmallFloat::E2M1, Some(scales)));
        for levels in plain.into_iter().chain(in_blocks) {
            add(hasher, Fitter::new(isa, levels, GROUP).fit(x, Weights::BySize(&[0.5; LANES])).as_flattened());
        }
    });
}

#[test]
fn derived_and_searched_ranges() {
    assert_pinned(0xb565_c25c, |isa, x, hasher| {
        for code in ["int8", "uint4"] {
            let quantizer = Request { code: code.parse().ok(), ..Request::default() }.check().unwrap();
            let Scaling::Derived(derivation) = quantizer.scaling else { unreachable!() };
            let search = Search { recipe: derivation.recipe(&quantizer.scheme), rule: quantizer.rule };
            let (mut above, mut below, mut found) = (peaks(x), peaks(x), [0.0; LANES]);
            let ends = Vec::from_iter((1..=LANES).map(|group| (group * GROUP) as u32));
            kernel::best_fractions(isa, &search, x, &ends, &above, &below, &mut found);
            add(hasher, &found);
            kernel::derive(isa, search.recipe, &mut above, &mut below, &mut found);
            add(hasher, &[&above[..], &below, &found].concat());
        }
        let mut counts = vec![0; BINS];
        kernel::count_digits(isa, x, Side::Both, 0, 16, &mut counts);
        hasher.update(cast_slice(&counts));
    });
}

#[test]
fn blocks_of_ggml() {
    assert_pinned(0xbd80_7d36, |isa, x, hasher| {
        for block in BlockType::written() {
            let mut blocks = vec![0; x.len() / block.values() * block.bytes()];
            assert_eq!(BlockEncoder::new(isa, block).encode(x, None, &mut blocks), None);
            hasher.update(&blocks);
        }
    });
}
