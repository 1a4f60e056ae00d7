//! The GPU's kernels, with the signatures of their namesakes in `crate::kernel`.
//!
//! The device checks no bounds, so the assertions here are what keeps each kernel within its buffers.

use super::abi::{Integer, QUANTIZE_SHARE, share};
use super::driver::{Gpu, Launch};
use crate::kernel::scalar::{Arithmetic, Extremum, Rounding, Search};
use crate::kernel::{Affine, Operand, Working};
use crate::tensor::{Class, DType};
use anyhow::Result;
use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};

fn each<T: Pod>(values: &[T]) -> (&[u8], bool) {
    (cast_slice(values), false)
}

fn either<'a, T: Pod>(operand: &'a Operand<T>) -> (&'a [u8], bool) {
    match operand {
        Operand::One(value) => (bytes_of(value), true),
        Operand::Each(values) => each(values),
    }
}

impl Gpu {
    /// Runs the kernel for `dtype` that gives `count` elements, `share` of them per thread.
    fn elementwise<S>(
        &self,
        (name, dtype, settings): (&str, DType, S),
        (count, share): (usize, usize),
        inputs: &[(&[u8], bool)],
        out: &mut [u8],
    ) -> Result<bool> {
        let (kernel, out_size) = (format!("{name}_{}", dtype.short_name()), out.len() / count.max(1));
        self.run(Launch { kernel, settings, inputs, threads: count.div_ceil(share), out_size }, out)
    }

    pub fn round<T: Working>(&self, mode: Rounding, x: &[T], noise: &[T], out: &mut [T]) -> Result<()> {
        assert!(x.len() == out.len() && (mode != Rounding::Stochastic || noise.len() == x.len()));
        let inputs = [each(x), each(noise)];
        self.elementwise(("round", T::DTYPE, mode), (x.len(), share::<T>()), &inputs, cast_slice_mut(out)).map(drop)
    }

    pub fn extremum<W: Pod>(&self, which: Extremum, dtype: DType, a: &[W], b: Operand<W>, out: &mut [W]) -> Result<()> {
        assert!(dtype.size() == size_of::<W>() && a.len() == out.len() && b.covers(a.len()));
        let kernel = ("extremum", if dtype == DType::Bool { DType::U8 } else { dtype }, which);
        self.elementwise(kernel, (a.len(), share::<W>()), &[each(a), either(&b)], cast_slice_mut(out)).map(drop)
    }

    pub fn quantize<T: Working>(
        &self,
        rule: &Arithmetic,
        x: &[T::Bytes],
        Affine { factor, zero }: Affine<T>,
        noise: &[T],
        out: &mut [u8],
    ) -> Result<bool> {
        assert!(
            factor.covers(x.len()) && zero.covers(x.len()) && [1, 2, 4].iter().any(|size| out.len() == size * x.len())
        );
        assert!(rule.mode != Rounding::Stochastic || noise.len() == x.len());
        let inputs = [each(x), either(&factor), either(&zero), each(noise)];
        self.elementwise(("quantize", T::DTYPE, *rule), (x.len(), QUANTIZE_SHARE), &inputs, out)
    }

    pub fn dequantize<T: Working>(
        &self,
        dtype: DType,
        codes: &[u8],
        Affine { factor, zero }: Affine<T>,
        out: &mut [T],
    ) -> Result<()> {
        let integer = Integer { size: dtype.size() as u8, signed: dtype.class() == Class::Signed };
        assert!(codes.len() == out.len() * dtype.size() && factor.covers(out.len()) && zero.covers(out.len()));
        let inputs = [each(codes), either(&factor), either(&zero)];
        self.elementwise(("dequantize", T::DTYPE, integer), (out.len(), share::<T>()), &inputs, cast_slice_mut(out))
            .map(drop)
    }

    pub fn best_fractions<T: Working>(
        &self,
        search: &Search<T>,
        x: &[T],
        ends: &[u32],
        above: &[T],
        below: &[T],
        out: &mut [T],
    ) -> Result<()> {
        assert!(ends.is_sorted() && ends.last().is_none_or(|&end| end as usize <= x.len()));
        assert!([above.len(), below.len(), out.len()] == [ends.len(); 3]);
        let (kernel, inputs) =
            (format!("search_{}", T::DTYPE.short_name()), [each(x), each(ends), each(above), each(below)]);
        let launch =
            Launch { kernel, settings: *search, inputs: &inputs, threads: ends.len(), out_size: size_of::<T>() };
        self.run(launch, cast_slice_mut(out)).map(drop)
    }
}
