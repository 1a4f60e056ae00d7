//! `--calibrate fit`, on batches of whole rows whose peaks have been found.

use super::Quantizer;
use super::importance::ColumnWeights;
use super::ranges::{Deriver, Peaks};
use crate::engine::Buffer;
use crate::kernel::{self, Fitter, Isa, LANES, Levels, Operand, Weights, Working};
use crate::tensor::{DType, Groups, Header, Order};

/// The longest group, and the longest row, that is fitted.
const MAX_GROUP: usize = 1 << 15;
const MAX_ROW: usize = 1 << 18;

/// How a tensor that can be fitted is cut up.
#[derive(Clone, Copy)]
pub(super) struct FitShape {
    pub row: usize,
    pub group: usize,
}

impl FitShape {
    /// Groups can be fitted if they are rows, or equal parts of rows.
    pub fn of(header: &Header, groups: Groups) -> Option<Self> {
        let [outer, len, inner] = groups.extents(&header.in_order(Order::C));
        let (row, group) = match groups {
            Groups::Block { size, .. } if inner == 1 => (len, size.get().min(len)),
            Groups::Axis(_) | Groups::Tensor if outer == 1 => (inner, inner),
            _ => return None,
        };
        let fits = header.count() > 0 && row.is_multiple_of(group) && group <= MAX_GROUP && row <= MAX_ROW;
        fits.then_some(Self { row, group })
    }

    /// Enough values to fill the lanes a few times.
    pub fn batch_len(self) -> usize {
        (8 * LANES * self.group).min(MAX_ROW).max(self.row)
    }
}

/// Fits the batches of one chunk.
pub(super) struct RowFitter<'a> {
    isa: Isa,
    shape: FitShape,
    fitter: Fitter,
    importance: Option<&'a ColumnWeights>,
    weights: Buffer<f32>,
    narrowed: Buffer<f32>,
}

impl<'a> RowFitter<'a> {
    pub fn new<T: Working>(
        isa: Isa,
        deriver: &Deriver<T>,
        shape: FitShape,
        importance: Option<&'a ColumnWeights>,
    ) -> Self {
        let (Quantizer { scheme, .. }, recipe) = (deriver.quantizer, deriver.recipe);
        let [low, high, steps] =
            [recipe.lo - recipe.middle, recipe.hi - recipe.middle, recipe.steps].map(|it| it.wide() as f32);
        let levels = match scheme.code.float {
            Some(float) => Levels::Floats(float, deriver.blocks),
            None if recipe.symmetric => Levels::Symmetric { low, high, steps },
            None => Levels::Asymmetric { steps },
        };
        Self {
            isa,
            shape,
            fitter: Fitter::new(isa, levels, shape.group),
            importance,
            weights: Buffer::new(importance.map_or(0, |_| LANES * shape.group)),
            narrowed: Buffer::new(if T::DTYPE == DType::F32 { 0 } else { shape.batch_len() }),
        }
    }

    /// Replaces the `peaks` of `x`, which starts at the position `first`. A group keeps its own where the sums overflow.
    pub fn fit<T: Working>(&mut self, first: usize, x: &[T], peaks: &mut Peaks<T>) {
        let FitShape { row, group } = self.shape;
        let x: &[f32] = kernel::widened(self.isa, T::DTYPE, bytemuck::cast_slice(x), &mut self.narrowed);
        let mut floors = Vec::new();
        for values in x.chunks(row).take_while(|_| self.importance.is_none()) {
            floors.extend(std::iter::repeat_n(
                kernel::dot(self.isa, values, Operand::Each(values)) / row as f32,
                row / group,
            ));
        }
        for (done, x) in (0..).step_by(LANES).zip(x.chunks(LANES * group)) {
            let count = x.len() / group;
            let weights = match self.importance {
                Some(importance) => {
                    importance.spread(first + done * group, group, &mut self.weights[..x.len()]);
                    Weights::Given(&self.weights[..x.len()])
                }
                None => Weights::BySize(&floors[done..done + count]),
            };
            let [above, below] = self.fitter.fit(x, weights);
            for lane in
                (0..count).filter(|&lane| (above[lane] + below[lane]).is_normal() && above[lane] + below[lane] > 0.0)
            {
                peaks.above[done + lane] = T::of(above[lane].into());
                if let Some(peak) = peaks.below.get_mut(done + lane) {
                    *peak = T::of(below[lane].into());
                }
            }
        }
    }
}
