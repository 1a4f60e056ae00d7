//! Numbers as decimal text. A float is written in the shortest form that reads back as itself.

use super::scalar::{f32_to_bf16, f32_to_f16, to_f32_sticky};
use crate::tensor::DType;
use bytemuck::Pod;
use half::{bf16, f16};
use std::sync::{LazyLock, OnceLock};

pub fn to_string(dtype: DType, element: &[u8]) -> String {
    let mut text = Vec::new();
    write_each(dtype, element, &mut text, |_, _| {});
    String::from_utf8_lossy(&text).into_owned()
}

/// Appends each element of `bytes`, and then calls `after` with where its text starts.
#[inline(always)]
pub fn write_each(dtype: DType, bytes: &[u8], out: &mut Vec<u8>, mut after: impl FnMut(&mut Vec<u8>, usize)) {
    macro_rules! each {
        ($write:expr) => {
            write_all(bytes, out, $write, &mut after)
        };
    }
    match dtype {
        DType::Bool => each!(|x: u8, out| out.push(b'0' + u8::from(x != 0))),
        DType::I8 | DType::U8 => {
            let table = &BYTES[usize::from(dtype == DType::I8)];
            each!(|x: u8, out| table[usize::from(x)].write(out))
        }
        DType::I16 => each!(integer::<i16>),
        DType::I32 => each!(integer::<i32>),
        DType::I64 => each!(integer::<i64>),
        DType::U16 => each!(integer::<u16>),
        DType::U32 => each!(integer::<u32>),
        DType::U64 => each!(integer::<u64>),
        DType::F16 | DType::BF16 => {
            let table = &HALVES[usize::from(dtype == DType::BF16)];
            each!(|x: u16, out| table[usize::from(x)].get_or_init(|| shortest_half(dtype, x)).write(out))
        }
        // These are exact, since a shorter number that only rounds to the value would mislead.
        DType::Small(small) => {
            let mut values = [0.0_f64; 256];
            super::small::load(
                super::Isa::best(),
                small,
                &std::array::from_fn::<u8, 256, _>(|code| code as u8),
                &mut values,
            );
            each!(|x: u8, out| float(values[usize::from(x)], out))
        }
        DType::F32 => each!(float::<f32>),
        DType::F64 => each!(float::<f64>),
    }
}

#[inline(always)]
fn write_all<V: Pod>(
    bytes: &[u8],
    out: &mut Vec<u8>,
    write: impl Fn(V, &mut Vec<u8>),
    after: &mut impl FnMut(&mut Vec<u8>, usize),
) {
    for element in bytes.chunks_exact(size_of::<V>()) {
        let start = out.len();
        write(bytemuck::pod_read_unaligned(element), out);
        after(out, start);
    }
}

fn integer<I: itoa::Integer>(x: I, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(x).as_bytes());
}

fn float<F: zmij::Float>(x: F, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(x);
    out.extend_from_slice(if text == "NaN" { b"nan" } else { text.as_bytes() });
}

/// Text of at most `N` bytes, which is copied whole and then cut, so that its length costs no branch.
struct Short<const N: usize>([u8; N], u8);

impl<const N: usize> Short<N> {
    fn of(write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let (mut text, mut bytes) = (Vec::new(), [0; N]);
        write(&mut text);
        bytes[..text.len()].copy_from_slice(&text);
        Self(bytes, text.len() as u8)
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + usize::from(self.1);
        out.extend_from_slice(&self.0);
        out.truncate(end);
    }
}

/// The text of every uint8, and of every int8.
static BYTES: LazyLock<[[Short<4>; 256]; 2]> = LazyLock::new(|| {
    let of = |value: fn(usize) -> i16| std::array::from_fn(|byte| Short::of(|out| integer(value(byte), out)));
    [of(|byte| byte as i16), of(|byte| (byte as i8).into())]
});

/// The text of each float16, and of each bfloat16, that has been met.
static HALVES: [LazyLock<Vec<OnceLock<Short<24>>>>; 2] =
    [const { LazyLock::new(|| (0..1 << 16).map(|_| OnceLock::new()).collect()) }; 2];

fn shortest_half(dtype: DType, bits: u16) -> Short<24> {
    let (exact, to_half): (f64, fn(f32) -> u16) = match dtype {
        DType::F16 => (f16::from_bits(bits).into(), f32_to_f16),
        _ => (bf16::from_bits(bits).into(), f32_to_bf16),
    };
    let candidates = (0..5).filter_map(|decimals: i32| {
        let text = format!("{:.*e}", decimals as usize, exact.abs());
        let (digits, exponent) = text.split_once('e')?;
        let (digits, exponent) =
            (digits.replace('.', "").parse::<u32>().ok()?, exponent.parse::<i32>().ok()? - decimals);
        // Above a power of two the gap is twice as wide, so the next decimal up may fit where the nearest does not.
        Some([digits, digits + 1].map(|digits| format!("{digits}e{exponent}").parse().unwrap_or(exact).copysign(exact)))
    });
    let shortest = candidates.flatten().find(|&decimal| to_half(to_f32_sticky(decimal)) == bits);
    Short::of(|out| float(shortest.unwrap_or(exact), out))
}
