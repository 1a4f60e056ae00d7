//! A header for C99 and C++. Users' text reaches it only through [`identifier`].

use super::format::SourceCode;
use super::{Format, Margins, Part, Piece, Sequence, WordForm, Writer};
use crate::encoding::{Encoding, Role};
use crate::kernel::decimal;
use crate::tensor::{BlockType, Class, CodeType, DType, Header, Order, Scheme};
use anyhow::{Result, ensure};
use std::collections::HashSet;
use std::fmt::Write;

pub(super) static FORMAT: Format = Format {
    name: "c",
    extensions: &["h", "hpp"],
    keeps_order: false,
    holds_blocks: true,
    takes_small: |_| true,
    reader: None,
    writer: Some(Writer::Sequence(Sequence {
        margins,
        spell: Some(spell),
        size: |_| None,
        packs: false,
        words: Some(WordForm::Integers),
        source_code: Some(SourceCode { identifier, prologue, derived, epilogue }),
    })),
};

/// What all the identifiers of the tensor that `part` belongs to start with.
fn tensor_name(part: &Part, stem: &str) -> String {
    identifier(&format!("{stem} {}", &part.name[..part.tensor_name_len]))
}

/// Letters, digits and single underscores, starting with a letter.
fn identifier(name: &str) -> String {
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
fn epilogue(file: &str, checksum: u32) -> String {
    let (name, value) = (format!("QUANTOOL_{file}_CRC"), format!("0x{checksum:08x}"));
    format!(
        "\n#define {name} {value}\n#endif\n\n#if {name} != {value}\n\
         #error \"another header also defines {file}; write one of them with --name\"\n#endif\n"
    )
}

fn prologue(parts: &[&Part], stem: &str) -> Result<String> {
    let mut taken = HashSet::new();
    for name in parts.iter().filter(|part| part.role == Role::Elements).map(|part| tensor_name(part, stem)) {
        ensure!(taken.insert(name.clone()), "two tensors would both be called {name} in C; pick one with --tensor");
    }
    Ok(format!(
        "/* Written by quantool. Arrays are in C order. */\n#ifndef QUANTOOL_{stem}_H\n#define QUANTOOL_{stem}_H\n\n\
         #include <stddef.h>\n#include <stdint.h>\n{}",
        if parts.iter().any(|part| part.role == Role::Elements && written_as(part.header.dtype).is_float()) {
            NOT_FINITE
        } else {
            ""
        }
    ))
}

/// math.h needs a C library, and MSVC does not take its NAN as a constant.
const NOT_FINITE: &str = "
#ifndef QUANTOOL_NAN
#if defined(__GNUC__) || defined(__clang__)
#define QUANTOOL_INFINITY __builtin_inff()
#define QUANTOOL_NAN __builtin_nanf(\"\")
#else
#define QUANTOOL_INFINITY ((float)(1e300 * 1e300))
#define QUANTOOL_NAN ((float)(QUANTOOL_INFINITY * 0.0f))
#endif
#endif
";

/// C reads -2147483648 as the negation of a number that int cannot hold.
const INT32_MIN: &str = "(-2147483647 - 1)";

/// Scales that are all powers of two get their exponents too, for kernels that shift.
fn derived(part: &Part, stem: &str, scales: &[f64]) -> Option<String> {
    let exponent = |scale: &f64| {
        (scale.is_normal() && scale.to_bits() << 12 == 0).then(|| ((scale.to_bits() >> 52) as i32 - 1023).to_string())
    };
    let (name, shifts) = (tensor_name(part, stem), scales.iter().map(exponent).collect::<Option<Vec<String>>>()?);
    let lines = Vec::from_iter(shifts.chunks(16).map(|line| line.join(", "))).join(",\n");
    let declaration = match part.header.shape() {
        [] => format!("#define {name}_shift ((int32_t){lines})"),
        _ => format!("static const int32_t {name}_shift[{}] = {{\n{lines}\n}};", shifts.len()),
    };
    (!shifts.is_empty()).then(|| format!("/* scale = 2^shift */\n{declaration}\n"))
}

/// The shape of the tensor `name` and, for codes, their scheme.
fn description(name: &str, header: &Header, scheme: Option<Scheme>) -> String {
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
        let formula = match scheme.code {
            CodeType::NVFP4 => "code * (scale * tensor_scale), or scale / global_scale",
            code if code.float.is_some() => "code * scale",
            _ => "(code - zero_point) * scale",
        };
        _ = writeln!(text, "/* value = {formula}; {scheme} */");
        define(&mut text, "bits", "int32_t", &scheme.code.bits());
        if scheme.code.float.is_none() {
            define(&mut text, "lo", "int32_t", &lo.to_string().replace("-2147483648", INT32_MIN));
            define(&mut text, "hi", "int32_t", &hi);
        }
        grouping.block_rows.inspect(|rows| define(&mut text, "block_rows", "int64_t", rows));
        define(&mut text, "axis", "int64_t", &axis);
        define(&mut text, "block", "int64_t", &grouping.block.map_or(0, |size| size.get()));
    }
    text
}

