//! The numbers, strings and lists that a GGUF header is made of.

use crate::container::{List, Texts, Value};
use crate::engine::Region;
use crate::tensor::DType::{self, *};
use anyhow::{Context, Result, bail, ensure};
use std::io::{BufReader, Read};

/// No count is believed beyond the bytes that are left of this, so memory is bounded by the size of the header.
const MAX_HEADER: usize = 256 << 20;
const MAX_NESTING: usize = 8;

const TEXT: u32 = 8;
const LIST: u32 = 9;
const NUMBERS: [(u32, DType); 11] =
    [(0, U8), (1, I8), (2, U16), (3, I16), (4, U32), (5, I32), (6, F32), (7, Bool), (10, U64), (11, I64), (12, F64)];

pub struct WireReader {
    reader: BufReader<Region>,
    pub position: usize,
    len: usize,
}

impl WireReader {
    pub fn new(file: &Region) -> Self {
        Self { reader: BufReader::new(file.clone()), position: 0, len: file.len() }
    }

    /// Checks that `count` items of at least `size` bytes can follow.
    fn room_for(&self, count: u64, size: usize) -> Result<usize> {
        let end = count.saturating_mul(size as u64).saturating_add(self.position as u64);
        ensure!(end <= self.len as u64, "it needs more than the {} bytes that the file has", self.len);
        ensure!(end <= MAX_HEADER as u64, "it is over the limit of {} MiB", MAX_HEADER >> 20);
        Ok(count as usize)
    }

    fn fill(&mut self, out: &mut [u8]) -> Result<()> {
        self.position += self.room_for(out.len() as u64, 1)?;
        Ok(self.reader.read_exact(out)?)
    }

    fn bytes(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        let mut bytes = [0; 4];
        self.fill(&mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    pub fn u64(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// The number of items that follow, each of at least `size` bytes.
    pub fn count(&mut self, size: usize) -> Result<usize> {
        let count = self.u64()?;
        self.room_for(count, size)
    }

    fn text(&mut self) -> Result<Vec<u8>> {
        let len = self.count(1)?;
        self.bytes(len)
    }

    pub fn name(&mut self) -> Result<String> {
        String::from_utf8(self.text()?).ok().context("a name is not UTF-8")
    }

    pub fn value(&mut self) -> Result<Value> {
        Ok(match self.u32()? {
            TEXT => Value::Text(self.text()?),
            LIST => Value::List(self.list(1)?),
            id => Value::Number(number_type(id)?, self.bytes(number_type(id)?.size())?),
        })
    }

    fn list(&mut self, depth: usize) -> Result<List> {
        ensure!(depth <= MAX_NESTING, "lists are nested more than {MAX_NESTING} deep");
        Ok(match self.u32()? {
            TEXT => {
                let (mut texts, mut text) = (Texts::default(), Vec::new());
                for _ in 0..self.count(8)? {
                    text.resize(self.count(1)?, 0);
                    self.fill(&mut text)?;
                    texts.push(&[&text]);
                }
                List::Texts(texts)
            }
            LIST => List::Lists((0..self.count(12)?).map(|_| self.list(depth + 1)).collect::<Result<_>>()?),
            id => {
                let dtype = number_type(id)?;
                let count = self.count(dtype.size())?;
                List::Numbers(dtype, self.bytes(count * dtype.size())?)
            }
        })
    }
}

fn number_type(id: u32) -> Result<DType> {
    match NUMBERS.iter().find(|known| known.0 == id) {
        Some(&(_, dtype)) => Ok(dtype),
        None => bail!("a value has the unknown type {id}"),
    }
}

fn number_id(dtype: DType) -> u32 {
    NUMBERS.iter().find(|known| known.1 == dtype).expect("metadata has only GGUF's types").0
}

#[derive(Default)]
pub struct WireWriter(pub Vec<u8>);

impl WireWriter {
    pub fn u32(&mut self, value: u32) {
        self.0.extend(value.to_le_bytes());
    }

    pub fn u64(&mut self, value: usize) {
        self.0.extend((value as u64).to_le_bytes());
    }

    pub fn text(&mut self, text: &[u8]) {
        self.u64(text.len());
        self.0.extend(text);
    }

    pub fn value(&mut self, value: &Value) {
        match value {
            Value::Text(text) => {
                self.u32(TEXT);
                self.text(text);
            }
            Value::Number(dtype, bytes) => {
                self.u32(number_id(*dtype));
                self.0.extend(bytes);
            }
            Value::List(list) => {
                self.u32(LIST);
                self.list(list);
            }
        }
    }

    fn list(&mut self, list: &List) {
        self.u32(match list {
            List::Texts(_) => TEXT,
            List::Numbers(dtype, _) => number_id(*dtype),
            List::Lists(_) => LIST,
        });
        self.u64(list.count());
        match list {
            List::Texts(texts) => texts.iter().for_each(|text| self.text(text)),
            List::Numbers(_, bytes) => self.0.extend(bytes),
            List::Lists(lists) => lists.iter().for_each(|list| self.list(list)),
        }
    }
}
