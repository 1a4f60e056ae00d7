//! Where the bits of a block are, and what they stand for. Writing and reading both go by this one description.
//!
//! A value is `step * level - offset`. Its code gives the level. Its sub-block's step and offset are the block's
//! float16 scale and minimum, each times a small integer factor if the block has several sub-blocks.

use crate::kernel::lanes::{Bytes, LANES, Lanes, collect, each, spread};
use crate::kernel::scalar::{f16_to_f32, f32_to_f16};
use crate::kernel::{Isa, isa::vectorized};
use crate::tensor::BlockType::{self, *};
use std::sync::LazyLock;

/// Where each kind of field starts in [`Fields`]. The factors of the scale come before those of the minimum.
pub const CODES: usize = 0;
pub const FACTORS: usize = 256;
pub const SCALE: usize = FACTORS + 32;
pub const MINIMUM: usize = SCALE + 2;

pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// The values that share a step and an offset.
pub fn sub_block(block: BlockType) -> usize {
    if matches!(block, Q2_K | Q3_K | Q6_K) { 16 } else { 32 }
}

/// Some bits of a field, and their place in the block. Both ends are a byte's index and a bit within that.
#[derive(Clone, Copy)]
struct BitRun {
    field: (usize, u32),
    stored: (usize, u32),
    bits: u32,
}

/// A description that grows from the block's first byte to its last.
#[derive(Default)]
struct Runs {
    runs: Vec<BitRun>,
    bytes: usize,
}

impl Runs {
    /// Bits `shift..shift + bits` of `count` fields. The first `width` fields go to the low bits of as many bytes, the
    /// next ones above them, and so on until those bytes are full.
    fn pack(mut self, first: usize, count: usize, shift: u32, bits: u32, width: usize) -> Self {
        let per_byte = 8 / bits as usize;
        self.runs.extend((0..count).map(|index| {
            let (layer, byte) = (index / width, self.bytes + index % width);
            let stored = (byte + layer / per_byte * width, (layer % per_byte) as u32 * bits);
            BitRun { field: (first + index, shift), stored, bits }
        }));
        Self { bytes: self.bytes + count / per_byte, ..self }
    }

    fn whole(self, first: usize, count: usize) -> Self {
        self.pack(first, count, 0, 8, 1)
    }

    /// Eight factors of the scale and eight of the minimum, of six bits each, in twelve bytes.
    fn six_bit_factors(mut self) -> Self {
        for index in 0..8 {
            let (early, byte) = (FACTORS + index / 4 * 8 + index % 4, self.bytes + index);
            let nibble = (self.bytes + 8 + index % 4, index as u32 / 4 * 4);
            self.runs.extend([
                BitRun { field: (early, 0), stored: (byte, 0), bits: 6 },
                BitRun { field: (early + 4, 4), stored: (byte, 6), bits: 2 },
                BitRun { field: (early + 4, 0), stored: nibble, bits: 4 },
            ]);
        }
        Self { bytes: self.bytes + 12, ..self }
    }

    fn of(block: BlockType) -> Vec<BitRun> {
        let start = Self::default();
        let all = match block {
            Q4_0 | IQ4_NL => start.whole(SCALE, 2).pack(CODES, 32, 0, 4, 16),
            Q4_1 => start.whole(SCALE, 4).pack(CODES, 32, 0, 4, 16),
            Q5_0 => start.whole(SCALE, 2).pack(CODES, 32, 4, 1, 1).pack(CODES, 32, 0, 4, 16),
            Q5_1 => start.whole(SCALE, 4).pack(CODES, 32, 4, 1, 1).pack(CODES, 32, 0, 4, 16),
            Q8_0 => start.whole(SCALE, 2).whole(CODES, 32),
            MXFP4 => start.whole(SCALE, 1).pack(CODES, 32, 0, 4, 16),
            Q2_K => start.pack(FACTORS, 32, 0, 4, 16).pack(CODES, 256, 0, 2, 32).whole(SCALE, 4),
            Q3_K => {
                let codes = start.pack(CODES, 256, 2, 1, 32).pack(CODES, 256, 0, 2, 32);
                codes.pack(FACTORS, 16, 0, 4, 8).pack(FACTORS, 16, 4, 2, 4).whole(SCALE, 2)
            }
            Q4_K => start.whole(SCALE, 4).six_bit_factors().pack(CODES, 256, 0, 4, 32),
            Q5_K => start.whole(SCALE, 4).six_bit_factors().pack(CODES, 256, 4, 1, 32).pack(CODES, 256, 0, 4, 32),
            Q6_K => start.pack(CODES, 256, 0, 4, 64).pack(CODES, 256, 4, 2, 32).whole(FACTORS, 16).whole(SCALE, 2),
            IQ4_XS => {
                let scales = start.whole(SCALE, 2).pack(FACTORS, 8, 4, 2, 1).pack(FACTORS, 8, 0, 4, 1);
                scales.pack(CODES, 256, 0, 4, 16)
            }
        };
        assert_eq!(all.bytes, block.bytes());
        all.runs
    }
}

