//! `quantize`: one pass where each chunk holds whole groups or the parameters are given, and otherwise two.

use super::ranges::{Deriver, Sample, no_code};
use super::table::{Rows, write_parameter};
use super::{Calibration, Origin, Quantizer, Table};
use crate::engine::{Buffer, Engine, Phase, Sink};
use crate::files::{Codes, Tensor, Transform, Work};
use crate::kernel::{self, BATCH, Working, pieces, with_real};
use crate::math::{Noise, map_tiles};
use crate::tensor::{DType, Groups, Spread};
use anyhow::{Context, Result};
use bytemuck::cast_slice;
use std::ops::Range;

impl Transform for Quantizer {
    fn declines(&self, tensor: &Tensor) -> Option<&'static str> {
        match tensor.header.shape().len() {
            _ if tensor.params.is_some() => Some("already quantized"),
            _ if !tensor.header.dtype.is_float() => Some("not floating"),
            0 | 1 => Some("fewer than two dimensions"),
            _ => None,
        }
    }

    fn plan(&self, tensor: &Tensor) -> Result<Work> {
        tensor.ensure_plain()?;
        let (header, working) = (&tensor.header, self.working(tensor.header.dtype));
        let groups = self.groups(header).with_context(|| tensor.label.clone())?;
        if let Origin::Given(given) = &self.origin {
            given.check_shapes(header, self.scheme.grouping, working).with_context(|| tensor.label.clone())?;
        }
        let given = matches!(self.origin, Origin::Given(_));
        let (this, tensor) = (self.clone(), tensor.clone());
        Ok(Work {
            action: format!("quantize to {}", self.scheme),
            header: header.with_dtype(self.scheme.code.storage()),
            codes: Some(Codes { scheme: self.scheme, scale: groups.parameter(header, working), given }),
            run: Box::new(move |engine, sinks| {
                let (codes, params) = (sinks[0], [sinks[1], sinks[2]]);
                with_real!(working == DType::F64, T => this.run::<T>(engine, &tensor, groups, codes, params))
            }),
        })
    }
}

impl Quantizer {
    fn run<T: Working>(
        &self,
        engine: &Engine,
        tensor: &Tensor,
        groups: Groups,
        codes: &Sink,
        params: [&Sink; 2],
    ) -> Result<()> {
        let (header, storage) = (&tensor.header, self.scheme.code.storage());
        let count = groups.parameter(header, storage).count();
        let mut sample = Sample { data: tensor.open(engine)?, spread: Spread::of_groups(header, groups) };
        let table: Table<T> = match &self.origin {
            Origin::Given(given) => {
                let table = given.table_for(engine, tensor, &self.scheme)?;
                write_parameter(engine, &table.factor, 0..count, T::DTYPE, params[0])?;
                write_parameter(engine, &table.zero, 0..count, storage, params[1])?;
                if self.rule.multiply { table.reciprocal() } else { table }
            }
            Origin::Derived(derivation) => {
                let deriver = Deriver::new(self, derivation);
                let whole_groups = header.count() > 0 && sample.spread.unit() <= sample.data.pass(Phase::Compute).chunk;
                if whole_groups && derivation.calibration == Calibration::MinMax {
                    return Coder::new(self, engine, &sample).derive_and_encode(&deriver, codes, params);
                }
                sample.data = sample.data.rewindable(engine)?;
                deriver.table(engine, std::slice::from_ref(&sample), count, params)?
            }
        };
        let (coder, dtype) = (Coder::new(self, engine, &sample), header.dtype);
        let data = if dtype == T::DTYPE { &sample.data.at_any_address() } else { &sample.data };
        map_tiles::<T, 4>(engine, data, (storage, codes), |tile, x, [wide, a, b, c], out| {
            let x = if dtype == T::DTYPE { x } else { cast_slice(kernel::widened(engine.isa, dtype, x, wide)) };
            coder.encode(tile, cast_slice(x), table.rows(), [a, b, c], out)
        })
    }
}

