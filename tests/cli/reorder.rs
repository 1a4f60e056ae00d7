//! Changes of order, on tensors large enough to be cut into blocks.

use crate::common::Sandbox;
use crate::common::array::with_header;

#[test]
fn every_element_reaches_its_place() {
    let sandbox = Sandbox::new();
    for (size, shape) in [
        (4, &[2100, 530][..]),
        (4, &[3, 200_003]),
        (8, &[100_003, 3]),
        (8, &[33, 1, 70, 3, 47]),
        (8, &[2100, 2, 131]),
        (2, &[37, 50]),
        (1, &[17, 19, 33]),
    ] {
        // Each element is a hash of its place on disk.
        let element = |place: usize| (place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
        let (mut stored, mut expected, mut index) = (Vec::new(), Vec::new(), vec![0; shape.len()]);
        for position in 0..shape.iter().product() {
            stored.extend_from_slice(&element(position)[..size]);
            let place = index.iter().zip(shape).rev().fold(0, |place, (at, len)| place * len + at);
            expected.extend_from_slice(&element(place)[..size]);
            for (at, len) in index.iter_mut().zip(shape).rev() {
                *at = (*at + 1) % len;
                if *at > 0 {
                    break;
                }
            }
        }
        let x = with_header(&format!("{{'descr':'<u{size}','fortran_order':True,'shape':{shape:?}}}"), &stored);
        sandbox.write("x.npy", &x);
        assert!(sandbox.run("cast x.npy --format raw") == expected, "{shape:?}");
        // The header of a container shifts the chunks.
        assert!(sandbox.pipe("cast --format safetensors --threads 3", &x).ends_with(&expected), "{shape:?}");
    }
}
