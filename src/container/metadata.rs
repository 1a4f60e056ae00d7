//! What a container says about itself, besides its tensors. Keys keep their order and values their type, so a format
//! that has both can be written back as it was.

use crate::kernel::decimal;
use crate::tensor::DType;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Metadata(Vec<(String, Arc<Value>)>);

#[derive(Clone, PartialEq)]
pub enum Value {
    /// Not every writer keeps to UTF-8.
    Text(Vec<u8>),
    /// One little-endian number or bool.
    Number(DType, Vec<u8>),
}

impl Value {
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(bytes) => String::from_utf8_lossy(bytes),
            Self::Number(dtype, bytes) => decimal::to_string(*dtype, bytes).into(),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| &**value)
    }

    /// The key moves to the end.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.retain(|(own, _)| own != key);
        self.0.push((key.into(), Arc::new(value.into())));
    }

    /// For the formats whose metadata is a map of strings. It is sorted, since their writers keep no order.
    pub fn to_strings(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(key, value)| (key.clone(), value.to_text().into())).collect()
    }

    pub fn of_strings(strings: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(strings.into_iter().map(|(key, text)| (key, Arc::new(Value::Text(text.into())))).collect())
    }
}
