//! What standard error shows while work runs and after it: the bar, the summary and `--timings`.

use super::terminal::{self, BAR, clear_bar};
use crate::engine::{Engine, Monitor, Phase, lock};
use indicatif::{ProgressBar, ProgressStyle};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Quicker work shows no bar.
const PATIENCE: Duration = Duration::from_millis(400);

/// Further warnings are only counted.
const WARNINGS: usize = 8;

pub struct Progress {
    start: Instant,
    visible: bool,
    timings: Option<Mutex<BTreeMap<Phase, Duration>>>,
    counts: Mutex<Counts>,
    /// They wait for the end, so that their order does not depend on the threads.
    warnings: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    /// The part of the total that is planned, and has not started.
    planned: usize,
    done: usize,
}

impl Progress {
    pub fn new(quiet: bool, timings: bool) -> Self {
        let visible = !quiet && std::io::stderr().is_terminal();
        Self {
            start: Instant::now(),
            visible,
            timings: timings.then(Mutex::default),
            counts: Mutex::default(),
            warnings: Mutex::default(),
        }
    }
}

impl Monitor for Progress {
    fn planned(&self, bytes: usize) {
        let counts = &mut *lock(&self.counts);
        (counts.total, counts.planned) = (counts.total.saturating_add(bytes), counts.planned.saturating_add(bytes));
    }

    /// Every pass beyond the planned one makes the bar longer.
    fn started(&self, phase: Phase, bytes: usize) {
        if self.visible {
            let counts = &mut *lock(&self.counts);
            let expected = if phase == Phase::Compute { bytes.min(counts.planned) } else { 0 };
            (counts.total, counts.planned) = (counts.total.saturating_add(bytes - expected), counts.planned - expected);
        }
    }

    fn advanced(&self, bytes: usize) {
        if !self.visible {
            return;
        }
        let counts = &mut *lock(&self.counts);
        counts.done = counts.done.saturating_add(bytes);
        if self.start.elapsed() >= PATIENCE && counts.done < counts.total && !terminal::has_printed() {
            let style = || {
                ProgressStyle::with_template("{wide_bar} {percent:>3}% {bytes}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar())
            };
            let mut bar = lock(&BAR);
            let bar = bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style()));
            bar.update(|state| {
                state.set_len(counts.total as u64);
                state.set_pos(counts.done as u64);
            });
        }
    }

    fn warn(&self, message: String) {
        lock(&self.warnings).insert(message);
    }

    fn wants_times(&self) -> bool {
        self.timings.is_some()
    }

    fn finished(&self, phase: Phase, time: Duration) {
        self.timings.iter().for_each(|timings| *lock(timings).entry(phase).or_default() += time);
    }
}

/// One run of a command.
pub struct Session {
    pub engine: Engine,
    pub progress: Arc<Progress>,
}

impl Session {
    pub fn summarize(&self, lines: Vec<String>) {
        if !lines.is_empty() && self.progress.visible {
            clear_bar();
            let lines = Vec::from_iter(lines.iter().map(|line| terminal::plain(line))).join("\n");
            _ = writeln!(std::io::stderr(), "{lines} in {:.0?}", self.progress.start.elapsed());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        clear_bar();
        let warnings = lock(&self.progress.warnings);
        warnings.iter().take(WARNINGS).for_each(|warning| terminal::complain(&format!("warning: {warning}")));
        if warnings.len() > WARNINGS {
            terminal::complain(&format!("{} more warnings", terminal::count(warnings.len() - WARNINGS)));
        }
        let Some(timings) = &self.progress.timings else { return };
        let phases =
            lock(timings).iter().map(|(phase, time)| (format!("{phase:?}").to_lowercase(), *time)).collect::<Vec<_>>();
        for (name, time) in phases.into_iter().chain([("total".into(), self.progress.start.elapsed())]) {
            _ = writeln!(std::io::stderr(), "{name:<10}{:>10.3} ms", time.as_secs_f64() * 1e3);
        }
    }
}
