//! The three things that can be done to an array of a known shape, and what each does to its groups.

use super::window::{self, AxisWindow, Filler};
use crate::engine::Array;
use crate::tensor::Groups;
use anyhow::Result;

pub enum Motion {
    /// The axis `axes[n]` moves to place `n`.
    Permute(Vec<usize>),
    Reshape(Vec<usize>),
    /// A window on each axis.
    Windows(Vec<AxisWindow>),
}

impl Motion {
    pub fn apply(&self, array: &Array, filler: Filler) -> Result<Array> {
        match self {
            Self::Permute(axes) => array.permuted(axes),
            Self::Reshape(shape) => array.reshaped(shape),
            Self::Windows(windows) => window::view(array, windows, filler),
        }
    }

    /// The groups afterwards, and the motion of their parameters. It is `None` if a group would be torn apart.
    pub fn follow(&self, shape: &[usize], groups: Groups) -> Option<(Groups, Self)> {
        let (axis, block) = match (groups, self) {
            (Groups::Tensor, _) => return Some((groups, Self::Reshape(Vec::new()))),
            (Groups::Patch(sizes), Self::Permute(axes)) => {
                return Some((Groups::Patch([sizes[axes[0]], sizes[axes[1]]]), Self::Permute(axes.clone())));
            }
            (Groups::Patch(_), _) => return None,
            (Groups::Axis(axis), _) => (axis, None),
            (Groups::Block { axis, size }, _) => (axis, Some(size)),
        };
        let at = |axis: usize| block.map_or(Groups::Axis(axis), |size| Groups::Block { axis, size });
        let (size, unmoved) = (block.map_or(1, |size| size.get()), Self::Reshape(vec![shape[axis]]));
        match self {
            Self::Permute(axes) => Some((
                at(axes.iter().position(|&own| own == axis)?),
                block.map_or(unmoved, |_| Self::Permute(axes.clone())),
            )),
            Self::Reshape(new) => {
                let inner = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
                let whole_blocks =
                    |len: usize| block.is_some() && len.is_multiple_of(size) && shape[axis].is_multiple_of(size);
                let fits = |&own: &usize| {
                    inner(new, own) == inner(shape, axis) && (new[own] == shape[axis] || whole_blocks(new[own]))
                };
                let (own, mut parameters) = ((0..new.len()).find(fits)?, new.clone());
                parameters[own] = new[own].div_ceil(size);
                Some((at(own), block.map_or(unmoved, |_| Self::Reshape(parameters))))
            }
            Self::Windows(windows) => {
                let (own, place) = (windows[axis], windows[..axis].iter().filter(|window| window.kept).count());
                if block.is_none() {
                    return Some((if own.kept { at(place) } else { Groups::Tensor }, Self::Windows(vec![own])));
                }
                let mut windows = windows.clone();
                windows[axis] = own.of_blocks(size)?;
                Some((at(place), Self::Windows(windows)))
            }
        }
    }
}
