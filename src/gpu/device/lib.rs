//! The CUDA kernels: thin loops over the scalar functions that the CPU kernels use.
//!
//! This is a crate of its own, which `.ci/ptx` compiles twice: whole for the oldest GPUs, and with the
//! feature `packed` for the two kernels that newer ones have instructions for.

#![no_std]
#![feature(abi_ptx, asm_experimental_arch, core_float_math, stdarch_nvptx)]
#![allow(dead_code, unused_imports, unused_macros, improper_ctypes_definitions)]

#[path = "../abi.rs"]
mod abi;
mod device;
#[path = "../../kernel"]
mod kernel {
    pub mod scalar;
}

use abi::{Buffers, Integer, QUANTIZE_SHARE, share};
use device::Thread;
use kernel::scalar::{self, Arithmetic, Extremum, FloatBits, Real, Rounder, Rounding, Search};

/// Declares kernels. In each body `N` is the number of elements of the given type that a thread takes.
macro_rules! kernels {
    ($($name:ident<$type:ty>($thread:ident, $settings:ident: $kind:ty) $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "ptx-kernel" fn $name(buffers: Buffers, $settings: $kind) {
            const N: usize = share::<$type>();
            if let Some($thread) = Thread::of(&buffers) {
                $body
            }
        }
    )*};
}

#[cfg(not(feature = "packed"))]
kernels! {
    round_f32<f32>(thread, mode: Rounding) round::<f32, N>(thread, mode);
    round_f64<f64>(thread, mode: Rounding) round::<f64, N>(thread, mode);
    quantize_f32<f32>(thread, rule: Arithmetic) quantize::<f32, QUANTIZE_SHARE>(thread, rule);
    quantize_f64<f64>(thread, rule: Arithmetic) quantize::<f64, QUANTIZE_SHARE>(thread, rule);
    dequantize_f32<f32>(thread, codes: Integer) dequantize::<f32, N>(thread, codes);
    dequantize_f64<f64>(thread, codes: Integer) dequantize::<f64, N>(thread, codes);
    search_f32<f32>(thread, settings: Search<f32>) search(thread, settings);
    search_f64<f64>(thread, settings: Search<f64>) search(thread, settings);
    extremum_f16<u16>(thread, which: Extremum) pairs::<u16, N>(thread, |a, b| {
        scalar::f32_to_f16(of_singles(which, scalar::f16_to_f32(a), scalar::f16_to_f32(b)))
    });
    extremum_bf16<u16>(thread, which: Extremum) pairs::<u16, N>(thread, |a, b| {
        scalar::f32_to_bf16(of_singles(which, scalar::bf16_to_f32(a), scalar::bf16_to_f32(b)))
    });
    extremum_f32<f32>(thread, which: Extremum) pairs::<f32, N>(thread, |a, b| of_singles(which, a, b));
    extremum_f64<f64>(thread, which: Extremum) pairs::<i64, N>(thread, |a, b| {
        a.extremum(b, which, f64::INFINITY.to_bits() as i64)
    });
    extremum_i8<i8>(thread, which: Extremum) pairs::<i8, N>(thread, |a, b| which.of_integers(a, b));
    extremum_i16<i16>(thread, which: Extremum) pairs::<i16, N>(thread, |a, b| which.of_integers(a, b));
    extremum_i32<i32>(thread, which: Extremum) pairs::<i32, N>(thread, |a, b| which.of_integers(a, b));
    extremum_i64<i64>(thread, which: Extremum) pairs::<i64, N>(thread, |a, b| which.of_integers(a, b));
    extremum_u8<u8>(thread, which: Extremum) pairs::<u8, N>(thread, |a, b| which.of_integers(a, b));
    extremum_u16<u16>(thread, which: Extremum) pairs::<u16, N>(thread, |a, b| which.of_integers(a, b));
    extremum_u32<u32>(thread, which: Extremum) pairs::<u32, N>(thread, |a, b| which.of_integers(a, b));
    extremum_u64<u64>(thread, which: Extremum) pairs::<u64, N>(thread, |a, b| which.of_integers(a, b));
}

/// fmax or fmin of the thread's 16-bit floats, two to an instruction.
macro_rules! packed {
    ($thread:ident, $which:ident, $format:literal) => {{
        let [a, b]: [[u32; N / 2]; 2] = [0, 1].map(|input| device::in_pairs($thread.read::<u16, N>(input)));
        $thread.write::<u32, { N / 2 }>(core::array::from_fn(|i| match $which {
            Extremum::Max => device::instruction!(concat!("max.", $format), a[i], b[i]),
            Extremum::Min => device::instruction!(concat!("min.", $format), a[i], b[i]),
        }))
    }};
}

