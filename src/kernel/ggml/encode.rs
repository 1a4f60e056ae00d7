//! From values to blocks: which weights and which search each type has, and how its steps become a scale and factors.

use super::layout::{CODES, FACTORS, Fields, MINIMUM, SCALE, levels, sub_block};
use super::search::{self, NEGLIGIBLE, Trials, nearest_iq4};
use crate::kernel::lanes::{LANES, Lanes, each, put, spread};
use crate::kernel::least_squares::{bounds, peak};
use crate::kernel::{Isa, isa::vectorized, pieces};
use crate::tensor::BlockType::{self, *};

/// How much the errors of a batch matter.
#[derive(Clone, Copy)]
pub struct Weighting<'a> {
    /// That of each value's column.
    pub importance: &'a [f32],
    /// The mean square of each block's row, if the type [`BlockEncoder::needs_rows`].
    pub of_rows: [f32; LANES],
}

/// The mean square of each of `rows`, summed in order.
pub fn mean_squares(isa: Isa, rows: &[f32], len: usize) -> Vec<f32> {
    let (mut found, mut columns) = (Vec::new(), [Lanes::ZERO; 64]);
    for rows in rows.chunks(LANES * len) {
        let mut sums = Lanes::ZERO;
        for piece in pieces(0..len, columns.len()) {
            let columns = &mut columns[..piece.len()];
            spread(isa, &rows[piece.start..], len, columns);
            sums = vectorized!(isa => add_squares(sums, columns));
        }
        found.extend(sums.0[..rows.len() / len].iter().map(|sum| sum / len as f32));
    }
    found
}

#[inline(always)]
fn add_squares(mut sums: Lanes, x: &[Lanes]) -> Lanes {
    for &x in x {
        sums = sums + x * x;
    }
    sums
}

/// Encodes one batch after another.
pub struct BlockEncoder {
    isa: Isa,
    block: BlockType,
    x: Vec<Lanes>,
    /// First the importance of each value, and then its weight in the search.
    weights: Vec<Lanes>,
    codes: Vec<Lanes>,
    /// For each sub-block: the step and the offset that fit it best, and the sum of its weights.
    steps: Vec<Lanes>,
    offsets: Vec<Lanes>,
    totals: Vec<Lanes>,
    fields: Box<Fields>,
}

impl BlockEncoder {
    pub fn new(isa: Isa, block: BlockType) -> Self {
        assert!(BlockType::written().any(|written| written == block));
        let [x, weights, codes] = [(); 3].map(|()| vec![Lanes::ZERO; block.values()]);
        let [steps, offsets, totals] = [(); 3].map(|()| vec![Lanes::ZERO; block.values() / sub_block(block)]);
        Self { isa, block, x, weights, codes, steps, offsets, totals, fields: Box::new(Fields::new(block)) }
    }

    /// Whether importance changes the blocks of this type.
    pub fn is_weighted(block: BlockType) -> bool {
        block != Q8_0
    }

    /// Whether the weights of a block depend on its whole row.
    pub fn needs_rows(block: BlockType) -> bool {
        matches!(block, Q4_0 | Q4_1 | Q5_0 | Q5_1)
    }

    pub fn searches(block: BlockType, weighted: bool) -> bool {
        block != Q8_0 && (weighted || !Self::needs_rows(block))
    }

    /// Encodes up to [`LANES`] blocks of finite values. Returns the first whose scale float16 cannot hold, if any.
    pub fn encode(&mut self, x: &[f32], weighting: Option<Weighting>, out: &mut [u8]) -> Option<usize> {
        let (isa, block, count) = (self.isa, self.block, x.len() / self.block.values());
        assert!(count <= LANES && x.len() == count * block.values() && out.len() == count * block.bytes());
        spread(isa, x, block.values(), &mut self.x);
        if !Self::searches(block, weighting.is_some()) {
            self.round_directly();
        } else {
            match weighting {
                Some(weighting) => self.weigh_by_importance(weighting),
                None => self.weigh_by_size(),
            }
            self.search(weighting.is_some());
            match block {
                IQ4_NL | IQ4_XS => self.store_uneven(),
                Q2_K | Q4_K | Q5_K => self.store_affine(weighting.is_some()),
                Q3_K | Q6_K => self.store_signed(weighting.is_some()),
                _ => self.store_single(),
            }
        }
        self.fields.write(isa, out);
        // A float16 is not finite if its exponent is all ones.
        let unfit = |field: usize| each!(lane => self.fields.bytes[field + 1][lane] & 0x7c == 0x7c);
        let (scale, minimum): ([bool; LANES], [bool; LANES]) = (unfit(SCALE), unfit(MINIMUM));
        (scale != [false; LANES] || minimum != [false; LANES])
            .then(|| (0..count).find(|&lane| scale[lane] || minimum[lane]))?
    }

