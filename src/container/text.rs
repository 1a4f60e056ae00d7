//! Decimal text, with one line per row of the last axis.

use super::{Format, Piece, Sequence, Writer};
use crate::kernel::decimal;

pub(super) static FORMAT: Format = Format {
    name: "text",
    extensions: &["txt"],
    keeps_order: false,
    holds_blocks: false,
    takes_small: |_| true,
    reader: None,
    writer: Some(Writer::Sequence(Sequence { spell: Some(spell), size: |_| None, ..Sequence::BARE })),
};

fn spell(Piece { part, first, bytes }: Piece, out: &mut Vec<u8>) {
    let row = part.header.shape().last().copied().unwrap_or(1).max(1);
    let mut left = row - first % row;
    decimal::write_each(part.header.dtype, bytes, out, |out, _| {
        left = if left == 1 { row } else { left - 1 };
        out.push(if left == row { b'\n' } else { b' ' });
    });
}
