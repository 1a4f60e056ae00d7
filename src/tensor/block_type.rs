//! The block types of ggml, the library behind llama.cpp. A block holds a run of values of one row, with their scales.

use super::{DType, Header, Order};
use anyhow::{Result, ensure};
use std::fmt;

/// Named as in ggml, which is what users type and see.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockType {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
}

/// Each type with its name, the values in a block, and the bytes that it takes.
const TYPES: [(BlockType, &str, usize, usize); 13] = [
    (BlockType::Q4_0, "Q4_0", 32, 18),
    (BlockType::Q4_1, "Q4_1", 32, 20),
    (BlockType::Q5_0, "Q5_0", 32, 22),
    (BlockType::Q5_1, "Q5_1", 32, 24),
    (BlockType::Q8_0, "Q8_0", 32, 34),
    (BlockType::Q2_K, "Q2_K", 256, 84),
    (BlockType::Q3_K, "Q3_K", 256, 110),
    (BlockType::Q4_K, "Q4_K", 256, 144),
    (BlockType::Q5_K, "Q5_K", 256, 176),
    (BlockType::Q6_K, "Q6_K", 256, 210),
    (BlockType::IQ4_NL, "IQ4_NL", 32, 18),
    (BlockType::IQ4_XS, "IQ4_XS", 256, 136),
    (BlockType::MXFP4, "MXFP4", 32, 17),
];

impl BlockType {
    pub fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().map(|row| row.0)
    }

    /// The types that can be made, and not just decoded.
    pub fn written() -> impl Iterator<Item = Self> {
        Self::all().filter(|&block| block != Self::MXFP4)
    }

    pub fn name(self) -> &'static str {
        TYPES[self as usize].1
    }

    pub fn values(self) -> usize {
        TYPES[self as usize].2
    }

    pub fn bytes(self) -> usize {
        TYPES[self as usize].3
    }

    /// Whether the rows of a tensor of `shape` hold whole blocks.
    pub fn fits(self, shape: &[usize]) -> bool {
        shape.last().unwrap_or(&1).is_multiple_of(self.values())
    }

    /// The bytes of a tensor of `shape`, row by row.
    pub fn stored(self, shape: &[usize]) -> Result<Header> {
        let (&row, rows) = shape.split_last().unwrap_or((&1, &[]));
        ensure!(self.fits(shape), "{self} needs rows of a multiple of {} values, but these have {row}", self.values());
        Header::new(DType::U8, [rows, &[(row / self.values()).saturating_mul(self.bytes())]].concat(), Order::C)
    }
}

impl fmt::Display for BlockType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
