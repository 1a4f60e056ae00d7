//! The options for ggml's types and llama.cpp's models.

use crate::engine::Engine;
use crate::input::{Folder, Input};
use crate::model::gguf::{self, Preset, Recipe};
use crate::plan::Pattern;
use crate::quant::ggml::{Importance, Target};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

pub const GGUF_MODELS: &str = "GGUF";

#[derive(clap::Args)]
#[command(next_help_heading = GGUF_MODELS)]
pub struct RecipeOptions {
    /// Weigh errors by the importance of each column: a file of llama-imatrix, or a .npy
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,
    /// Give every matrix the preset's base type, with no mixing
    #[arg(long)]
    pure: bool,
    /// The type of the tensors that match, or `keep`; the first match wins
    #[arg(long, value_name = "GLOB=TYPE")]
    dtype_for: Vec<String>,
    /// Take tensors that are already in blocks, at a loss of quality
    #[arg(long)]
    allow_requantize: bool,
}

fn parse_override(text: &str) -> Result<(Pattern, Target)> {
    let (glob, name) = text.rsplit_once('=').context("expected GLOB=TYPE, such as '*ffn_down*=Q6_K'")?;
    let kept = name.eq_ignore_ascii_case("keep").then_some(Target::Keep("--dtype-for"));
    let target =
        kept.or(Target::parse(name)).context("the type must be a block type such as Q6_K, F16, BF16, F32 or keep")?;
    Ok((Pattern::new(glob)?, target))
}

impl RecipeOptions {
    pub fn is_default(&self) -> bool {
        self.imatrix.is_none() && !self.pure && self.dtype_for.is_empty() && !self.allow_requantize
    }

    /// `picked` is the name that a lone tensor had in its file.
    pub fn recipe(&self, engine: &Engine, preset: Preset, picked: Option<&str>) -> Result<Recipe> {
        let mut importance = self.imatrix.as_deref().map(|path| Importance::read(engine, path)).transpose()?;
        importance.iter_mut().zip(picked).for_each(|(importance, name)| importance.pick(name));
        let parse = |text: &String| parse_override(text).with_context(|| format!("--dtype-for {text}"));
        let overrides = self.dtype_for.iter().map(parse).collect::<Result<_>>()?;
        Ok(Recipe { preset, pure: self.pure, overrides, importance, requantizes: self.allow_requantize })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = GGUF_MODELS)]
pub struct ConversionOptions {
    /// llama.cpp's name for how a model folder's tokenizer splits text [default: recognized, or refused]
    #[arg(long, value_name = "NAME")]
    tokenizer_pre: Option<String>,
}

impl ConversionOptions {
    /// The GGUF that the folder at `path` stands for, if it is `wanted`.
    pub fn convert(&self, engine: &Engine, path: &Path, wanted: bool) -> Result<Option<Input>> {
        ensure!(wanted || self.tokenizer_pre.is_none(), "--tokenizer-pre is for a model folder that becomes a GGUF");
        let convert = || gguf::from_folder(engine, &Folder::open(engine, path)?, self.tokenizer_pre.as_deref());
        wanted.then(convert).transpose()
    }
}
