//! LiteRT's `.tflite`, read only: its constants, and the parameters of what it computes.
//!
//! Fields are asked for by their number in LiteRT's `schema.fbs`.

use super::entry::stored_array;
use super::{Contents, Entry, Format, Reader};
use crate::encoding::{Auxiliary, Parameters, Tensor};
use crate::engine::{Array, Engine, Region};
use crate::tensor::{CodeType, DType, Header, Order};
use anyhow::{Context, Result, ensure};
use flatbuffers::{Follow, ForwardsUOffset, InvalidFlatbuffer, Table, Vector, Verifiable, Verifier, VerifierOptions};
use std::collections::HashSet;

pub(super) static FORMAT: Format = Format {
    name: "tflite",
    extensions: &["tflite"],
    keeps_order: false,
    holds_blocks: false,
    takes_small: |_| false,
    reader: Some(Reader::Container { recognizes: |start| start.get(4..8) == Some(b"TFL3"), read }),
    writer: None,
};

const INT4: i8 = 17;
const TYPES: [(i8, DType); 14] = {
    use DType::*;
    [
        (0, F32),
        (1, F16),
        (2, I32),
        (3, U8),
        (4, I64),
        (6, Bool),
        (7, I16),
        (9, I8),
        (10, F64),
        (12, U64),
        (15, U32),
        (16, U16),
        (INT4, I8),
        (18, BF16),
    ]
};

/// A table of any type, whose fields are verified as they are asked for.
#[derive(Clone, Copy)]
struct AnyTable<'a>(Table<'a>);

impl<'a> Follow<'a> for AnyTable<'a> {
    type Inner = Self;

    unsafe fn follow(buffer: &'a [u8], place: usize) -> Self {
        // SAFETY: the caller vouches for a table at this place.
        Self(unsafe { Table::new(buffer, place) })
    }
}

impl Verifiable for AnyTable<'_> {
    fn run_verifier(verifier: &mut Verifier, place: usize) -> Result<(), InvalidFlatbuffer> {
        verifier.visit_table(place).map(|table| _ = table.finish())
    }
}

impl<'a> AnyTable<'a> {
    fn get<T: Follow<'a> + Verifiable + 'a>(self, field: u16) -> Result<Option<T::Inner>> {
        let (slot, options) = (flatbuffers::field_index_to_field_offset(field), VerifierOptions::default());
        let mut verifier = Verifier::new(&options, self.0.buf());
        let verified =
            verifier.visit_table(self.0.loc()).and_then(|table| table.visit_field::<T>("field", slot, false));
        ensure!(verified.is_ok(), "it is damaged or truncated: an offset leads out of the file");
        // SAFETY: this very field was just verified as a `T`.
        Ok(unsafe { self.0.get::<T>(slot, None) })
    }

    fn list<T: Follow<'a> + 'a>(self, field: u16) -> Result<Vec<T::Inner>>
    where
        Vector<'a, T>: Verifiable,
    {
        Ok(self.get::<ForwardsUOffset<Vector<T>>>(field)?.iter().flat_map(Vector::iter).collect())
    }

    fn children(self, field: u16) -> Result<Vec<Self>> {
        self.list::<ForwardsUOffset<AnyTable>>(field)
    }
}

/// The bytes of a buffer: within the FlatBuffer or, in a large model, behind it.
fn data_of(buffer: AnyTable, file: &Region) -> Result<Region> {
    let inside = buffer.get::<ForwardsUOffset<Vector<u8>>>(0)?.map(|data| data.bytes()).filter(|data| !data.is_empty());
    let (start, len) = match inside {
        Some(data) => ((data.as_ptr().addr() - buffer.0.buf().as_ptr().addr()) as u64, data.len() as u64),
        None => (buffer.get::<u64>(1)?.unwrap_or(0), buffer.get::<u64>(2)?.unwrap_or(0)),
    };
    ensure!(start.saturating_add(len) <= file.len() as u64, "its data lies outside the file, which may be truncated");
    Ok(file.slice(start as usize..(start + len) as usize))
}

