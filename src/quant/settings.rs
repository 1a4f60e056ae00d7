//! From the options that a user gave to a quantizer whose settings agree with each other.

use super::{Runtime, Style};
use crate::encoding::Parameters;
use crate::kernel::Working;
use crate::kernel::scalar::{Arithmetic, Factor, Recipe, Rounding};
use crate::tensor::{CodeType, DType, Grouping, Groups, Header, Precision, Scheme};
use anyhow::{Context, Error, Result, bail, ensure};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Calibration {
    #[default]
    MinMax,
    Percentile(f64),
    Mse,
}

impl FromStr for Calibration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        match (&*text, text.strip_prefix("percentile:").and_then(|percent| percent.parse().ok())) {
            ("minmax", _) => Ok(Self::MinMax),
            ("mse", _) => Ok(Self::Mse),
            (_, Some(percent)) if percent > 0.0 && percent <= 100.0 => Ok(Self::Percentile(percent)),
            _ => bail!("expected minmax, mse, or percentile:P with 0 < P <= 100"),
        }
    }
}

/// What becomes of a code that is out of range.
#[derive(Clone, Copy, PartialEq)]
pub enum Overflow {
    Saturate,
    Wrap,
    Error,
}

/// The options as they were given.
#[derive(Clone, Default)]
pub struct Request {
    pub code: Option<CodeType>,
    pub narrow: bool,
    pub grouping: Grouping,
    pub given: Option<Parameters>,
    pub symmetric: Option<bool>,
    pub pow2: bool,
    pub calibration: Option<Calibration>,
    pub mode: Option<Rounding>,
    pub seed: u64,
    pub reciprocal: bool,
    pub zero_point_first: bool,
    pub overflow: Option<Overflow>,
    pub saturate: bool,
    pub precision: Option<Precision>,
    pub like: Option<&'static Runtime>,
}

#[derive(Clone)]
pub struct Quantizer {
    pub scheme: Scheme,
    pub rule: Arithmetic,
    /// `None` saturates, and warns if most values do.
    pub overflow: Option<Overflow>,
    pub seed: u64,
    pub precision: Option<Precision>,
    pub scaling: Scaling,
}

/// Where the parameters come from.
#[derive(Clone)]
pub enum Scaling {
    Given(Box<Parameters>),
    Derived(Derivation),
}

#[derive(Clone, Copy)]
pub struct Derivation {
    pub style: Style,
    pub symmetric: bool,
    pub pow2: bool,
    pub calibration: Calibration,
}

/// Refuses the first of the named options that is present.
fn refuse(options: &[(&str, bool)], why: impl Fn(&str) -> String) -> Result<()> {
    options.iter().find(|(_, present)| *present).map_or(Ok(()), |(name, _)| Err(Error::msg(why(name))))
}

impl Request {
    /// Whether it asks for nothing, as a type with fixed arithmetic requires.
    pub fn is_empty(&self) -> bool {
        let switches = [self.narrow, self.pow2, self.reciprocal, self.zero_point_first, self.saturate];
        let choices = (self.symmetric, self.calibration, self.mode, self.overflow, self.precision, self.like);
        let unchosen = matches!((choices, &self.given), ((None, None, None, None, None, None), None));
        unchosen && !switches.contains(&true) && self.grouping.is_per_tensor()
    }

    fn wraps(&self) -> bool {
        self.overflow == Some(Overflow::Wrap)
    }

    pub fn check(self) -> Result<Quantizer> {
        let style = self.like.and_then(|runtime| runtime.derived).unwrap_or(Style::DEFAULT);
        self.check_with(style)
    }

    /// `style` is how parameters are derived, if none are given.
    pub fn check_with(self, style: Style) -> Result<Quantizer> {
        let (scheme, scaling, (mode, multiply)) = match &self.given {
            Some(given) => {
                let derived_only = [
                    ("--symmetric or --asymmetric", self.symmetric.is_some()),
                    ("--pow2", self.pow2),
                    ("--calibrate", self.calibration.is_some()),
                ];
                refuse(&derived_only, |option| {
                    format!("{option} derives parameters, but they are given; leave one out")
                })?;
                let scheme = given.scheme(self.code, self.narrow, self.grouping)?;
                ensure!(!(self.wraps() && scheme.narrow), "--overflow wrap conflicts with a narrow range");
                let arithmetic =
                    self.like.and_then(|runtime| runtime.given).unwrap_or((Rounding::Even, self.reciprocal));
                (scheme, Scaling::Given(Box::new(given.clone())), arithmetic)
            }
            None => {
                let (scheme, derivation) = self.derived(style)?;
                (scheme, Scaling::Derived(derivation), (style.mode, derivation.style.factor != Factor::Scale))
            }
        };
        if let Some(runtime) = self.like {
            self.check_covered(runtime, &scaling, multiply)?;
        }
        let (lo, hi) = scheme.range();
        let (Self { zero_point_first, overflow, saturate: admit_nan, seed, .. }, wrap) = (self.clone(), self.wraps());
        let rule = Arithmetic { lo, hi, mode: self.mode.unwrap_or(mode), multiply, zero_point_first, wrap, admit_nan };
        let precision = self.precision.or(self.like.map(|_| Precision::Single));
        Ok(Quantizer { scheme, rule, overflow, seed, precision, scaling })
    }

