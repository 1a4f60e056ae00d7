//! The kinds of arithmetic that `explain` tries and `vectors` separates.

use super::verdict::Story;
use crate::kernel::scalar::{Arithmetic, Rounding};
use crate::quant::{RUNTIMES, Runtime};
use crate::tensor::CodeType;

/// What happens at the ends of the range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    Full,
    Narrow,
    Wrap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub mode: Rounding,
    pub reciprocal: bool,
    pub zero_point_first: bool,
    pub ends: Ends,
}

impl Candidate {
    /// Simplest first. A narrow range is left out unless it holds `least_zero_point`.
    pub(super) fn all(code: CodeType, least_zero_point: f64) -> Vec<Self> {
        let narrow_holds = least_zero_point >= f64::from(code.range(true).0);
        let mut all = Vec::new();
        for ends in
            [Ends::Full, Ends::Narrow, Ends::Wrap].into_iter().filter(|&ends| ends != Ends::Narrow || narrow_holds)
        {
            for (reciprocal, zero_point_first) in [(false, false), (true, false), (false, true), (true, true)] {
                let modes = Rounding::ALL.iter().map(|mode| mode.0).filter(|&mode| mode != Rounding::Stochastic);
                all.extend(modes.map(|mode| Self { mode, reciprocal, zero_point_first, ends }));
            }
        }
        all.retain(|it| code.float.is_none() || (it.ends == Ends::Full && !it.zero_point_first));
        all.sort_by_key(|it| u8::from(it.reciprocal) + u8::from(it.zero_point_first) + u8::from(it.ends != Ends::Full));
        all
    }

    pub(super) fn rule(self, code: CodeType) -> Arithmetic {
        let (Self { mode, reciprocal: multiply, zero_point_first, ends }, (lo, hi)) =
            (self, code.range(self.ends == Ends::Narrow));
        Arithmetic { lo, hi, mode, multiply, zero_point_first, wrap: ends == Ends::Wrap, admit_nan: false }
    }

    pub(super) fn story(self, code: CodeType) -> Story {
        let scaling = if self.reciprocal { "multiplies by 1/scale" } else { "divides by the scale" };
        let offset = if self.zero_point_first { "adds the zero point, " } else { "" };
        let ends = match self.ends {
            Ends::Full => "saturates",
            Ends::Narrow => "saturates, sparing the lowest code",
            Ends::Wrap => "wraps around",
        };
        let sentence = format!("{scaling}, {offset}rounds {}, and {ends}", self.mode.meaning());
        Story { flags: self.flags(), sentence, runtimes: self.runtimes(code).map(|runtime| runtime.name).collect() }
    }

    fn flags(self) -> Vec<&'static str> {
        let mut flags = vec!["--round", self.mode.name()];
        flags.extend(self.reciprocal.then_some("--reciprocal"));
        flags.extend(self.zero_point_first.then_some("--zero-point-first"));
        flags.extend(match self.ends {
            Ends::Full => &[][..],
            Ends::Narrow => &["--narrow"],
            Ends::Wrap => &["--overflow", "wrap"],
        });
        flags
    }

    fn runtimes(self, code: CodeType) -> impl Iterator<Item = &'static Runtime> {
        let plain = !self.zero_point_first && self.ends == Ends::Full;
        let covering = RUNTIMES.iter().filter(move |runtime| code.float.is_none() || runtime.takes_given_floats());
        covering.filter(move |runtime| plain && runtime.given == Some((self.mode, self.reciprocal)))
    }
}
