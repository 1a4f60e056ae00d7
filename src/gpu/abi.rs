//! What the host and the kernels agree on. Both include this file.

/// Each thread takes this many bytes of its first input: one vector load.
pub const THREAD_BYTES: usize = 16;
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