/// Adds `bits` bits of each byte of `from` to `to`, eight bytes at a time since no vector shifts single ones.
#[inline(always)]
fn move_bits(from: Bytes, from_bit: u32, to: &mut Bytes, to_bit: u32, bits: u32) {
    let mask = u64::from_le_bytes([u8::MAX >> (8 - bits); 8]);
    let (from, mut words): ([u64; LANES / 8], [u64; LANES / 8]) = (bytemuck::cast(from), bytemuck::cast(*to));
    for (word, from) in words.iter_mut().zip(from) {
        *word |= (from >> from_bit & mask) << to_bit;
    }
    *to = bytemuck::cast(words);
}

/// A batch of blocks taken apart: a byte for each code and each factor, and two for the scale and the minimum.
#[repr(C, align(64))]
pub struct Fields {
    pub bytes: [Bytes; MINIMUM + 2],
    stored: [Bytes; 256],
    block: BlockType,
    runs: &'static [BitRun],
}

impl Fields {
    pub fn new(block: BlockType) -> Self {
        static RUNS: LazyLock<Vec<Vec<BitRun>>> = LazyLock::new(|| BlockType::all().map(Runs::of).collect());
        Self { bytes: [[0; LANES]; MINIMUM + 2], stored: [[0; LANES]; 256], block, runs: &RUNS[block as usize] }
    }

    pub fn read(&mut self, isa: Isa, blocks: &[u8]) {
        spread(isa, blocks, self.block.bytes(), &mut self.stored[..self.block.bytes()]);
        self.bytes[CODES..self.block.values()].fill([0; LANES]);
        self.bytes[FACTORS..].fill([0; LANES]);
        let Self { bytes, stored, runs, .. } = self;
        vectorized!(isa => for run in *runs {
            move_bits(stored[run.stored.0], run.stored.1, &mut bytes[run.field.0], run.field.1, run.bits);
        });
    }

    pub fn write(&mut self, isa: Isa, blocks: &mut [u8]) {
        let (bytes, stored, runs) = (&self.bytes, &mut self.stored[..self.block.bytes()], self.runs);
        stored.fill([0; LANES]);
        vectorized!(isa => for run in runs {
            move_bits(bytes[run.field.0], run.field.1, &mut stored[run.stored.0], run.stored.1, run.bits);
        });
        collect(isa, &self.stored[..self.block.bytes()], blocks);
    }

    #[inline(always)]
    pub fn half(&self, field: usize) -> Lanes {
        let (low, high) = (self.bytes[field], self.bytes[field + 1]);
        Lanes(each!(lane => f16_to_f32(u16::from(low[lane]) | u16::from(high[lane]) << 8)))
    }

    #[inline(always)]
    pub fn set_half(&mut self, field: usize, value: Lanes) {
        let halves: [u16; LANES] = each!(lane => f32_to_f16(value.0[lane]));
        self.bytes[field] = each!(lane => halves[lane] as u8);
        self.bytes[field + 1] = each!(lane => (halves[lane] >> 8) as u8);
    }

    /// The step and the offset of the sub-block `index`, from those of the block.
    #[inline(always)]
    pub fn step_and_offset(&self, index: usize, scale: Lanes, minimum: Lanes) -> (Lanes, Lanes) {
        let factor = Lanes::of_signed(self.bytes[FACTORS + index]);
        match self.block {
            Q4_0 | Q5_0 | Q8_0 | IQ4_NL | MXFP4 => (scale, Lanes::ZERO),
            Q4_1 | Q5_1 => (scale, -minimum),
            Q3_K | IQ4_XS => (scale * (factor - 32.0), Lanes::ZERO),
            Q6_K => (scale * factor, Lanes::ZERO),
            Q2_K | Q4_K | Q5_K => {
                let of_minimum = self.bytes[FACTORS + 256 / sub_block(self.block) + index];
                (scale * factor, minimum * Lanes::of_signed(of_minimum))
            }
        }
    }
}

/// The lowest and the highest level of a type whose levels are evenly spaced. The lowest has the code 0, except in
/// Q8_0, whose codes are signed.
pub fn levels(block: BlockType) -> (f32, f32) {
    match block {
        Q2_K => (0.0, 3.0),
        Q3_K => (-4.0, 3.0),
        Q4_0 => (-8.0, 7.0),
        Q5_0 => (-16.0, 15.0),
        Q6_K => (-32.0, 31.0),
        Q5_1 | Q5_K => (0.0, 31.0),
        Q8_0 => (0.0, 127.0),
        Q4_1 | Q4_K | IQ4_NL | IQ4_XS | MXFP4 => (0.0, 15.0),
    }
}
