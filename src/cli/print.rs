//! `print`.

use super::info::Subject;
use super::show::{self, Detail};
use super::terminal;
use crate::engine::Engine;
use anyhow::Result;
use serde_json::json;
use std::io::{IsTerminal, Write};

pub const EXAMPLES: &str = "Examples:
  quantool print x.npy
  quantool print weights.npz --tensor bias --all";

#[derive(clap::Args)]
pub struct Args {
    /// Show every value, not just the edges of a large tensor
    #[arg(long, conflicts_with = "json")]
    all: bool,
    #[command(flatten)]
    subject: Subject,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        let input = self.subject.open(engine, false)?;
        if !self.subject.json {
            let detail = if self.all { Detail::All } else { Detail::Abbreviated };
            let described = !input.lone || std::io::stdout().is_terminal();
            let write = |out: &mut dyn Write| show::input(engine, out, &input, detail, described);
            return if described { terminal::print(write) } else { terminal::print_unstyled(write) };
        }
        terminal::print_unstyled(|out| {
            write!(out, "{{\"tensors\":[")?;
            for (index, entry) in input.entries.iter().enumerate() {
                let header = entry.tensor.as_ref().ok().map(|tensor| &tensor.header);
                let (dtype, shape) =
                    (json!(header.and(entry.kind()).map(|(name, _)| name)), json!(header.map(|it| it.shape())));
                let (comma, name) =
                    (if index > 0 { "," } else { "" }, terminal::safe_json(json!(entry.name).to_string()));
                write!(out, "{comma}{{\"name\":{name},\"dtype\":{dtype},\"shape\":{shape},\"values\":")?;
                match &entry.tensor {
                    Ok(tensor) => show::values(engine, out, &tensor.numbers(), Detail::Json, 0)?,
                    Err(_) => write!(out, "null")?,
                }
                write!(out, "}}")?;
            }
            Ok(writeln!(out, "]}}")?)
        })
    }
}
