//! Arrays and `.npy` bytes, without the code that is being tested.

use half::{bf16, f16};

#[derive(Clone, Debug)]
pub struct Array {
    /// Such as `f4`. `V2` is bfloat16.
    pub kind: String,
    pub shape: Vec<usize>,
    pub fortran: bool,
    /// In C order.
    pub values: Vec<f64>,
}

pub fn encode(kind: &str, x: f64) -> Vec<u8> {
    match kind {
        "f2" => f16::from_f32(x as f32).to_le_bytes().into(),
        "V2" => bf16::from_f32(x as f32).to_le_bytes().into(),
        "f4" => (x as f32).to_le_bytes().into(),
        "f8" => x.to_le_bytes().into(),
        _ => (x as i128).to_le_bytes()[..kind[1..].parse().unwrap()].into(),
    }
}

pub fn decode(kind: &str, bytes: &[u8]) -> f64 {
    let bits = bytes.iter().rev().fold(0_u64, |bits, &byte| bits << 8 | u64::from(byte));
    let unused = 64 - 8 * bytes.len();
    match kind {
        "f2" => f16::from_bits(bits as u16).into(),
        "V2" => bf16::from_bits(bits as u16).into(),
        "f4" => f32::from_bits(bits as u32).into(),
        "f8" => f64::from_bits(bits),
        _ if kind.starts_with('i') => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

/// A `.npy` file whose dictionary is `text`.
pub fn with_header(text: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x02\x00", &(text.len() as u32).to_le_bytes()[..], text.as_bytes(), data].concat()
}

pub fn safetensors(tensors: &[(String, Array)]) -> Vec<u8> {
    let (mut header, mut data) = (serde_json::Map::new(), Vec::new());
    for (name, array) in tensors {
        let bits = 8 * array.kind[1..].parse::<usize>().unwrap();
        let dtype = format!("{}{bits}", array.kind[..1].to_uppercase().replace('V', "BF"));
        let start = data.len();
        data.extend(array.data());
        let record = serde_json::json!({"dtype": dtype, "shape": array.shape, "data_offsets": [start, data.len()]});
        header.insert(name.clone(), record);
    }
    let header = serde_json::Value::from(header).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

impl Array {
    pub fn filled(kind: &str, shape: &[usize], value: f64) -> Self {
        Self::new(kind, shape, &vec![value; shape.iter().product()])
    }

    /// The values are rounded to the type.
    pub fn new(kind: &str, shape: &[usize], values: &[f64]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len());
        let values = values.iter().map(|&x| decode(kind, &encode(kind, x))).collect();
        Self { kind: kind.into(), shape: shape.into(), fortran: false, values }
    }

    pub fn flat(kind: &str, values: &[f64]) -> Self {
        Self::new(kind, &[values.len()], values)
    }

    pub fn noise(kind: &str, shape: &[usize]) -> Self {
        let count = shape.iter().product();
        Self::new(kind, shape, &super::reference::noise(count as u64, count))
    }

    pub fn in_fortran(self, fortran: bool) -> Self {
        Self { fortran, ..self }
    }

    pub fn map(&self, kind: &str, function: impl Fn(f64) -> f64) -> Self {
        Self::new(kind, &self.shape, &Vec::from_iter(self.values.iter().map(|&x| function(x)))).in_fortran(self.fortran)
    }

    pub fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = self.shape.clone();
        index.iter_mut().rev().for_each(|len| (*len, position) = (position % *len, position / *len));
        index
    }

    /// Where the element at a C-order position is stored.
    fn place(&self, position: usize) -> usize {
        let reversed =
            || self.index_of(position).iter().zip(&self.shape).rev().fold(0, |place, (at, len)| place * len + at);
        if self.fortran { reversed() } else { position }
    }

    pub fn data(&self) -> Vec<u8> {
        let mut stored = self.values.clone();
        (0..stored.len()).for_each(|position| stored[self.place(position)] = self.values[position]);
        stored.iter().flat_map(|&x| encode(&self.kind, x)).collect()
    }

    /// The header is not padded, so the data is rarely aligned.
    pub fn npy(&self) -> Vec<u8> {
        let shape: String = self.shape.iter().map(|len| format!("{len},")).collect();
        let order = if self.fortran { "True" } else { "False" };
        with_header(
            &format!("{{'descr': '<{}', 'fortran_order': {order}, 'shape': ({shape})}}\n", self.kind),
            &self.data(),
        )
    }

    /// Reads the first array of `bytes`.
    pub fn parse(bytes: &[u8]) -> Self {
        assert!(bytes.starts_with(b"\x93NUMPY\x01\x00"));
        let (text, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
        let text = std::str::from_utf8(text).unwrap();
        let lens = text.split(['(', ')']).nth(1).unwrap().split(',').filter_map(|len| len.trim().parse().ok());
        let mut array =
            Self { kind: text[12..14].into(), shape: lens.collect(), fortran: text.contains("True"), values: vec![] };
        let size: usize = array.kind[1..].parse().unwrap();
        let value = |position| decode(&array.kind, &data[array.place(position) * size..][..size]);
        array.values = (0..array.shape.iter().product()).map(value).collect();
        array
    }

    /// Bit for bit, whatever the order on disk.
    #[track_caller]
    pub fn assert_is(&self, expected: &Self) {
        assert_eq!((&self.kind, &self.shape), (&expected.kind, &expected.shape));
        for (position, (&got, &want)) in self.values.iter().zip(&expected.values).enumerate() {
            assert!(super::reference::identical(got, want), "{got:?} for {want:?} at {:?}", self.index_of(position));
        }
    }
}
