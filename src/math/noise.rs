//! The random numbers of stochastic rounding, for elements in either order.

use crate::kernel::scalar::{Rounding, noise_key};
use crate::kernel::{self, Isa, Working};
use crate::tensor::{Header, Order};
use std::ops::Range;

pub struct Noise {
    /// `None` unless the mode is stochastic.
    key: Option<u64>,
    /// The length of each axis, fastest on disk first, with the step that it makes in the C-order index.
    axes: Vec<(usize, usize)>,
}

impl Noise {
    pub fn new(mode: Rounding, seed: u64, header: &Header) -> Self {
        let mut step = header.count();
        let fortran = header.shape().iter().filter(|&&len| len > 1).map(|&len| {
            step /= len;
            (len, step)
        });
        let axes = if header.order() == Order::C { vec![(header.count(), 1)] } else { fortran.collect() };
        Self { key: (mode == Rounding::Stochastic).then(|| noise_key(seed)), axes }
    }

    /// The noise of the elements at the positions `range`, or nothing if the mode needs none.
    pub fn of<'a, T: Working>(&self, isa: Isa, range: Range<usize>, room: &'a mut [T]) -> &'a [T] {
        let Some(key) = self.key else { return &[] };
        let ((run, step), mut position) = (self.axes[0], range.start);
        while position < range.end {
            let digits = |(rest, index), &(len, step)| (rest / len, index + rest % len * step);
            let (_, index) = self.axes.iter().fold((position, 0), digits);
            let len = (run - position % run).min(range.end - position);
            kernel::fill_noise(isa, key, index as u64, step as u64, &mut room[position - range.start..][..len]);
            position += len;
        }
        &room[..range.len()]
    }
}