struct Coder<'a> {
    quantizer: &'a Quantizer,
    engine: &'a Engine,
    sample: &'a Sample,
    noise: Noise,
}

impl<'a> Coder<'a> {
    fn new(quantizer: &'a Quantizer, engine: &'a Engine, sample: &'a Sample) -> Self {
        Self { quantizer, engine, sample, noise: Noise::new(quantizer.rule.mode, quantizer.seed, &sample.data.header) }
    }

    /// Writes the codes of `x`, the elements in `tile`.
    fn encode<T: Working>(
        &self,
        tile: &Range<usize>,
        x: &[T::Bytes],
        rows: Rows<T>,
        [a, b, c]: [&mut [T]; 3],
        out: &mut [u8],
    ) -> Result<()> {
        let (isa, rule) = (self.engine.isa, &self.quantizer.rule);
        let (params, noise) =
            (rows.operands(isa, &self.sample.spread, tile, [a, b]), self.noise.of(isa, tile.clone(), c));
        if self.engine.backend.quantize(rule, x, params, noise, out)? {
            return Ok(());
        }
        let x: &[T] = &bytemuck::pod_collect_to_vec(x);
        let refused = |offset: usize| rule.unrounded(x[offset], params[0].at(offset), params[1].at(offset)).1;
        Err(no_code(&self.sample.data, tile.start, x, refused))
    }

    /// Finds each group's parameters and codes while its values are in the cache.
    fn derive_and_encode<T: Working>(&self, deriver: &Deriver<T>, codes: &Sink, params: [&Sink; 2]) -> Result<()> {
        let (engine, isa, Sample { data, spread }) = (self.engine, self.engine.isa, self.sample);
        let (dtype, storage, tile) = (data.header.dtype, self.quantizer.scheme.code.storage(), engine.backend.tile());
        // Short tiles spread the fetching of the next batch over the encoding of this one.
        let (batch_len, tile) = (tile.max(BATCH), tile / 4);
        engine.run_writing(data.pass(Phase::Compute), storage.size(), |chunk| {
            let chunk = spread.cut(chunk.start)..spread.cut(chunk.end);
            if chunk.is_empty() {
                return Ok(());
            }
            let groups = spread.groups_in(&chunk);
            let (mut out, mut lists) = (Buffer::new(chunk.len() * storage.size()), Buffer::of::<T>(3 * groups.len()));
            let (mut wide, mut rooms) = (Buffer::of::<T>(batch_len.max(spread.unit())), Buffer::of::<T>(3 * batch_len));
            let [above, below, scales] = lists.split::<T, 3>();
            let mut all = deriver.peaks(groups.clone(), [above, below]);
            data.visit_elements(engine, chunk.clone(), |mut elements| {
                let stored = elements.stored;
                for batch in spread.batches(chunk.clone(), batch_len) {
                    let x = kernel::widened(isa, dtype, elements.get(&batch), wide.values());
                    let own = spread.groups_in(&batch);
                    let (mut peaks, scales) =
                        (all.part(own.clone()), &mut scales[own.start - groups.start..][..own.len()]);
                    deriver.observe(isa, self.sample, batch.start, x, &mut peaks, rooms.values())?;
                    deriver.settle(isa, &data.label, &mut peaks, scales)?;
                    for (tile, x) in pieces(batch.clone(), tile).zip(x.chunks(tile)) {
                        stored.fetch_ahead(&tile, batch.len());
                        let out = &mut out.bytes()[(tile.start - chunk.start) * storage.size()..]
                            [..tile.len() * storage.size()];
                        self.encode(&tile, cast_slice(x), peaks.rows(&deriver.recipe), rooms.split(), out)?;
                    }
                }
                Ok(())
            })?;
            codes(chunk.start * storage.size(), out.bytes())?;
            deriver.write(engine, &all, scales, params)
        })
    }
}
