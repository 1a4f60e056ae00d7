//! From blocks to values.

use super::layout::{CODES, Fields, IQ4_LEVELS, MINIMUM, SCALE, levels, sub_block};
use crate::kernel::lanes::{Bytes, LANES, Lanes, collect, each, put};
use crate::kernel::{Isa, isa::vectorized};
use crate::tensor::BlockType;

/// Twice the values of E2M1, under a scale that is halved to match.
const MXFP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Half the power of two that each byte stands for. The two lowest are subnormal.
#[inline(always)]
fn halved_powers(exponents: Bytes) -> Lanes {
    Lanes(each!(lane => f32::from_bits(match u32::from(exponents[lane]) {
        exponent @ 0..2 => 1 << (21 + exponent),
        exponent => (exponent - 1) << 23,
    })))
}

/// By comparing, since no compiler turns an index into a shuffle.
#[inline(always)]
fn look_up(table: &[i8; 16], codes: Bytes) -> Bytes {
    let mut found: Bytes = [0; LANES];
    for (code, &level) in (0..).zip(table) {
        found = each!(lane => found[lane] | (level as u8 & u8::from(codes[lane] == code).wrapping_neg()));
    }
    found
}

pub fn decode(isa: Isa, block: BlockType, blocks: &[u8], out: &mut [f32]) {
    assert!(blocks.len() * block.values() == out.len() * block.bytes() && blocks.len().is_multiple_of(block.bytes()));
    let (mut fields, mut values) = (Fields::new(block), vec![Lanes::ZERO; block.values()]);
    for (blocks, out) in blocks.chunks(LANES * block.bytes()).zip(out.chunks_mut(LANES * block.values())) {
        fields.read(isa, blocks);
        evaluate(isa, block, &mut fields, &mut values);
        collect(isa, &values, out);
    }
}

fn evaluate(isa: Isa, block: BlockType, fields: &mut Fields, values: &mut [Lanes]) {
    let (table, lowest) = match block {
        BlockType::IQ4_NL | BlockType::IQ4_XS => (Some(&IQ4_LEVELS), 0.0),
        BlockType::MXFP4 => (Some(&MXFP4_LEVELS), 0.0),
        _ => (None, levels(block).0),
    };
    vectorized!(isa => {
        if let Some(table) = table {
            for codes in &mut fields.bytes[CODES..values.len()] {
                put(codes, look_up(table, *codes));
            }
        }
        let scale = if block == BlockType::MXFP4 { halved_powers(fields.bytes[SCALE]) } else { fields.half(SCALE) };
        let (minimum, len) = (fields.half(MINIMUM), sub_block(block));
        for (index, (values, codes)) in values.chunks_mut(len).zip(fields.bytes[CODES..].chunks(len)).enumerate() {
            let (step, offset) = fields.step_and_offset(index, scale, minimum);
            for (value, &code) in values.iter_mut().zip(codes) {
                put(value, step * (Lanes::of_signed(code) + lowest) - offset);
            }
        }
    })
}
