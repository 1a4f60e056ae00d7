//! Which elements share a scale.

use super::{CodeType, DType, Header, Order, bracketed};
use anyhow::{Result, ensure};
use std::{fmt, num::NonZeroUsize};

/// Groups as a user asks for them, before any shape is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grouping {
    pub axis: Option<i64>,
    pub block: Option<NonZeroUsize>,
    /// The rows of a block in two dimensions, whose columns `block` gives.
    pub block_rows: Option<NonZeroUsize>,
}

/// Groups of one tensor. Axes are those of its logical shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Groups {
    Tensor,
    Axis(usize),
    Block {
        axis: usize,
        size: NonZeroUsize,
    },
    /// The rows and the columns of a block of a matrix.
    Patch([NonZeroUsize; 2]),
}

/// All that decoding needs besides the scales and zero points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    pub code: CodeType,
    pub narrow: bool,
    pub grouping: Grouping,
}

impl Grouping {
    pub const fn along(axis: Option<i64>, block: Option<NonZeroUsize>) -> Self {
        Self { axis, block, block_rows: None }
    }

    pub fn is_per_tensor(self) -> bool {
        self == Self::default()
    }

    pub fn resolve(self, shape: &[usize]) -> Result<Groups> {
        if self.is_per_tensor() {
            return Ok(Groups::Tensor);
        }
        if let (Some(rows), Some(columns)) = (self.block_rows, self.block) {
            ensure!(self.axis.is_none(), "a block in two dimensions takes no --axis");
            ensure!(shape.len() == 2, "a block of {rows}x{columns} needs a matrix, and not {}", bracketed(shape));
            return Ok(Groups::Patch([rows, columns]));
        }
        let (asked, rank) = (self.axis.unwrap_or(-1), shape.len() as i64);
        ensure!(rank > 0, "a 0-d tensor has no axis to group along; leave out --axis and --block");
        ensure!(
            (-rank..rank).contains(&asked),
            "axis {asked} is out of range for the shape {}: expected {} to {}",
            bracketed(shape),
            -rank,
            rank - 1
        );
        let axis = asked.rem_euclid(rank) as usize;
        Ok(self.block.map_or(Groups::Axis(axis), |size| Groups::Block { axis, size }))
    }
}

impl Groups {
    /// What a user would ask for to get these.
    pub fn grouping(self) -> Grouping {
        match self {
            Self::Tensor => Grouping::default(),
            Self::Axis(axis) => Grouping::along(Some(axis as i64), None),
            Self::Block { axis, size } => Grouping::along(Some(axis as i64), Some(size)),
            Self::Patch([rows, columns]) => Grouping { axis: None, block: Some(columns), block_rows: Some(rows) },
        }
    }

    /// The header of a parameter of `tensor`, in ONNX's shape and the tensor's own order.
    pub fn parameter(self, tensor: &Header, dtype: DType) -> Header {
        let mut shape = tensor.shape().to_vec();
        match self {
            Self::Tensor => shape.clear(),
            Self::Axis(axis) => shape = vec![shape[axis]],
            Self::Block { axis, size } => shape[axis] = shape[axis].div_ceil(size.get()),
            Self::Patch(sizes) => shape.iter_mut().zip(sizes).for_each(|(len, size)| *len = len.div_ceil(size.get())),
        }
        Header::new(dtype, shape, tensor.order()).expect("parameters are no larger than their tensor")
    }

    /// The tensor on disk as `[outer, n, inner]`, where `n` is the length of the grouped axis.
    pub fn extents(self, tensor: &Header) -> [usize; 3] {
        let (Self::Axis(axis) | Self::Block { axis, .. }) = self else { return [1, 1, tensor.count()] };
        let shape = tensor.shape();
        let (before, after) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        if tensor.order() == Order::C { [before, shape[axis], after] } else { [after, shape[axis], before] }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.axis, self.block) {
            (_, Some(columns)) if self.block_rows.is_some() => {
                write!(f, "per block of {}x{columns}", self.block_rows.unwrap_or(columns))
            }
            (None, None) => write!(f, "per tensor"),
            (Some(axis), None) => write!(f, "per index of axis {axis}"),
            (axis, Some(size)) => write!(f, "per block of {size} on axis {}", axis.unwrap_or(-1)),
        }
    }
}

impl Scheme {
    pub fn range(&self) -> (i32, i32) {
        self.code.range(self.narrow)
    }

    /// The least and the greatest zero point.
    pub fn zero_points(&self) -> (i32, i32) {
        if self.code.has_zero_point() { self.range() } else { (0, 0) }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.code.float.is_some() {
            return write!(f, "{} {}", self.code, self.grouping);
        }
        let (lo, hi) = self.range();
        write!(f, "{} ({lo} to {hi}) {}", self.code, self.grouping)
    }
}
