//! The kernels alone: `cargo bench` prints billions of elements per second, in the cache of one core, for each
//! ISA of this machine. With a GPU it also prints milliseconds per 256 MiB of resident data.

use bytemuck::{cast_slice, cast_slice_mut};
use quantool::kernel::scalar::{Arithmetic, Extremum, Rounding, Search, Side};
use quantool::kernel::{self, BATCH, Isa, Operand, TILE};
use quantool::quant::{Request, Scaling};
use quantool::tensor::{DType, Form, Span};
use std::hint::black_box;
use std::time::Instant;

const GIVEN: kernel::Affine<f32> = kernel::Affine { factor: Operand::One(0.04), zero: Operand::One(0.0) };

/// Roughly normal.
fn values(count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| (0..4).map(|_| random.f32() - 0.5).sum::<f32>() * 1.7).collect()
}

fn rule(mode: Rounding, multiply: bool, hi: i32) -> Arithmetic {
    Arithmetic { lo: -hi - 1, hi, mode, multiply, zero_point_first: false, wrap: false, admit_nan: false }
}

/// The search for int4 in blocks of 32, with the end and the peak of each block of `x`.
fn search(x: &[f32]) -> (Search<f32>, Vec<u32>, Vec<f32>) {
    let quantizer = Request { code: "int4".parse().ok(), ..Request::default() }.check().unwrap();
    let Scaling::Derived(derivation) = quantizer.scaling else { unreachable!() };
    let peaks = x.chunks(32).map(|block| block.iter().fold(0.0, |peak, x| x.abs().max(peak))).collect();
    let ends = (32..=x.len() as u32).step_by(32).collect();
    (Search { recipe: derivation.recipe(&quantizer.scheme), rule: quantizer.rule }, ends, peaks)
}

fn row<R>(name: &str, mut kernel: impl FnMut(Isa) -> R) {
    let mut rate = |isa: Isa| {
        let start = Instant::now();
        (0..200).for_each(|_| drop(black_box(kernel(black_box(isa)))));
        (200 * TILE) as f64 / start.elapsed().as_nanos() as f64
    };
    let best = Isa::available().map(|isa| format!(" {:.2} |", (0..40).map(|_| rate(isa)).fold(0.0, f64::max)));
    println!("| {name} |{}", best.collect::<String>());
}

/// A tile that starts on a cache line, as the engine's do.
fn tile<T: bytemuck::Pod>(values: &[T]) -> &'static mut [T] {
    let tile = Box::leak(Box::new(quantool::engine::Buffer::<T>::new(values.len())));
    tile.copy_from_slice(values);
    tile
}

fn cpu() {
    let names = Vec::from_iter(Isa::available().map(Isa::name));
    println!("| kernel | {} |\n|---|{}", names.join(" | "), "--:|".repeat(names.len()));
    let x = &*tile(&values(TILE));
    let (out, bytes, halves) = (tile(&[0_f32; TILE]), tile(&[0_u8; 2 * TILE]), tile(&[0x3c00_u16; TILE]));
    let (given, room) = (GIVEN, tile(&[0_f32; 2 * BATCH]));
    for (name, rule) in [
        ("quantize", rule(Rounding::Even, false, 127)),
        ("quantize, reciprocal", rule(Rounding::Even, true, 127)),
        ("quantize, half-up", rule(Rounding::HalfUp, false, 127)),
        ("quantize, int16", rule(Rounding::Even, false, 32767)),
    ] {
        let codes = &mut bytes[..TILE * if rule.hi > 127 { 2 } else { 1 }];
        row(name, |isa| kernel::quantize(isa, &rule, cast_slice(x), given, &[], codes));
    }
    row("dequantize", |isa| kernel::dequantize(isa, DType::I8, &bytes[..TILE], given, out));
    row("floor", |isa| kernel::round(isa, Rounding::Floor, x, &[], out));
    row("fmax", |isa| {
        kernel::extremum::<u32>(isa, Extremum::Max, DType::F32, cast_slice(x), Operand::One(0), cast_slice_mut(out))
    });
    for (name, run) in [("absmax", TILE), ("absmax, blocks of 32", 32)] {
        let span = Span { start: 0, len: TILE, first: 0, count: TILE / run, form: Form::Runs(run) };
        out.fill(0.0);
        row(name, |isa| kernel::fold_peaks(isa, x, &span, Side::Both, &mut out[..span.count], room));
    }
    row("from float16", |isa| kernel::load(isa, DType::F16, cast_slice(halves), out));
    row("to float16", |isa| kernel::store(isa, x, DType::F16, bytes));
    row("to bfloat16", |isa| kernel::store(isa, x, DType::BF16, bytes));
    let (search, ends, peaks) = search(x);
    row("mse search, int4 blocks of 32", |isa| {
        kernel::best_fractions(isa, &search, x, &ends, &peaks, &[0.0; TILE / 32], &mut out[..TILE / 32])
    });
}

#[cfg(feature = "cuda")]
fn gpu() -> anyhow::Result<()> {
    use quantool::gpu::Gpu;
    if Gpu::names().is_empty() {
        return Ok(());
    }
    println!("\n| kernel on {} | ms |\n|---|--:|", Gpu::names()[0]);
    let x = values(64 << 20);
    let (mut out, given) = (x.clone(), GIVEN);
    for (generation, note) in [(i32::MAX, ""), (7, ", through float32")] {
        let mut gpu = Gpu::open_as(generation)?;
        let milliseconds = std::sync::Arc::new(std::sync::Mutex::new(0.0));
        let last = milliseconds.clone();
        gpu.after_launch = Some(Box::new(move |launch| {
            assert!(launch(0));
            let start = Instant::now();
            assert!(launch(50));
            *last.lock().unwrap() = start.elapsed().as_secs_f64() * 1e3 / 50.0;
        }));
        let report = |name: &str| println!("| {name}{note} | {:.4} |", milliseconds.lock().unwrap());
        for dtype in [DType::F16, DType::BF16] {
            let (a, b) = cast_slice::<f32, u16>(&x).split_at(x.len());
            gpu.extremum(Extremum::Max, dtype, a, Operand::Each(b), &mut cast_slice_mut(&mut out)[..x.len()])?;
            report(&format!("fmax {dtype}"));
        }
        if !note.is_empty() {
            break;
        }
        gpu.extremum::<u32>(
            Extremum::Max,
            DType::F32,
            cast_slice(&x),
            Operand::Each(cast_slice(&x)),
            cast_slice_mut(&mut out),
        )?;
        report("fmax float32");
        gpu.round(Rounding::Floor, &x, &[], &mut out)?;
        report("floor");
        gpu.dequantize(DType::I8, &cast_slice(&x)[..x.len()], given, &mut out)?;
        report("dequantize");
        gpu.quantize(
            &rule(Rounding::Even, false, 127),
            cast_slice(&x),
            given,
            &[],
            &mut cast_slice_mut(&mut out)[..x.len()],
        )?;
        report("quantize");
        let (search, ends, peaks) = search(&x);
        gpu.best_fractions(&search, &x, &ends, &peaks, &vec![0.0; peaks.len()], &mut out[..peaks.len()])?;
        report("mse search");
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    cpu();
    #[cfg(feature = "cuda")]
    gpu()?;
    Ok(())
}
