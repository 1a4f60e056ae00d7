//! What the user asked of ggml's types, applied to a model or to bare tensors.

use super::mixture::{self, Mixture};
use super::preset::{Preset, is_model};
use crate::container::{Entry, Framing};
use crate::convention::Split;
use crate::encoding::Tensor;
use crate::engine::Engine;
use crate::input::Input;
use crate::plan::Selection;
use crate::quant::ggml::{GgmlQuantizer, Target};
use crate::quant::{Importance, Override};
use crate::tensor::DType;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;

pub struct GgufRecipe {
    pub preset: Preset,
    pub pure: bool,
    /// The first that matches counts.
    pub overrides: Vec<Override<Target>>,
    pub importance: Option<Importance>,
    pub requantizes: bool,
}

/// ggml has no leading dimensions of 1.
fn squeeze(entry: &mut Entry) -> Result<()> {
    let Ok(tensor) = &mut entry.tensor else { return Ok(()) };
    let shape = tensor.header.shape();
    let mut short = Vec::from_iter(shape.iter().copied().skip_while(|&len| len == 1));
    short.resize(short.len().max(1), 1);
    match tensor.encoding.block() {
        _ if short == shape => {}
        Some(block) => *tensor = Tensor::of_blocks(block, &short, tensor.elements().clone())?,
        None => *tensor = tensor.plain()?.reshaped(&short)?.into(),
    }
    Ok(())
}

impl GgufRecipe {
    pub fn new(preset: Preset) -> Self {
        Self { preset, pure: false, overrides: Vec::new(), importance: None, requantizes: false }
    }

    fn overriding(&self, name: &str) -> Option<Target> {
        self.overrides
            .iter()
            .find(|(pattern, _)| pattern.matches(name))
            .map(|(_, target)| target.unwrap_or(Target::Keep("--dtype-for")))
    }

    /// The transform for `input`. A model is also given the order and the keys that it is written with.
    pub fn apply(self, engine: &Engine, input: &mut Input, selection: &Selection) -> Result<GgmlQuantizer> {
        let names = Vec::from_iter(input.entries.iter().map(|entry| &*entry.name));
        let (is_model, name) = (is_model(&input.metadata), self.preset.name);
        let targets = if is_model {
            self.arrange(input)?;
            self.choose(engine, input, selection).with_context(|| input.label.clone())?
        } else {
            let Target::Blocks(block) = self.preset.base else {
                bail!("`quantool cast --dtype {name}` converts floats")
            };
            ensure!(
                block.name() == name,
                "{name} is a mixture of types for a model; bare tensors take one, such as {block}"
            );
            names.iter().filter_map(|&name| Some((name.into(), self.overriding(name)?))).collect()
        };
        let Self { preset, importance, requantizes, .. } = self;
        Ok(GgmlQuantizer { targets, default: preset.base, is_model, importance, requantizes })
    }

    fn arrange(&self, input: &mut Input) -> Result<()> {
        input.entries.sort_by_cached_key(|entry| (mixture::layer(&entry.name), entry.name.clone()));
        input.entries.iter_mut().try_for_each(squeeze)?;
        let metadata = &mut input.metadata;
        metadata.framing = Some(Framing::USUAL);
        metadata.set("general.quantization_version", 2_u32);
        self.preset.add_to(metadata);
        Split::remove_from(metadata);
        self.importance.iter().for_each(|importance| importance.add_to(metadata));
        Ok(())
    }

    fn choose(&self, engine: &Engine, input: &Input, selection: &Selection) -> Result<HashMap<String, Target>> {
        let mut mixture = match self.preset.base {
            Target::Blocks(base) if !self.pure => {
                Some(Mixture::new(self.preset, base, &input.metadata, &input.entries, self.importance.is_some())?)
            }
            _ => None,
        };
        let (mut targets, mut fallbacks) = (HashMap::new(), 0);
        for entry in &input.entries {
            let (name, shape) = (&*entry.name, entry.kind().map_or(&[][..], |(_, shape)| shape));
            let not_float = entry.is(|tensor| !tensor.header.dtype.is_float()).then_some("not floating");
            let mut target = match (mixture::why_kept(name, shape).or(not_float), self.overriding(name), &mut mixture) {
                (Some(reason), ..) => Target::Keep(reason),
                // As in llama-quantize, a tensor that the user gives a type is not counted.
                (_, Some(asked @ (Target::Blocks(_) | Target::Float(_))), _) => asked,
                (_, kept, Some(mixture)) => kept.unwrap_or(Target::Blocks(mixture.choose(name, shape)?)),
                (_, kept, None) => kept.unwrap_or(self.preset.base),
            };
            let chosen = selection.chooses(name, true);
            if let Target::Blocks(block) = target
                && !block.fits(shape)
                && !self.pure
                && chosen
            {
                let small = mixture::with_small_blocks(block);
                target = if small.fits(shape) { Target::Blocks(small) } else { Target::Float(DType::F16) };
                fallbacks += 1;
            }
            if chosen && !matches!(target, Target::Keep(_)) {
                entry.supported()?;
            }
            targets.insert(entry.name.clone(), target);
        }
        if fallbacks > 0 {
            let fate = "hold no whole blocks of their type, so they get a larger one; --dry-run lists all types";
            engine.monitor.warn(format!("the rows of {fallbacks} of the tensors {fate}"));
        }
        Ok(targets)
    }
}
