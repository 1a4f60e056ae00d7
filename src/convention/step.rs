//! One tensor of a plan, with the parts of files that its planes go to.

use crate::container::{Entry, Original, Part};
use crate::encoding::{Planned, Role};
use anyhow::Result;
use std::sync::Arc;

pub struct Step {
    pub name: String,
    /// The size of what it reads.
    pub bytes: usize,
    pub planned: Planned,
    /// Each with the index of its file in the plan. A plane may go to two files.
    pub parts: Vec<(usize, Part)>,
}

impl Step {
    /// A step with no part yet.
    pub fn new(name: &str, planned: Planned) -> Self {
        // A list that grows starts with room for four, which adds up over many small tensors.
        let parts = Vec::with_capacity(planned.planes.iter().count());
        Self { name: name.into(), bytes: 0, planned, parts }
    }

    /// Copies an entry byte for byte.
    pub fn verbatim(entry: &Entry, original: &Arc<Original>, action: String) -> Result<Self> {
        let mut step = Self::new(&entry.name, Planned::copy(action, &original.bytes.clone().into())?);
        step.store(0, Role::Elements, &[&entry.name]).original = Some(original.clone());
        Ok(step)
    }

    /// Sends the plane `role`, as it is planned by now, to `file`. Its `name` there is given in pieces, of which the first
    /// stands for the tensor.
    pub fn store(&mut self, file: usize, role: Role, name: &[&str]) -> &mut Part {
        let part = Part::plain(name.concat(), self.planned.planes[role].clone());
        self.parts.push((file, Part { role, encoding: self.planned.encoding, tensor_name_len: name[0].len(), ..part }));
        &mut self.parts.last_mut().expect("one was just added").1
    }

    pub fn in_file(mut self, file: usize) -> Self {
        self.parts.iter_mut().for_each(|part| part.0 = file);
        self
    }
}
