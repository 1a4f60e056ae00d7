//! The numbers that GGUF has for the types of tensors.

use crate::tensor::{BlockType, DType};

#[derive(Clone, Copy, PartialEq)]
pub enum TensorType {
    Plain(DType),
    Blocks(BlockType),
    /// One that is only copied: its name, the values in a block, and the bytes that those take.
    Other(&'static str, usize, usize),
}
use TensorType::{Blocks, Other, Plain};

const TYPES: [(u32, TensorType); 34] = [
    (0, Plain(DType::F32)),
    (1, Plain(DType::F16)),
    (2, Blocks(BlockType::Q4_0)),
    (3, Blocks(BlockType::Q4_1)),
    (6, Blocks(BlockType::Q5_0)),
    (7, Blocks(BlockType::Q5_1)),
    (8, Blocks(BlockType::Q8_0)),
    (9, Other("Q8_1", 32, 36)),
    (10, Blocks(BlockType::Q2_K)),
    (11, Blocks(BlockType::Q3_K)),
    (12, Blocks(BlockType::Q4_K)),
    (13, Blocks(BlockType::Q5_K)),
    (14, Blocks(BlockType::Q6_K)),
    (15, Other("Q8_K", 256, 292)),
    (16, Other("IQ2_XXS", 256, 66)),
    (17, Other("IQ2_XS", 256, 74)),
    (18, Other("IQ3_XXS", 256, 98)),
    (19, Other("IQ1_S", 256, 50)),
    (20, Blocks(BlockType::IQ4_NL)),
    (21, Other("IQ3_S", 256, 110)),
    (22, Other("IQ2_S", 256, 82)),
    (23, Blocks(BlockType::IQ4_XS)),
    (24, Plain(DType::I8)),
    (25, Plain(DType::I16)),
    (26, Plain(DType::I32)),
    (27, Plain(DType::I64)),
    (28, Plain(DType::F64)),
    (29, Other("IQ1_M", 256, 56)),
    (30, Plain(DType::BF16)),
    (34, Other("TQ1_0", 256, 54)),
    (35, Other("TQ2_0", 256, 66)),
    (39, Blocks(BlockType::MXFP4)),
    (40, Other("NVFP4", 64, 36)),
    (41, Other("Q1_0", 128, 18)),
];

/// Starts the name of a type that is newer than the table.
const UNKNOWN: &str = "ggml type ";

impl TensorType {
    pub fn of_id(id: u32) -> Option<Self> {
        TYPES.iter().find_map(|&(own, known)| (own == id).then_some(known))
    }

    pub fn id(self) -> Option<u32> {
        TYPES.iter().find_map(|&(id, known)| (known == self).then_some(id))
    }

    /// The values in a block, and the bytes that they take.
    pub fn block(self) -> (usize, usize) {
        match self {
            Plain(dtype) => (1, dtype.size()),
            Blocks(block) => (block.values(), block.bytes()),
            Other(_, values, bytes) => (values, bytes),
        }
    }
}

/// The name of a type that is only copied.
pub fn other_name(id: u32) -> String {
    if let Some(Other(name, ..)) = TensorType::of_id(id) { name.into() } else { format!("{UNKNOWN}{id}") }
}

pub fn other_id(name: &str) -> Option<u32> {
    let known = TYPES.iter().find_map(|&(id, known)| matches!(known, Other(own, ..) if own == name).then_some(id));
    known.or_else(|| name.strip_prefix(UNKNOWN)?.parse().ok())
}
