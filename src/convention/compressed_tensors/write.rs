//! Storing a quantized layer.

use crate::convention::Step;
use crate::encoding::{Packing, Planned, Role};
use crate::tensor::{DType, Header, Order, SmallFloat};
use anyhow::{Context, Result};

const SHAPE: Role = Role::Extra("shape");

/// Stores the codes of a matrix. Unsigned ones are packed into 32-bit words, since offset binary is what their zero
/// point in the middle makes them. Only codes that are not `symmetric` store their zero points.
pub fn store(name: &str, mut planned: Planned, symmetric: bool, scale_dtype: DType) -> Result<Step> {
    let scheme = planned.encoding.scheme().context("a layer must be quantized")?;
    let (code, [rows, columns]) = (scheme.code, [0, 1].map(|axis| planned.header.shape()[axis]));
    let (packing, per_word) = (Packing { bits: code.bits() }, 32 / code.bits() as usize);
    let scale_rows = scheme.grouping.block_rows.map_or(rows, |height| rows.div_ceil(height.get()));
    let groups = planned.planes[Role::Scale].count() / scale_rows.max(1);
    let matrix = |dtype: DType, rows: usize, columns: usize| Header::new(dtype, vec![rows, columns], Order::C);
    match code.scale {
        None => planned.convert(Role::Scale, matrix(scale_dtype, scale_rows, groups)?),
        Some(SmallFloat::E8M0) => planned.planes.set(Role::Scale, matrix(DType::U8, rows, groups)?),
        Some(_) => planned.planes.set(Role::GlobalScale, Header::flat(DType::F32, 1)),
    }
    let is_packed = !code.is_signed() || code.bits() < 8;
    let mut suffixes = vec![(Role::Elements, if is_packed { "_packed" } else { "" }), (Role::Scale, "_scale")];
    suffixes.extend(planned.planes.get(Role::GlobalScale).map(|_| (Role::GlobalScale, "_global_scale")));
    if is_packed && code.float.is_some() {
        planned.pack(Role::Elements, packing, matrix(DType::U8, rows, columns / 2)?);
    } else if is_packed {
        planned.pack(Role::Elements, packing, matrix(DType::I32, rows, columns / per_word)?);
        planned.add_constant(SHAPE, Header::flat(DType::I64, 2), &[rows as i64, columns as i64]);
        suffixes.push((SHAPE, "_shape"));
    }
    if !symmetric {
        // They are packed down the columns.
        let words = matrix(DType::I32, rows / per_word, groups)?;
        let across = words.transposed();
        planned.rewrite(Role::ZeroPoint, words, move |zeros| {
            packing.packed(&zeros.transposed(), across.clone()).transposed()
        });
        suffixes.push((Role::ZeroPoint, "_zero_point"));
    } else if code.float.is_none() {
        planned.discard(Role::ZeroPoint);
    }
    let mut step = Step::new(name, planned);
    suffixes.into_iter().for_each(|(role, suffix)| _ = step.store(0, role, &[name, suffix]));
    Ok(step)
}
