//! `version`. Each value comes from the code that dispatches on it.

use super::terminal;
use crate::engine::Engine;
use crate::gpu::{self, Gpu};
use crate::kernel::{Isa, Level};
use crate::tensor::{DType, Precision};
use anyhow::{Context, Result};
use serde_json::{Map, json};

pub const EXAMPLES: &str = "Examples:
  quantool version
  quantool version --has fp64 && echo yes";

pub const LINE: &str = env!("CARGO_PKG_VERSION");
const BUILD: [(&str, &str); 4] = [
    ("commit", env!("QUANTOOL_COMMIT")),
    ("target", env!("QUANTOOL_TARGET")),
    ("rustc", env!("QUANTOOL_RUSTC")),
    ("profile", env!("QUANTOOL_PROFILE")),
];

#[derive(clap::Args)]
pub struct Args {
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Print nothing, and exit 0 if this feature is usable here, else 1
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    has: Option<String>,
}

struct Feature {
    key: &'static str,
    title: &'static str,
    compiled: bool,
    usable: bool,
}

fn features(has_gpu: bool) -> Vec<Feature> {
    let level = |level: Level, title| Feature {
        key: level.name(),
        title,
        compiled: level.is_compiled(),
        usable: level.detect().is_some(),
    };
    let built = |key, title, compiled| Feature { key, title, compiled, usable: compiled };
    let float = |key, dtype: DType| built(key, key, DType::ALL.contains(&dtype));
    vec![
        level(Level::Avx, "AVX"),
        level(Level::Avx2, "AVX2"),
        level(Level::Avx512, "AVX-512"),
        level(Level::Neon, "NEON"),
        float("fp16", DType::F16),
        float("bf16", DType::BF16),
        float("fp64", DType::F64),
        built("double_precision", "double precision", Precision::DOUBLE_BY_DEFAULT),
        Feature { key: "cuda", title: "CUDA", compiled: gpu::COMPILED, usable: has_gpu },
    ]
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<bool> {
        // Starting the driver takes a while, so it is only asked when the answer is wanted.
        let gpus = if self.has.as_ref().is_none_or(|name| name.eq_ignore_ascii_case("cuda")) {
            Gpu::names()
        } else {
            Vec::new()
        };
        let features = features(!gpus.is_empty());
        if let Some(name) = &self.has {
            let named =
                |feature: &&Feature| [feature.key, feature.title].iter().any(|known| known.eq_ignore_ascii_case(name));
            let expected = || {
                format!(
                    "no feature is named {name}; expected {}",
                    Vec::from_iter(features.iter().map(|it| it.key)).join(", ")
                )
            };
            return Ok(features.iter().find(named).with_context(expected)?.usable);
        }
        let (real, available) = (Precision::working(None, DType::F32), Vec::from_iter(Isa::available().map(Isa::name)));
        if self.json {
            let features =
                features.iter().map(|it| (it.key.into(), json!({"compiled": it.compiled, "usable": it.usable})));
            let mut report = json!({"version": LINE});
            BUILD.iter().for_each(|&(key, value)| report[key] = value.into());
            (report["real_bytes"], report["threads"]) = (real.size().into(), engine.threads().into());
            report["isa"] = json!({"selected": engine.isa.name(), "available": available});
            (report["features"], report["gpus"]) = (Map::from_iter(features).into(), gpus.into());
            return terminal::print_json(&report).map(|()| true);
        }
        let yes = |fact: bool| String::from(if fact { "yes" } else { "no" });
        let rows: Vec<Vec<String>> =
            features.iter().map(|it| vec![it.title.into(), yes(it.compiled), yes(it.usable)]).collect();
        terminal::print(|out| {
            writeln!(out, "quantool {LINE}")?;
            BUILD.iter().try_for_each(|(key, value)| writeln!(out, "{key:<9}{value}"))?;
            writeln!(out)?;
            terminal::table(out, &["feature", "compiled in", "usable here"], 0..0, &rows)?;
            writeln!(out, "\nworking type  {real} ({} bytes)", real.size())?;
            writeln!(
                out,
                "ISA           {} (of {})\nthreads       {}",
                engine.isa.name(),
                available.join(", "),
                engine.threads()
            )?;
            Ok(gpus.iter().try_for_each(|name| writeln!(out, "GPU           {name}"))?)
        })?;
        Ok(true)
    }
}
