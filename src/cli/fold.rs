//! Making the table of a model fit a screen, with one row for the layers of one kind.

use super::terminal::{self, count};
use crate::model::without_numbers;
use anyhow::Result;
use std::collections::HashMap;
use std::hash::Hash;
use std::io::{IsTerminal, Write};

/// The most rows that a terminal is given.
const SCREEN: usize = 24;

/// The items that share a row, and the name that stands for them.
pub struct Fold<'a, T> {
    pub name: String,
    pub items: Vec<&'a T>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Folding {
    /// Give every tensor a row, where a terminal would get one for each kind of layer
    #[arg(long)]
    pub all: bool,
}

impl Folding {
    /// Items are of one kind if their names differ only in numbers, and `describe` gives them the same key too.
    pub fn fold<'a, T, K: Hash + Eq>(
        self,
        items: &'a [T],
        describe: impl Fn(&'a T) -> (&'a str, K),
    ) -> Vec<Fold<'a, T>> {
        let folds = !self.all && items.len() > SCREEN && std::io::stdout().is_terminal();
        let mut all: Vec<Fold<T>> = Vec::new();
        let mut places: HashMap<(String, K), usize> = HashMap::new();
        for item in items {
            let (name, key) = describe(item);
            let kind = || without_numbers(name);
            let place = if folds { *places.entry((kind(), key)).or_insert(all.len()) } else { all.len() };
            match all.get_mut(place) {
                Some(fold) => {
                    fold.items.push(item);
                    fold.name = format!("{} ({})", kind(), count(fold.items.len()));
                }
                None => all.push(Fold { name: name.into(), items: vec![item] }),
            }
        }
        all
    }

    /// Like [`terminal::table`], and cut short on a terminal.
    pub fn table(
        self,
        out: &mut dyn Write,
        headings: &[&str],
        right: std::ops::Range<usize>,
        rows: &[Vec<String>],
    ) -> Result<()> {
        let shown = if self.all || !std::io::stdout().is_terminal() { rows.len() } else { rows.len().min(SCREEN) };
        terminal::table(out, headings, right, &rows[..shown])?;
        if shown < rows.len() {
            writeln!(out, "and {} more rows, which --all shows", count(rows.len() - shown))?;
        }
        Ok(())
    }
}