/// The shape of the values that the blocks stand for, and the sizes of the blocks.
fn block_description(name: &str, part: &Part, block: BlockType) -> String {
    let values = Header::new(DType::F32, part.shape(), Order::C).expect("the blocks were made from such a tensor");
    let mut text = description(name, &values, None) + &format!("/* The data is in ggml's {block} blocks. */\n");
    let count = values.count() / block.values();
    for (suffix, value) in [("block", block.values()), ("block_bytes", block.bytes()), ("blocks", count)] {
        _ = writeln!(text, "#define {name}_{suffix} ((size_t){value})");
    }
    text
}

/// C has no floats of under 32 bits, so those are written as their bits.
fn written_as(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::U16 } else { dtype.as_bits() }
}

/// The declaration of a part, behind that of its tensor if it is the first. A 0-d part is a plain constant.
fn margins(part: &Part, stem: &str) -> Margins {
    let (name, header, scheme) = (tensor_name(part, stem), &part.header, part.encoding.scheme());
    let described = (part.role == Role::Elements).then(|| match part.encoding {
        Encoding::Ggml(block) => block_description(&name, part, block),
        _ => description(
            &name,
            part.words.as_deref().map_or(header, |(_, values)| values),
            scheme.filter(|_| part.note.is_some()),
        ),
    });
    let words = part.words.as_deref().map(|(wide, _)| {
        format!("#define {name}_word_bits ((size_t){})\n#define {name}_words ((size_t){})\n", wide.bits, header.count())
    });
    let described = described.map(|text| text + &words.unwrap_or_default());
    let c_type = match written_as(header.dtype) {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::Bool => "uint8_t".into(),
        integer => format!("{integer}_t"),
    };
    let plane = if scheme.is_some() { part.role.name() } else { "data" };
    let (opening, closing) = match header.count() {
        _ if header.shape().is_empty() => (" = ".into(), ";\n"),
        // C has no empty arrays.
        0 => ("[1] = {0".into(), "};\n"),
        count => (format!("[{count}] = {{\n"), "\n};\n"),
    };
    let before = format!("{}static const {c_type} {name}_{plane}{opening}", described.unwrap_or_default());
    Margins { before: before.into(), after: closing.into() }
}

fn spell(Piece { part, first, bytes }: Piece, out: &mut Vec<u8>) {
    let dtype = written_as(part.header.dtype);
    let (per_line, mut written) = (if dtype.size() > 2 { 8 } else { 16 }, first);
    let mut separate = |out: &mut Vec<u8>| {
        written += 1;
        out.extend_from_slice(&[b',', if written & (per_line - 1) == 0 { b'\n' } else { b' ' }]);
    };
    if dtype.size() < 4 {
        decimal::write_each(dtype, bytes, out, |out, _| separate(out));
    } else {
        decimal::write_each(dtype, bytes, out, |out, start| {
            finish_literal(dtype, out, start);
            separate(out);
        });
    }
    if written == part.header.count() {
        out.truncate(out.len().saturating_sub(2));
    }
}

/// Turns the decimal at the end of `out` into a literal of the type.
fn finish_literal(dtype: DType, out: &mut Vec<u8>, start: usize) {
    let named = match &out[start..] {
        b"nan" => "QUANTOOL_NAN",
        b"inf" => "QUANTOOL_INFINITY",
        b"-inf" => "-QUANTOOL_INFINITY",
        b"-2147483648" => INT32_MIN,
        b"-9223372036854775808" => "INT64_MIN",
        _ if dtype == DType::F32 => return out.push(b'f'),
        _ => return out.extend((dtype.class() == Class::Unsigned).then_some(b'u')),
    };
    out.truncate(start);
    out.extend_from_slice(named.as_bytes());
}
