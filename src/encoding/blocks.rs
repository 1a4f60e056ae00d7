//! The values of a tensor in ggml's blocks.

use super::Tensor;
use crate::engine::{Array, Buffer, Data};
use crate::kernel::ggml;
use crate::tensor::{BlockType, Header};
use bytemuck::cast_slice_mut;

/// The values, of `header`, that `blocks` stand for.
pub(super) fn values(block: BlockType, blocks: &Array, header: &Header) -> Array {
    let header = header.clone();
    blocks.then(header.clone(), move |_, blocks| {
        Ok(Data::computed(header.clone(), &[&blocks.clone()], move |engine, range, out| {
            let (len, out) = (block.values(), cast_slice_mut::<u8, f32>(out));
            // A range may start and end within a block. Those two are decoded apart, and the rest in place.
            let head = range.start.next_multiple_of(len).min(range.end);
            let tail = (range.end / len * len).max(head);
            let origin = range.start / len;
            blocks.visit(engine, origin * block.bytes()..range.end.div_ceil(len) * block.bytes(), |bytes| {
                for part in [range.start..head, head..tail, tail..range.end].into_iter().filter(|it| !it.is_empty()) {
                    let bytes = &bytes[(part.start / len - origin) * block.bytes()..];
                    let out = &mut out[part.start - range.start..part.end - range.start];
                    if part.len() >= len {
                        ggml::decode(engine.isa, block, &bytes[..part.len() / len * block.bytes()], out);
                    } else {
                        let mut whole = Buffer::<f32>::new(len);
                        ggml::decode(engine.isa, block, &bytes[..block.bytes()], &mut whole);
                        out.copy_from_slice(&whole[part.start % len..][..part.len()]);
                    }
                }
                Ok(())
            })
        }))
    })
}

impl Tensor {
    /// A number for each position: the elements, or the values of blocks, whose bytes mean nothing one by one.
    pub fn numbers(&self) -> Array {
        match self.encoding.block() {
            Some(block) => values(block, self.elements(), &self.header),
            None => self.elements().clone(),
        }
    }
}
