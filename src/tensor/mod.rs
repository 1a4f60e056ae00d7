//! The words that every other module describes a tensor with: its type, shape, order and groups. No data lives here.

mod block_type;
mod code_type;
mod dtype;
mod groups;
mod header;
mod small_float;
mod spread;

pub use block_type::BlockType;
pub use code_type::{CodeType, WideWord, WordType};
pub use dtype::{Class, DType, Precision};
pub use groups::{Grouping, Groups, Scheme};
pub use header::{Header, MAX_DIMENSIONS, Order, bracketed, broadcast};
pub use small_float::{Facts, SmallFloat};
pub use spread::{Form, Span, Spread};
