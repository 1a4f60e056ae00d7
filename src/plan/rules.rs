//! What becomes of each tensor: a list of rules, each a pattern and an action, of which the first that matches counts.

use super::Selection;
use crate::container::{Entry, Format};
use crate::convention::Step;
use crate::encoding::{Planned, Tensor};
use crate::engine::Engine;
use crate::tensor::Order;
use anyhow::{Context, Result};
use std::borrow::Cow;

/// Why a command leaves some tensors alone unless the user includes them, and the test for those.
pub type Exception = (&'static str, fn(&Tensor) -> bool);

/// A command that turns each tensor into another.
pub trait Transform: Sync {
    fn exceptions(&self) -> &[Exception];
    fn plan(&self, name: &str, tensor: &Tensor) -> Result<Planned>;

    /// Whether a tensor among several means nothing once the others are transformed.
    fn drops(&self, _tensor: &Tensor) -> bool {
        false
    }

    /// Whether it has done its job even where it chooses no tensor.
    fn only_copies(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Apply(&'a dyn Transform),
    /// With the reason, for `--dry-run`.
    Copy(&'static str),
    Drop,
}

struct Rule<'a> {
    matches: Box<dyn Fn(&Entry) -> bool + Sync + 'a>,
    action: Action<'a>,
}

#[derive(Default)]
pub struct Rules<'a>(Vec<Rule<'a>>);

impl<'a> Rules<'a> {
    pub fn add(&mut self, action: Action<'a>, matches: impl Fn(&Entry) -> bool + Sync + 'a) {
        self.0.push(Rule { matches: Box::new(matches), action });
    }

    /// Adds the rules of `--include` and `--exclude`. `defaults` adds those that `--include` replaces.
    pub fn add_selection(&mut self, selection: &'a Selection, defaults: impl FnOnce(&mut Self)) {
        match selection.has_includes() {
            true => self.add(Action::Copy("not included"), |entry| !selection.includes(&entry.name)),
            false => defaults(self),
        }
        self.add(Action::Copy("excluded"), |entry| selection.excludes(&entry.name));
    }

    /// The usual rules, which apply one transform. A `lone` tensor is taken whatever it is.
    pub fn applying(transform: &'a dyn Transform, selection: &'a Selection, lone: bool) -> Self {
        let mut rules = Self::default();
        rules.add(Action::Drop, move |entry| !lone && entry.is(|tensor| transform.drops(tensor)));
        rules.add_selection(selection, |rules| {
            rules.add(Action::Copy("unsupported type"), move |entry| !lone && entry.tensor.is_err());
            for &(reason, test) in transform.exceptions().iter().filter(|_| !lone) {
                rules.add(Action::Copy(reason), move |entry| entry.is(test));
            }
        });
        rules.add(Action::Apply(transform), |_| true);
        rules
    }

    pub fn action(&self, entry: &Entry) -> Action<'a> {
        self.0.iter().find(|rule| (rule.matches)(entry)).map_or(Action::Copy("no rule"), |rule| rule.action)
    }

    pub fn transforms(&self, entry: &Entry) -> bool {
        matches!(self.action(entry), Action::Apply(_))
    }

    /// The steps for `entries`, which come from `input` and go to files of `format`. `store` is the convention.
    pub fn steps(
        &self,
        engine: &Engine,
        input: &str,
        entries: &[Entry],
        format: &Format,
        store: impl Fn(&Entry, Planned) -> Result<Step> + Sync,
    ) -> Result<Vec<Step>> {
        let copy = |entry: &Entry, reason: &str| {
            let action = ["copy (", reason, ")"].concat();
            if let Some(original) = entry.original.as_ref().filter(|original| original.format == format.name) {
                return Step::verbatim(entry, original, action);
            }
            let advice = || format!("{input}: cannot write {} as {format}; keep the input's format", entry.name);
            store(entry, Planned::copy(action, &in_order_of(format, entry.supported().with_context(advice)?))?)
        };
        let apply = |entry: &Entry, transform: &dyn Transform| {
            let tensor = in_order_of(format, entry.supported().with_context(|| input.to_owned())?);
            store(entry, transform.plan(&entry.name, &tensor)?)
        };
        let steps = engine.map_tensors(&vec![0; entries.len()], |_, index| {
            let entry = &entries[index];
            let step = match self.action(entry) {
                Action::Apply(transform) => apply(entry, transform)?,
                Action::Copy(reason) => copy(entry, reason)?,
                Action::Drop => return Ok(None),
            };
            Ok(Some(Step { bytes: entry.bytes(), ..step }))
        })?;
        #[expect(clippy::filter_map_identity, reason = "unlike `flatten`, it collects into the same memory")]
        Ok(steps.into_iter().filter_map(|step| step).collect())
    }
}

/// `tensor` in an order that `format` can hold.
fn in_order_of<'a>(format: &Format, tensor: &'a Tensor) -> Cow<'a, Tensor> {
    let in_c_order = tensor.planes.iter().all(|(_, plane)| plane.header.order() == Order::C);
    if in_c_order {
        Cow::Borrowed(tensor)
    } else {
        Cow::Owned(tensor.in_order(format.order_for(tensor.header.order())))
    }
}
