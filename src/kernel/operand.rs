//! The two forms of a kernel's second input.

use super::{Isa, movement::repeat_each, repeat_start};
use crate::tensor::{Form, Spread};
use bytemuck::Pod;
use std::ops::Range;

/// One value for a whole slice, or one per element.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a, T> {
    One(T),
    Each(&'a [T]),
}

/// What takes values to codes, or codes to values.
#[derive(Clone, Copy, Debug)]
pub struct Affine<'a, T> {
    /// The scale or, for arithmetic that multiplies, its reciprocal.
    pub factor: Operand<'a, T>,
    pub zero: Operand<'a, T>,
}

impl<'a, T: Pod> Operand<'a, T> {
    /// Whether it has a value for each of `len` elements.
    pub fn covers(self, len: usize) -> bool {
        !matches!(self, Self::Each(values) if values.len() != len)
    }

    /// The values for the elements in `range`, written out in `room` if need be. `values` starts with the
    /// one of index `origin`, and a single value serves every element.
    #[inline(always)]
    pub fn spread(
        isa: Isa,
        spread: &Spread,
        range: Range<usize>,
        values: &'a [T],
        origin: usize,
        room: &'a mut [T],
    ) -> Self {
        match values {
            [value] => Self::One(*value),
            _ => Self::spread_many(isa, spread, range, values, origin, room),
        }
    }

    fn spread_many(
        isa: Isa,
        spread: &Spread,
        range: Range<usize>,
        values: &'a [T],
        origin: usize,
        room: &'a mut [T],
    ) -> Self {
        for span in spread.spans(range.clone()) {
            let (values, elements) = (&values[span.values(origin)], span.elements(range.start));
            match (values, span.form) {
                ([value], _) if span.len == range.len() => return Self::One(*value),
                _ if values.len() == range.len() => return Self::Each(values),
                (_, Form::Runs(run)) => {
                    let (out, cycle) = (&mut room[elements], span.count * run);
                    repeat_each(isa, values, run, &mut out[..cycle]);
                    repeat_start(out, cycle);
                }
                (_, Form::Pattern { pattern, values: step }) => {
                    for (out, values) in room[elements].chunks_exact_mut(pattern.len()).zip(values.chunks_exact(step)) {
                        out.iter_mut().zip(pattern).for_each(|(out, &index)| *out = values[usize::from(index)]);
                    }
                }
            }
        }
        Self::Each(&room[..range.len()])
    }

    /// One value per element, where `room` has the length that is wanted.
    pub fn to_slice(self, room: &'a mut [T]) -> &'a [T] {
        match self {
            Self::One(value) => {
                room.fill(value);
                room
            }
            Self::Each(values) => values,
        }
    }

    pub fn at(self, index: usize) -> T {
        match self {
            Self::One(value) => value,
            Self::Each(values) => values[index],
        }
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::One(_) => self,
            Self::Each(values) => Self::Each(&values[range]),
        }
    }
}

/// Compiles `$body` for both forms of `$operand`, which becomes an iterator over its values.
macro_rules! with_form {
    ($operand:ident => $body:expr) => {
        match $operand {
            Operand::One(value) => {
                // Unlike `repeat`, a mapped range zips into a counted loop.
                let $operand = (0..usize::MAX).map(move |_| value);
                $body
            }
            Operand::Each(values) => {
                let $operand = values.iter().copied();
                $body
            }
        }
    };
}
pub(super) use with_form;
