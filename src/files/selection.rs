//! Which of a file's tensors a command acts on.

use anyhow::{Context, Result};
use globset::{Glob, GlobSet};

#[derive(Default)]
pub struct Selection {
    include: Patterns,
    exclude: Patterns,
}

/// Building even an empty set of globs costs time at start-up.
#[derive(Default)]
struct Patterns(Option<GlobSet>);

impl Patterns {
    fn new(patterns: &[String]) -> Result<Self> {
        let globs = patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<Vec<Glob>, _>>();
        let globs = globs.context("--include and --exclude take patterns such as '*.weight'")?;
        Ok(Self((!globs.is_empty()).then(|| GlobSet::new(globs)).transpose()?))
    }

    fn matches(&self, name: &str) -> Option<bool> {
        self.0.as_ref().map(|globs| globs.is_match(name))
    }
}

impl Selection {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        Ok(Self { include: Patterns::new(include)?, exclude: Patterns::new(exclude)? })
    }

    pub fn is_default(&self) -> bool {
        self.include.0.is_none() && self.exclude.0.is_none()
    }

    pub fn has_includes(&self) -> bool {
        self.include.0.is_some()
    }

    /// Why `name` is passed over, if it is. `by_default` is why the command itself would pass over it.
    pub fn declines(&self, name: &str, by_default: Option<&'static str>) -> Option<&'static str> {
        let unchosen = self.include.matches(name).map_or(by_default, |matched| (!matched).then_some("not included"));
        unchosen.or((self.exclude.matches(name) == Some(true)).then_some("excluded"))
    }
}
