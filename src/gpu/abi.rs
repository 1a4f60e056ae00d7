//! What the host and the kernels agree on. Both include this file.

/// How many elements a thread takes: one vector load or store.
pub const fn share<T>() -> usize {
    16 / size_of::<T>()
}

/// Quantizing has more settings to read, which a larger share spreads.
pub const QUANTIZE_SHARE: usize = 8;
pub const INPUTS: usize = 4;

/// The first argument of every kernel. Each buffer is aligned, and padded with zeros to a whole thread's share.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Buffers {
    pub inputs: [u64; INPUTS],
    pub out: u64,
    /// A `u32` that a kernel sets if a value has no code.
    pub refused: u64,
    pub threads: u32,
    /// The bytes of one output element.
    pub out_size: u32,
    /// Which inputs hold one value for all elements.
    pub single: [bool; INPUTS],
}

/// The type of codes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Integer {
    pub size: u8,
    pub signed: bool,
}
