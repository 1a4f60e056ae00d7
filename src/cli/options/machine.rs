//! How the work runs. None of this changes what is written.

use super::names::one_of;
use crate::cli::progress::{Progress, Session};
use crate::engine::{Backend, Engine};
use crate::gpu::Gpu;
use crate::kernel::{Isa, Level};
use anyhow::{Context, Result};
use std::num::NonZeroU16;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Device {
    Cpu,
    Cuda,
}

#[derive(clap::Args)]
#[command(next_help_heading = "How it runs")]
pub struct Machine {
    /// Worker threads [default: all cores]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Instruction set [default: the best that the CPU has]
    #[arg(long, global = true, ignore_case = true)]
    #[arg(value_parser = one_of(Level::ALL.map(|level| (level, level.name(), ""))))]
    isa: Option<Level>,
    /// Where the kernels run [default: cpu]
    #[arg(long, global = true, ignore_case = true)]
    device: Option<Device>,
    /// Print the time of each phase
    #[arg(long, global = true)]
    timings: bool,
    /// No progress bar and no summary
    #[arg(short, long, global = true)]
    quiet: bool,
}

impl Machine {
    pub fn wants_gpu(&self) -> bool {
        self.device == Some(Device::Cuda)
    }

    pub fn is_default(&self) -> bool {
        self.threads.is_none() && self.isa.is_none()
    }

    pub fn start(&self) -> Result<Session> {
        let progress = Arc::new(Progress::new(self.quiet, self.timings));
        let available = || Vec::from_iter(Isa::available().map(Isa::name)).join(", ");
        let chosen = |level: Level| {
            level
                .detect()
                .with_context(|| format!("--isa {} is not available; this machine has {}", level.name(), available()))
        };
        let isa = self.isa.map_or_else(|| Ok(Isa::best()), chosen)?;
        let threads = self.threads.map(|threads| threads.get().into());
        let backend = match self.wants_gpu() {
            true => Backend::Cuda(Arc::new(Gpu::open().context("--device cuda is not available, so leave it out")?)),
            false => Backend::Cpu(isa),
        };
        Ok(Session { engine: Engine::new(isa, threads, backend, progress.clone()), progress })
    }
}