#[cfg(feature = "packed")]
kernels! {
    extremum_f16<u16>(thread, which: Extremum) packed!(thread, which, "f16x2");
    extremum_bf16<u16>(thread, which: Extremum) packed!(thread, which, "bf16x2");
}

#[inline(always)]
fn of_singles(which: Extremum, a: f32, b: f32) -> f32 {
    let bits = |x: f32| x.to_bits() as i32;
    f32::from_bits(bits(a).extremum(bits(b), which, bits(f32::INFINITY)) as u32)
}

#[inline(always)]
fn pairs<T: Copy, const N: usize>(thread: Thread, choose: impl Fn(T, T) -> T) {
    let (mut a, b) = (thread.read::<T, N>(0), thread.read::<T, N>(1));
    (0..N).for_each(|i| a[i] = choose(a[i], b[i]));
    thread.write(a);
}

#[inline(always)]
fn rounded<T: Real, const N: usize>(thread: Thread, mode: Rounding, mut x: [T; N], noise_input: usize) -> [T; N] {
    scalar::with_constant_mode!(mode, MODE => {
        let noise = if MODE == Rounding::Stochastic { thread.read::<T, N>(noise_input) } else { x };
        (0..N).for_each(|i| x[i] = Rounder { mode: MODE, native: true }.round(x[i], noise[i]));
    });
    x
}

#[inline(always)]
fn round<T: Real, const N: usize>(thread: Thread, mode: Rounding) {
    thread.write(rounded(thread, mode, thread.read::<T, N>(0), 1));
}

#[inline(always)]
fn quantize<T: Real, const N: usize>(thread: Thread, rule: Arithmetic) {
    let (mut x, factor, zero) = (thread.read::<T, N>(0), thread.read::<T, N>(1), thread.read::<T, N>(2));
    if rule.is_common() && rule.mode == Rounding::Even && thread.buffers.out_size == 1 {
        let (mut codes, mut any_bits) = ([0; N], T::ZERO);
        for i in 0..N {
            let code = rule.shifted_code(rule.quotient(x[i], factor[i]).native_even(), zero[i]);
            (codes[i], any_bits) = (code.bits() as u8, any_bits.or_bits(code));
        }
        if any_bits.is_finite() {
            return thread.write(codes);
        }
    }
    let mut any_refused = false;
    for i in 0..N {
        let refused;
        (x[i], refused) = rule.unrounded(x[i], factor[i], zero[i]);
        any_refused |= refused;
    }
    if any_refused {
        thread.refuse();
    }
    let (x, mut codes) = (rounded(thread, rule.mode, x, 3), [0; N]);
    (0..N).for_each(|i| codes[i] = rule.code(x[i], zero[i], true));
    match thread.buffers.out_size {
        1 => thread.write(codes.map(|code| code as u8)),
        2 => thread.write(codes.map(|code| code as u16)),
        _ => thread.write(codes),
    }
}

#[inline(always)]
fn dequantize<T: Real, const N: usize>(thread: Thread, Integer { size, signed }: Integer) {
    let (scale, zero) = (thread.read::<T, N>(1), thread.read::<T, N>(2));
    let mut codes = match (size, signed) {
        (1, true) => thread.read::<i8, N>(0).map(|code| T::of(code.into())),
        (1, false) => thread.read::<u8, N>(0).map(|code| T::of(code.into())),
        (2, true) => thread.read::<i16, N>(0).map(|code| T::of(code.into())),
        (2, false) => thread.read::<u16, N>(0).map(|code| T::of(code.into())),
        (4, true) => thread.read::<i32, N>(0).map(|code| T::of_i64(code.into())),
        (4, false) => thread.read::<u32, N>(0).map(|code| T::of_u64(code.into())),
        (_, true) => thread.read::<i64, N>(0).map(T::of_i64),
        (_, false) => thread.read::<u64, N>(0).map(T::of_u64),
    };
    (0..N).for_each(|i| codes[i] = scalar::value(codes[i], scale[i], zero[i]));
    thread.write(codes);
}

/// A thread per group.
#[inline(always)]
fn search<T: Real>(thread: Thread, search: Search<T>) {
    let (x, [above], [below]) = (thread.group::<T>(0, 1), thread.read::<T, 1>(2), thread.read::<T, 1>(3));
    let rounder = |mode| Rounder { mode, native: true };
    // Only the default is compiled by itself: the driver compiles all of this when it is first used.
    thread.write([match search.rule.mode {
        Rounding::Even => search.best_fraction(x, above, below, rounder(Rounding::Even)),
        mode => search.best_fraction(x, above, below, rounder(mode)),
    }]);
}
