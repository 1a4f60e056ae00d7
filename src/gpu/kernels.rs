//! The GPU's kernels, with the signatures of their namesakes in `crate::kernel`.

use super::abi::THREAD_BYTES;
use super::driver::{Gpu, Launch};
use crate::kernel::scalar::{Extremum, Rounding, Rule, Search};
use crate::kernel::{Operand, Working};
use crate::tensor::DType;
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
    /// Runs a kernel that gives one element of `out` for each of its first input, which is of `dtype`.
    fn elementwise<S>(
        &self,
        name: &str,
        dtype: DType,
        settings: S,
        inputs: &[(&[u8], bool)],
        out: &mut [u8],
    ) -> Result<bool> {
        let (kernel, bytes) = (format!("{name}_{}", dtype.short_name()), inputs[0].0.len());
        let out_size = out.len().checked_div(bytes / dtype.size()).unwrap_or(1);
        self.run(Launch { kernel, settings, inputs, threads: bytes.div_ceil(THREAD_BYTES), out_size }, out)
    }

    pub fn round<T: Working>(&self, mode: Rounding, x: &[T], noise: &[T], out: &mut [T]) -> Result<()> {
        self.elementwise("round", T::DTYPE, mode, &[each(x), each(noise)], cast_slice_mut(out)).map(drop)
    }

    pub fn extremum<W: Pod>(&self, which: Extremum, dtype: DType, a: &[W], b: Operand<W>, out: &mut [W]) -> Result<()> {
        let dtype = if dtype == DType::Bool { DType::U8 } else { dtype };
        self.elementwise("extremum", dtype, which, &[each(a), either(&b)], cast_slice_mut(out)).map(drop)
    }

    pub fn quantize<T: Working>(
        &self,
        rule: &Rule,
        x: &[T],
        params: [Operand<T>; 2],
        noise: &[T],
        out: &mut [u8],
    ) -> Result<bool> {
        self.elementwise(
            "quantize",
            T::DTYPE,
            *rule,
            &[each(x), either(&params[0]), either(&params[1]), each(noise)],
            out,
        )
    }

    pub fn dequantize<T: Working>(&self, codes: &mut [T], params: [Operand<T>; 2]) -> Result<()> {
        let loaded = codes.to_vec();
        let inputs = [each(&loaded), either(&params[0]), either(&params[1])];
        self.elementwise("dequantize", T::DTYPE, 0_u8, &inputs, cast_slice_mut(codes)).map(drop)
    }

    pub fn best_fractions<T: Working>(
        &self,
        search: &Search<T>,
        x: &[T],
        ends: &[u32],
        peaks: [&[T]; 2],
        out: &mut [T],
    ) -> Result<()> {
        let (kernel, inputs) =
            (format!("search_{}", T::DTYPE.short_name()), [each(x), each(ends), each(peaks[0]), each(peaks[1])]);
        let launch =
            Launch { kernel, settings: *search, inputs: &inputs, threads: ends.len(), out_size: size_of::<T>() };
        self.run(launch, cast_slice_mut(out)).map(drop)
    }
}
