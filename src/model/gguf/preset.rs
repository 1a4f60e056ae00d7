//! The names that stand for a whole model's types.

use crate::container::Metadata;
use crate::quant::ggml::Target::{self, Blocks, Float};
use crate::tensor::{BlockType::*, DType};

pub const ARCHITECTURE: &str = "general.architecture";
pub const FILE_TYPE: &str = "general.file_type";

#[derive(Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub file_type: u32,
    /// The type of the tensors that no rule gives another.
    pub base: Target,
}

const PRESETS: [(&str, u32, Target); 22] = [
    ("Q2_K", 10, Blocks(Q2_K)),
    ("Q3_K_S", 11, Blocks(Q3_K)),
    ("Q3_K_M", 12, Blocks(Q3_K)),
    ("Q3_K_L", 13, Blocks(Q3_K)),
    ("IQ4_XS", 30, Blocks(IQ4_XS)),
    ("IQ4_NL", 25, Blocks(IQ4_NL)),
    ("Q4_0", 2, Blocks(Q4_0)),
    ("Q4_1", 3, Blocks(Q4_1)),
    ("Q4_K_S", 14, Blocks(Q4_K)),
    ("Q4_K_M", 15, Blocks(Q4_K)),
    ("Q5_0", 8, Blocks(Q5_0)),
    ("Q5_1", 9, Blocks(Q5_1)),
    ("Q5_K_S", 16, Blocks(Q5_K)),
    ("Q5_K_M", 17, Blocks(Q5_K)),
    ("Q6_K", 18, Blocks(Q6_K)),
    ("Q8_0", 7, Blocks(Q8_0)),
    ("F16", 1, Float(DType::F16)),
    ("BF16", 32, Float(DType::BF16)),
    ("F32", 0, Float(DType::F32)),
    // A block type's own name stands for its medium mixture.
    ("Q3_K", 12, Blocks(Q3_K)),
    ("Q4_K", 15, Blocks(Q4_K)),
    ("Q5_K", 17, Blocks(Q5_K)),
];

impl Preset {
    pub fn all() -> impl Iterator<Item = Self> {
        PRESETS.into_iter().map(|(name, file_type, base)| Self { name, file_type, base })
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::all().find(|preset| preset.name.eq_ignore_ascii_case(text)).or_else(|| Self::of_float(text.parse().ok()?))
    }

    pub fn of_float(dtype: DType) -> Option<Self> {
        Self::all().find(|preset| preset.base == Float(dtype))
    }

    /// Its full name, whichever it was asked for by.
    pub fn mixture(self) -> &'static str {
        Self::all().find(|preset| preset.file_type == self.file_type).map_or(self.name, |preset| preset.name)
    }

    /// Has a model say that it is of this preset.
    pub fn add_to(self, metadata: &mut Metadata) {
        metadata.set(FILE_TYPE, self.file_type);
    }
}

/// Whether a file with this metadata is a network with layers, and not just a list of tensors.
pub fn is_model(metadata: &Metadata) -> bool {
    metadata.framing.is_some() && metadata.iter().any(|(key, _)| key.ends_with(".block_count"))
}