    /// The types whose step follows from their extremes.
    fn round_directly(&mut self) {
        let Self { isa, block, ref x, ref mut fields, .. } = *self;
        let (low, high) = levels(block);
        vectorized!(isa => {
            let (step, start) = match block {
                Q8_0 => (peak(x).abs() / high, Lanes::ZERO),
                Q4_0 | Q5_0 => (peak(x) / low, Lanes::ZERO),
                _ => {
                    let (least, most) = bounds(x);
                    fields.set_half(MINIMUM, least);
                    ((most - least) / high, least)
                }
            };
            fields.set_half(SCALE, step);
            let (inverse, codes) = (step.dividing(1.0), x.iter().zip(&mut fields.bytes[CODES..]));
            if block == Q8_0 {
                for (&x, code) in codes {
                    // Ties go away from zero. The float below a half keeps the sum from rounding up too early.
                    let size = ((x * inverse).abs() + 0.5_f32.next_down()).floor();
                    put(code, x.below(0.0).pick(-size, size).to_bytes());
                }
            } else {
                for (&x, code) in codes {
                    put(code, ((x - start) * inverse + (0.5 - low)).floor().wrapped().min(high - low).to_bytes());
                }
            }
        })
    }

    fn weigh_by_size(&mut self) {
        let Self { isa, block, ref x, ref mut weights, .. } = *self;
        vectorized!(isa => for (x, weights) in x.chunks(32).zip(weights.chunks_mut(32)) {
            let both = x.iter().zip(weights);
            if matches!(block, Q2_K | Q4_K | Q5_K) {
                let floor = if block == Q2_K { Lanes::ZERO } else { (add_squares(Lanes::ZERO, x) / 32.0).sqrt() };
                for (&x, weight) in both {
                    put(weight, floor + x.abs());
                }
            } else {
                for (&x, weight) in both {
                    put(weight, x * x);
                }
            }
        })
    }

    fn weigh_by_importance(&mut self, weighting: Weighting) {
        let Self { isa, block, ref x, ref mut weights, ref mut totals, .. } = *self;
        spread(isa, weighting.importance, block.values(), weights);
        if block == Q6_K {
            return;
        }
        vectorized!(isa => {
            let share = if block == Q2_K { 1.0 } else { 2.0 } / x.len() as f32;
            let floor = if Self::needs_rows(block) { Lanes(weighting.of_rows) } else { add_squares(Lanes::ZERO, x) * share };
            let len = sub_block(block);
            for ((x, weights), total) in x.chunks(len).zip(weights.chunks_mut(len)).zip(totals) {
                let mut sum = Lanes::ZERO;
                for (&x, weight) in x.iter().zip(weights) {
                    put(weight, *weight * (floor + x * x).sqrt());
                    sum = sum + *weight;
                }
                *total = sum;
            }
        })
    }

    /// Finds the step, the offset and provisional codes of each sub-block.
    fn search(&mut self, weighted: bool) {
        let (isa, block, len, (low, high)) = (self.isa, self.block, sub_block(self.block), levels(self.block));
        let (first, stride, count) = match block {
            _ if weighted => (-0.9, 0.05, 37),
            Q4_K => (-1.0, 0.1, 21),
            _ => (-0.5, 0.1, 16),
        };
        let trials = Trials { first, stride, count, absolute: block == Q2_K && !weighted };
        let sub_blocks = self.x.chunks(len).zip(self.weights.chunks(len)).zip(self.codes.chunks_mut(len));
        for (index, ((x, w), codes)) in sub_blocks.enumerate() {
            (self.steps[index], self.offsets[index]) = match block {
                IQ4_NL | IQ4_XS => (search::uneven(isa, x, w), Lanes::ZERO),
                Q3_K if !weighted => (search::signed_greedily(isa, x, w, -low, codes), Lanes::ZERO),
                Q3_K | Q4_0 | Q5_0 | Q6_K => (search::signed(isa, x, w, -low, codes), Lanes::ZERO),
                _ => search::affine(isa, x, w, high, trials, codes),
            };
        }
    }

    /// A block of one sub-block keeps what the search found.
    fn store_single(&mut self) {
        let Self { isa, ref steps, ref offsets, ref codes, ref mut fields, .. } = *self;
        vectorized!(isa => {
            fields.set_half(SCALE, steps[0]);
            fields.set_half(MINIMUM, -offsets[0]);
            for (stored, code) in fields.bytes[CODES..].iter_mut().zip(codes) {
                put(stored, code.to_bytes());
            }
        })
    }

