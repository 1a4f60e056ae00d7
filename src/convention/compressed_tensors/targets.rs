//! Which layers the `targets` and `ignore` of a compressed-tensors config mean, by the rules of its loader.
//!
//! A target is a module's exact name, `re:` and a Python regular expression for its start, or the name of a class.
//! They count in that order, and in alphabetical order within a kind.

use anyhow::{Context, Result};
use fancy_regex::Regex;
use std::collections::{BTreeMap, HashMap};

/// Gives each target a value, such as its scheme.
pub struct Targets<T> {
    names: HashMap<String, T>,
    patterns: Vec<(Regex, T)>,
}

impl<T: Copy> Targets<T> {
    /// Of a target that is repeated, the last counts.
    pub fn new<'a>(targets: impl IntoIterator<Item = (&'a String, T)>) -> Result<Self> {
        let mut this = Self { names: HashMap::new(), patterns: Vec::new() };
        for (target, value) in BTreeMap::from_iter(targets) {
            match target.strip_prefix("re:") {
                Some(pattern) => {
                    let regex = Regex::new(&format!("^(?:{pattern})")).ok();
                    this.patterns
                        .push((regex.with_context(|| format!("the target {target} is not understood"))?, value));
                }
                None => drop(this.names.insert(target.clone(), value)),
            }
        }
        Ok(this)
    }

    /// The value of the target that counts for the layer that is stored as `module`.
    pub fn find(&self, module: &str) -> Option<T> {
        let by_name = |name: String| {
            let matching = || self.patterns.iter().find(|(regex, _)| regex.is_match(&name).unwrap_or(false));
            self.names.get(&name).or_else(|| matching().map(|(_, value)| value)).copied()
        };
        let is_embedding = module.rsplit('.').next().is_some_and(|last| last.contains("embed"));
        let class = if is_embedding { "Embedding" } else { "Linear" };
        loaded_names(module).find_map(by_name).or_else(|| self.names.get(class).copied())
    }
}

/// The stored name, and what transformers may call the module once a vision model or a task head is loaded.
fn loaded_names(module: &str) -> impl Iterator<Item = String> {
    let moved = module.strip_prefix("language_model.model.").or(module.strip_prefix("model."));
    let others = [moved.map(|rest| format!("model.language_model.{rest}")), Some(format!("model.{module}"))];
    [module.to_owned()].into_iter().chain(others.into_iter().flatten())
}
