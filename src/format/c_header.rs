//! A header for C99 and C++. Users' text reaches it only through [`identifier`].

use super::{Naming, Piece, Spec, text};
use crate::tensor::{Class, DType, Header, Scheme};
use std::fmt::Write;

pub(super) const SPEC: Spec =
    Spec { name: "c", extensions: &["h"], naming: Naming::InText, encode: Some(encode), ..text::SPEC };

/// Letters, digits and single underscores, starting with a letter.
pub fn identifier(name: &str) -> String {
    let spell = |c: char| match c {
        _ if c.is_ascii_alphanumeric() => c.to_string(),
        _ if c.is_alphanumeric() => format!("u{:x}", u32::from(c)),
        _ => " ".into(),
    };
    let words = name.chars().map(spell).collect::<String>().split_whitespace().collect::<Vec<_>>().join("_");
    match words.chars().next() {
        None => "tensor".into(),
        Some(first) if first.is_ascii_digit() => format!("tensor_{words}"),
        Some(_) => words,
    }
}

pub const EPILOGUE: &str = "\n#endif\n";

pub fn prologue(file: &str) -> String {
    let guard = format!("QUANTOOL_{file}_H");
    format!(
        "/* Written by quantool. Arrays are in C order. */\n#ifndef {guard}\n#define {guard}\n\n\
         #include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n"
    )
}

/// The shape of the tensor `name` and, for codes, their scheme.
pub fn description(name: &str, header: &Header, scheme: Option<&Scheme>) -> String {
    let mut text = format!("\n/* {header} */\n");
    let lens: Vec<String> = header.shape().iter().map(usize::to_string).collect();
    let list = if lens.is_empty() { "1".into() } else { lens.join(", ") };
    _ = writeln!(text, "static const size_t {name}_shape[{}] = {{{list}}};", lens.len().max(1));
    _ = writeln!(text, "static const size_t {name}_ndim = {}, {name}_count = {};", lens.len(), header.count());
    if let Some(scheme) = scheme {
        let ((lo, hi), grouping) = (scheme.range(), scheme.grouping);
        let axis =
            if grouping.is_per_tensor() { -1 } else { grouping.axis.unwrap_or(-1).rem_euclid(lens.len() as i64) };
        let (bits, block) = (scheme.code.bits(), grouping.block.map_or(0, |size| size.get()));
        _ = writeln!(text, "/* value = (code - zero_point) * scale; {scheme} */");
        _ = writeln!(text, "static const int32_t {name}_bits = {bits}, {name}_lo = {lo}, {name}_hi = {hi};");
        _ = writeln!(text, "static const int64_t {name}_axis = {axis}, {name}_block = {block};");
    }
    text
}

/// C has no 16-bit floats, so those are written as their bits.
fn written_as(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::U16 } else { dtype }
}

/// What stands before and after the elements of the array `name`. A 0-d tensor is a plain constant.
pub fn brackets(name: &str, header: &Header) -> [String; 2] {
    let c_type = match written_as(header.dtype) {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::Bool => "uint8_t".into(),
        integer => format!("{integer}_t"),
    };
    let start = format!("static const {c_type} {name}");
    match header.count() {
        _ if header.shape().is_empty() => [format!("{start} = "), ";\n".into()],
        // C has no empty arrays.
        0 => [format!("{start}[1] = {{0"), "};\n".into()],
        count => [format!("{start}[{count}] = {{\n"), "\n};\n".into()],
    }
}

fn encode(Piece { header, first, bytes, .. }: Piece, out: &mut Vec<u8>) {
    let dtype = written_as(header.dtype);
    let (per_line, mut written) = (if dtype.size() > 2 { 8 } else { 16 }, first);
    let mut separate = |out: &mut Vec<u8>| {
        written += 1;
        out.extend_from_slice(&[b',', if written & (per_line - 1) == 0 { b'\n' } else { b' ' }]);
    };
    if dtype.size() < 4 || dtype == DType::I32 {
        text::write_each(dtype, bytes, out, |out, _| separate(out));
    } else {
        text::write_each(dtype, bytes, out, |out, start| {
            finish_literal(dtype, out, start);
            separate(out);
        });
    }
    if written == header.count() {
        out.truncate(out.len().saturating_sub(2));
    }
}

/// Turns the decimal at the end of `out` into a literal of the type.
fn finish_literal(dtype: DType, out: &mut Vec<u8>, start: usize) {
    let named = match &out[start..] {
        b"nan" => "NAN",
        b"inf" => "INFINITY",
        b"-inf" => "-INFINITY",
        b"-9223372036854775808" => "INT64_MIN",
        _ if dtype == DType::F32 => return out.push(b'f'),
        _ => return out.extend((dtype.class() == Class::Unsigned).then_some(b'u')),
    };
    out.truncate(start);
    out.extend_from_slice(named.as_bytes());
}
