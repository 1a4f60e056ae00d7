//! ggml's blocks against some that its own kernels made.

use crate::common::fixture;
use quantool::engine::{Backend, Engine};
use quantool::input::Input;
use quantool::kernel::Isa;
use quantool::kernel::ggml::{BlockEncoder, Weighting, decode, mean_squares};
use quantool::tensor::BlockType;

#[test]
fn stored_blocks_are_made_and_decoded_on_every_isa() {
    let engine = Engine::new(Isa::best(), Some(1), Backend::Cpu(Isa::best()), std::sync::Arc::new(()));
    let file = std::fs::read(fixture("kinds/blocks.gguf")).unwrap();
    let input = Input::of_region(&engine, file.into(), "", None).unwrap();
    let elements = |name: &str| -> Vec<f32> {
        let entry = input.entries.iter().find(|entry| entry.name == name).unwrap();
        let data = entry.supported().unwrap().elements().open(&engine).unwrap();
        data.to_vec(&engine, data.header.count()).unwrap()
    };
    let bytes = |name: &str| Vec::from_iter(elements(name).into_iter().map(|byte| byte as u8));
    let (x, importance) = (elements("x"), elements("importance").repeat(2));
    for isa in Isa::available() {
        for block in BlockType::written() {
            let (mut encoder, mut made) = (BlockEncoder::new(isa, block), bytes(block.name()));
            made.fill(0xff);
            assert_eq!(encoder.encode(&x, None, &mut made), None);
            assert_eq!(made, bytes(block.name()), "{block} on {isa:?}");
            let rows = mean_squares(isa, &x, 512);
            let weighting = Weighting { importance: &importance, of_rows: std::array::from_fn(|lane| rows[lane / 16]) };
            assert_eq!(encoder.encode(&x, Some(weighting), &mut made), None);
            assert_eq!(made, bytes(&format!("{block}.weighted")), "{block} on {isa:?}");
        }
        for block in BlockType::all() {
            let mut values = vec![0.0; x.len()];
            decode(isa, block, &bytes(block.name()), &mut values);
            let moment: f64 = values.iter().zip(0..).map(|(&value, at)| f64::from(value) * f64::from(at)).sum();
            assert_eq!(
                moment,
                input.metadata.text(&format!("moment.{block}")).unwrap().parse::<f64>().unwrap(),
                "{block}"
            );
        }
    }
}