fn parameters(
    quantization: AnyTable,
    code: Option<CodeType>,
    rank: usize,
    label: &str,
) -> Result<Option<Result<Parameters, String>>> {
    let (scales, mut zeros) = (quantization.list::<f32>(2)?, quantization.list::<i64>(3)?);
    let has_details = quantization.get::<u8>(4)?.is_some_and(|kind| kind > 0);
    let Some(code) = code.filter(|_| !has_details) else {
        return Ok((has_details || !scales.is_empty())
            .then(|| Err(format!("{label} is quantized in a way that cannot be decoded"))));
    };
    // Old converters give one zero point for all channels, and a bias the axis of its weights.
    zeros.resize(scales.len(), zeros.first().copied().unwrap_or(0));
    let axis = if rank == 1 { 0 } else { quantization.get::<i32>(6)?.unwrap_or(0) };
    let array = |dtype: DType, bytes: &[u8]| Array::in_memory(Header::flat(dtype, scales.len()), label, bytes.into());
    let zeros = array(DType::I64, bytemuck::cast_slice(&zeros)).converted(code.storage());
    let found = || {
        Parameters::of_model(code, array(DType::F32, bytemuck::cast_slice(&scales)), Some(zeros), axis.into(), None)
            .map(Ok)
    };
    (!scales.is_empty()).then(found).transpose()
}

fn add_tensor(
    tensor: AnyTable,
    name: &str,
    buffers: &[AnyTable],
    file: &Region,
    label: &str,
    contents: &mut Contents,
) -> Result<()> {
    let (kind, label) = (tensor.get::<i8>(1)?.unwrap_or(0), format!("{label}: {name}"));
    let dtype = TYPES.iter().find(|known| known.0 == kind).map(|known| known.1);
    let (lens, code) =
        (tensor.list::<i32>(0)?, if kind == INT4 { Some(CodeType::INT4) } else { dtype.and_then(CodeType::filling) });
    let quantization = tensor.get::<ForwardsUOffset<AnyTable>>(4)?.filter(|_| !dtype.is_some_and(DType::is_float));
    let parameters = quantization.map(|node| parameters(node, code, lens.len(), &label)).transpose()?.flatten();
    let buffer = buffers.get(tensor.get::<u32>(2)?.unwrap_or(0) as usize);
    let stored = data_of(*buffer.context("its buffer does not exist")?, file)?;
    if stored.is_empty() {
        contents.activations.extend(parameters.and_then(Result::ok).map(|parameters| (name.into(), parameters)));
        return Ok(());
    }
    let Some(dtype) = dtype.filter(|_| matches!(tensor.get::<ForwardsUOffset<AnyTable>>(6), Ok(None))) else {
        let tensor = Err(format!("sparse tensors, and those of LiteRT's type {kind}, are not supported"));
        contents.entries.push(Entry { name: name.into(), tensor, original: None });
        return Ok(());
    };
    let header = Header::new(dtype, lens.into_iter().map(usize::try_from).collect::<Result<_, _>>()?, Order::C)?;
    let values = stored_array(header, label.into(), stored, kind == INT4)?;
    let tensor = match parameters {
        Some(Ok(parameters)) => parameters.attach_to(&values).context("its parameters")?,
        Some(Err(reason)) => Tensor { auxiliary: Some(Auxiliary::Undecoded(reason.into())), ..values.into() },
        None => values.into(),
    };
    contents.entries.push(Entry::new(name.into(), tensor));
    Ok(())
}

fn read(engine: &Engine, file: &Region, label: &str) -> Result<Contents> {
    file.visit(engine, 0..file.len(), |bytes| {
        let model = flatbuffers::root::<AnyTable>(bytes).ok().context("it is damaged or truncated")?;
        let (buffers, mut contents, mut names) = (model.children(4)?, Contents::default(), HashSet::new());
        for (graph, tensors) in model.children(2)?.into_iter().map(|graph| graph.children(0)).enumerate() {
            for (index, tensor) in tensors?.into_iter().enumerate() {
                // Names are optional, and need not differ.
                let own = tensor.get::<ForwardsUOffset<&str>>(3)?.unwrap_or_default();
                let name =
                    if !own.is_empty() && names.insert(own) { own.into() } else { format!("{own}#{graph}.{index}") };
                add_tensor(tensor, &name, &buffers, file, label, &mut contents).context(name)?;
            }
        }
        Ok(contents)
    })
}
