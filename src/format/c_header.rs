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

/// Two headers of one name share a guard, so the second would be skipped in silence. The check behind the guard
/// makes that an error, unless their text has the same `checksum`.
pub fn epilogue(file: &str, checksum: u32) -> String {
    let (name, value) = (format!("QUANTOOL_{file}_CRC"), format!("0x{checksum:08x}"));
    format!(
        "\n#define {name} {value}\n#endif\n\n#if {name} != {value}\n\
         #error \"another header also defines {file}; write one of them with --name\"\n#endif\n"
    )
}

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
    // Macros, because in C a constant variable cannot size an array, and an enum may have only 16 bits.
    let define = |text: &mut String, suffix: &str, c_type: &str, value: &dyn std::fmt::Display| {
        _ = writeln!(text, "#define {name}_{suffix} (({c_type}){value})");
    };
    define(&mut text, "ndim", "size_t", &lens.len());
    define(&mut text, "count", "size_t", &header.count());
    lens.iter().enumerate().for_each(|(axis, len)| define(&mut text, &format!("dim{axis}"), "size_t", len));
    if let Some(scheme) = scheme {
        let ((lo, hi), grouping) = (scheme.range(), scheme.grouping);
        let axis =
            if grouping.is_per_tensor() { -1 } else { grouping.axis.unwrap_or(-1).rem_euclid(lens.len() as i64) };
        _ = writeln!(text, "/* value = (code - zero_point) * scale; {scheme} */");
        define(&mut text, "bits", "int32_t", &scheme.code.bits());
        define(&mut text, "lo", "int32_t", &lo);
        define(&mut text, "hi", "int32_t", &hi);
        define(&mut text, "axis", "int64_t", &axis);
        define(&mut text, "block", "int64_t", &grouping.block.map_or(0, |size| size.get()));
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