    fn store_affine(&mut self, weighted: bool) {
        let Self { isa, block, ref steps, ref offsets, ref totals, ref mut fields, .. } = *self;
        let (count, top, mut factors) = (steps.len(), if block == Q2_K { 15.0 } else { 63.0 }, [Lanes::ZERO; 16]);
        let clamps = block == Q5_K || (block == Q4_K && !weighted);
        vectorized!(isa => {
            for (found, field, first) in [(steps, SCALE, FACTORS), (offsets, MINIMUM, FACTORS + count)] {
                let scale = if weighted {
                    search::unsigned(isa, found, totals, top, &mut factors[..count])
                } else {
                    let mut most = Lanes::ZERO;
                    for &found in found {
                        most = most.max(found);
                    }
                    for (factor, &found) in factors.iter_mut().zip(found) {
                        put(factor, (most.dividing(top) * found).wrapped());
                    }
                    most / top
                };
                fields.set_half(field, scale);
                for (stored, factor) in fields.bytes[first..][..count].iter_mut().zip(&factors) {
                    put(stored, factor.min(if clamps { top } else { 255.0 }).to_bytes());
                }
            }
            // A negative step wraps to a large factor. ggml lets its high bits spill into those that share its byte.
            let (bits, distance) = if block == Q2_K { (4, 16) } else { (6, 4) };
            for group in fields.bytes[FACTORS..][..2 * count].chunks_mut(2 * distance) {
                let (own, neighbours) = group.split_at_mut(distance);
                for (own, neighbour) in own.iter_mut().zip(neighbours) {
                    put(neighbour, each!(lane => (neighbour[lane] | own[lane] >> bits << (2 * bits - 8)) & top as u8));
                    put(own, each!(lane => own[lane] & top as u8));
                }
            }
        });
        self.round_again();
    }

    fn store_signed(&mut self, weighted: bool) {
        let Self { isa, block, ref steps, ref totals, ref mut codes, ref mut fields, .. } = *self;
        let (half, zero, least) =
            if block == Q3_K { (32.0, 32.0, f32::from_bits(1)) } else { (128.0, 0.0, NEGLIGIBLE) };
        vectorized!(isa => {
            let mut factors = [Lanes::ZERO; 16];
            let scale = if block == Q3_K && weighted {
                search::signed(isa, steps, totals, half, &mut factors)
            } else {
                let peak = peak(steps);
                let (inverse, empty) = (Lanes::from(-half) / peak, peak.abs().below(least));
                for (factor, &step) in factors.iter_mut().zip(steps) {
                    put(factor, empty.pick(0.0, (inverse * step).nearest(-half, half - 1.0) + zero));
                }
                for code in codes.iter_mut().take_while(|_| block == Q6_K) {
                    put(code, empty.pick(0.0, *code));
                }
                empty.pick(0.0, Lanes::from(1.0) / inverse)
            };
            fields.set_half(SCALE, scale);
            for (stored, factor) in fields.bytes[FACTORS..].iter_mut().zip(&factors) {
                put(stored, factor.to_bytes());
            }
        });
        self.round_again();
    }

    /// Makes the codes anew for the steps as they are stored. Where a step has become 0, those of the search stay.
    fn round_again(&mut self) {
        let Self { isa, block, ref x, ref codes, ref mut fields, .. } = *self;
        let (len, (low, high)) = (sub_block(block), levels(block));
        vectorized!(isa => {
            let (scale, minimum) = (fields.half(SCALE), fields.half(MINIMUM));
            for (index, (x, codes)) in x.chunks(len).zip(codes.chunks(len)).enumerate() {
                let (step, offset) = fields.step_and_offset(index, scale, minimum);
                for ((&x, &code), stored) in x.iter().zip(codes).zip(&mut fields.bytes[CODES + index * len..]) {
                    put(stored, step.differs(0.0).pick(((x + offset) / step).nearest(low, high) - low, code).to_bytes());
                }
            }
        })
    }

    /// These codes are made for the scale before it is rounded to float16.
    fn store_uneven(&mut self) {
        const INDICES: [i8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let Self { isa, block, ref x, ref steps, ref mut fields, .. } = *self;
        vectorized!(isa => {
            let scale = if block == IQ4_NL { steps[0] } else { -peak(steps) / 32.0 };
            fields.set_half(SCALE, scale);
            for (index, (x, &found)) in x.chunks(32).zip(steps).enumerate() {
                let factor = (scale.dividing(1.0) * found).nearest(-32.0, 31.0);
                fields.bytes[FACTORS + index] = (factor + 32.0).to_bytes();
                let inverse = if block == IQ4_NL { scale } else { scale * factor }.dividing(1.0);
                for (&x, stored) in x.iter().zip(&mut fields.bytes[CODES + index * 32..]) {
                    put(stored, nearest_iq4(inverse * x, &INDICES).to_bytes());
                }
            }
        })
    }
}
