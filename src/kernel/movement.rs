//! Kernels that move elements without computing on them.

use super::{Isa, isa::vectorized, pieces};
use bytemuck::Pod;

/// Fills `out` with each of `values`, `run` times in a row.
pub fn repeat_each<W: Pod>(isa: Isa, values: &[W], run: usize, out: &mut [W]) {
    /// Stores a whole `N` per value. What spills over is overwritten by the next value.
    #[inline(always)]
    fn overlapping<W: Pod, const N: usize>(values: &[W], run: usize, out: &mut [W]) {
        for (index, &value) in values.iter().enumerate() {
            match out[index * run..].first_chunk_mut::<N>() {
                Some(wide) => *wide = [value; N],
                None => out[index * run..].fill(value),
            }
        }
    }
    vectorized!(isa => match run {
        1 => out.copy_from_slice(values),
        2..=4 => overlapping::<W, 4>(values, run, out),
        5..=16 => overlapping::<W, 16>(values, run, out),
        17..=32 => overlapping::<W, 32>(values, run, out),
        33..=64 => overlapping::<W, 64>(values, run, out),
        _ => out.chunks_mut(run).zip(values).for_each(|(out, &value)| out.fill(value)),
    })
}

/// Fills `out` with copies of its first `len` elements.
pub fn repeat_start<W: Copy>(out: &mut [W], mut len: usize) {
    while len < out.len() {
        let more = len.min(out.len() - len);
        out.copy_within(..more, len);
        len += more;
    }
}

/// One axis of a strided copy.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub from: usize,
    pub to: usize,
}

const SIDE: usize = 16;

/// Interleaves the two halves of a square. Doing so four times transposes it, in a few vector shuffles.
#[inline(always)]
fn riffle<W: Pod>(square: [[W; SIDE]; SIDE]) -> [[W; SIDE]; SIDE] {
    let mut mixed = square;
    let (upper, lower) = square.as_flattened().split_at(SIDE * SIDE / 2);
    for ((pair, &upper), &lower) in mixed.as_flattened_mut().as_chunks_mut().0.iter_mut().zip(upper).zip(lower) {
        *pair = [upper, lower];
    }
    mixed
}

/// Copies a matrix between two layouts. `rows` should be the source's fastest axis, and `columns` the target's.
pub fn copy_strided<W: Pod>(isa: Isa, x: &[W], rows: Axis, columns: Axis, out: &mut [W]) {
    vectorized!(isa => for r in pieces(0..rows.len, if columns.len < SIDE { SIDE * SIDE } else { SIDE }) {
        for c in pieces(0..columns.len, if rows.len < SIDE { SIDE * SIDE } else { SIDE }) {
            let x = &x[r.start * rows.from + c.start * columns.from..];
            let out = &mut out[r.start * rows.to + c.start * columns.to..];
            if (r.len(), c.len(), rows.from, columns.to) == (SIDE, SIDE, 1, 1) {
                // Through a square, so that each cache line is visited once however the strides collide.
                let mut square = [[W::zeroed(); SIDE]; SIDE];
                for (column, line) in square.iter_mut().enumerate() {
                    line.copy_from_slice(&x[column * columns.from..][..SIDE]);
                }
                for (row, line) in riffle(riffle(riffle(riffle(square)))).iter().enumerate() {
                    out[row * rows.to..][..SIDE].copy_from_slice(line);
                }
                continue;
            }
            let (rows, columns) = (Axis { len: r.len(), ..rows }, Axis { len: c.len(), ..columns });
            let (short, long) = if rows.len < columns.len { (rows, columns) } else { (columns, rows) };
            for s in 0..short.len {
                for l in 0..long.len {
                    out[s * short.to + l * long.to] = x[s * short.from + l * long.from];
                }
            }
        }
    })
}

/// Puts the low 2 or 4 `bits` of each code into `out`, first in the low bits. The codes fill whole bytes.
pub fn pack(isa: Isa, codes: &[u8], bits: u32, out: &mut [u8]) {
    assert!(matches!(bits, 2 | 4) && codes.len() * bits as usize == 8 * out.len());
    vectorized!(isa => if bits == 4 {
        for (out, &pair) in out.iter_mut().zip(codes.as_chunks().0) {
            let pair = u16::from_le_bytes(pair) & 0x0f0f;
            *out = (pair | pair >> 4) as u8;
        }
    } else {
        for (out, &four) in out.iter_mut().zip(codes.as_chunks().0) {
            let four = u32::from_le_bytes(four) & 0x0303_0303;
            *out = (four | four >> 6 | four >> 12 | four >> 18) as u8;
        }
    })
}

/// Expands codes of 4 or 8 `bits`, first in the low bits, into bytes, and takes `offset` from each.
pub fn unpack(isa: Isa, packed: &[u8], bits: u32, offset: u8, out: &mut [u8]) {
    assert!(matches!(bits, 4 | 8) && 8 * packed.len() == out.len() * bits as usize);
    vectorized!(isa => if bits == 4 {
        for (out, &byte) in out.as_chunks_mut().0.iter_mut().zip(packed) {
            *out = [(byte & 15).wrapping_sub(offset), (byte >> 4).wrapping_sub(offset)];
        }
    } else {
        out.iter_mut().zip(packed).for_each(|(out, &byte)| *out = byte.wrapping_sub(offset));
    })
}