    fn derived(&self, mut style: Style) -> Result<(Scheme, Derivation)> {
        ensure!(!self.wraps(), "--overflow wrap needs given parameters; add --scale, --frac-bits or --params");
        let code = self.code.unwrap_or(CodeType::INT8);
        let symmetric = self.symmetric.unwrap_or(code.is_signed());
        ensure!(symmetric || code.has_zero_point(), "{code} cannot be --asymmetric: above 16 bits the zero point is 0");
        if self.reciprocal && self.like.is_none() {
            style.factor = Factor::Reciprocal;
        }
        let grouping = match style.grouping {
            Some(only) => Grouping { axis: self.grouping.axis.or(only.axis), ..only },
            None => self.grouping,
        };
        let scheme = Scheme { code, narrow: self.narrow || (symmetric && !style.full_range), grouping };
        Ok((
            scheme,
            Derivation { style, symmetric, pow2: self.pow2, calibration: self.calibration.unwrap_or_default() },
        ))
    }

    /// `--like` promises the runtime's bits, so it refuses whatever the runtime would not do.
    fn check_covered(&self, runtime: &Runtime, scaling: &Scaling, multiply: bool) -> Result<()> {
        let name = runtime.name;
        let mut uncovered = vec![
            ("--precision double", self.precision == Some(Precision::Double)),
            ("--zero-point-first", self.zero_point_first),
            ("--overflow wrap", self.wraps()),
            ("--pow2", self.pow2),
            ("that --calibrate", self.calibration.unwrap_or_default() != Calibration::MinMax),
        ];
        match scaling {
            Scaling::Given(_) => {
                runtime.given.with_context(|| format!("--like {name} derives its own parameters; give none"))?;
                uncovered.extend([("--reciprocal", self.reciprocal && !multiply), ("--narrow", self.narrow)]);
            }
            Scaling::Derived(Derivation { style, symmetric, .. }) => {
                runtime
                    .derived
                    .with_context(|| format!("--like {name} needs given parameters; add --scale or --params"))?;
                let (asked, code) = (self.grouping, self.code.unwrap_or(CodeType::INT8));
                let other_groups = |only: Grouping| {
                    (asked.block.is_some() && asked.block != only.block)
                        || (asked.axis.is_some() && only.axis.is_none())
                };
                uncovered.extend([
                    ("--reciprocal", self.reciprocal && style.factor != Factor::Reciprocal),
                    ("--narrow", self.narrow && (style.full_range || !symmetric)),
                    ("that --dtype", !style.codes.is_empty() && !style.codes.contains(&code)),
                    ("--asymmetric", !symmetric && !style.asymmetric),
                    ("that --axis or --block", style.grouping.is_some_and(other_groups)),
                ]);
            }
        }
        refuse(&uncovered, |option| format!("--like {name} does not cover {option}; leave one of the two out"))
    }
}

impl Quantizer {
    pub fn working(&self, dtype: DType) -> DType {
        Precision::working(self.precision, dtype)
    }

    pub fn groups(&self, header: &Header) -> Result<Groups> {
        let groups = self.scheme.grouping.resolve(header.shape())?;
        // No data vouches for the lengths of an empty tensor.
        let scales = groups.parameter(header, DType::F32).count();
        ensure!(
            scales <= header.count().max(1 << 24),
            "{header} is empty, yet would get {scales} scales; leave out --axis"
        );
        if let (Scaling::Derived(derivation), Groups::Block { axis, size }) = (&self.scaling, groups)
            && derivation.style.grouping.is_some()
        {
            let whole = axis + 1 == header.shape().len() && header.shape()[axis] % size == 0;
            ensure!(whole, "this --like needs whole blocks of {size} on the last axis, and {header} has none there");
        }
        Ok(groups)
    }
}

impl Derivation {
    pub fn recipe<T: Working>(&self, scheme: &Scheme) -> Recipe<T> {
        let Self { style, symmetric, pow2, .. } = *self;
        let [lo, hi] = <[i32; 2]>::from(scheme.range()).map(f64::from);
        Recipe {
            steps: T::of(if symmetric { (hi - lo) / 2.0 } else { hi - lo }),
            lo: T::of(lo),
            hi: T::of(hi),
            middle: T::of(if scheme.code.is_signed() { 0.0 } else { (hi + 1.0) / 2.0 }),
            least_peak: T::of(style.least_peak),
            least_scale: style.least_scale.map_or(T::LEAST_NORMAL, T::of),
            empty_scale: T::of(style.empty_scale),
            symmetric,
            pow2,
            round_before_offset: style.round_before_offset,
            stored: style.stored,
            factor: style.factor,
        }
    }
}
