//! Spreading the plan for one GGUF file over several.

use super::{Plan, PlannedFile};
use crate::container::{GGUF, Metadata};
use crate::convention::{Split, Step};
use anyhow::{Result, ensure};

/// More than a tensor's record, note and padding take under the usual alignment.
const OVERHEAD: u64 = 320;

impl Plan {
    /// Fills each file up to `limit` bytes. A tensor that is larger gets one to itself.
    pub(super) fn split(self, limit: u64) -> Result<Self> {
        let Self { mut files, steps } = self;
        ensure!(files.len() == 1 && files[0].format == GGUF, "--split-size is for GGUF output");
        let tensors = steps.iter().map(|step| step.parts.len()).sum();
        let keys_alone = Self { files: vec![files.remove(0)], steps: Vec::new() };
        let (whole, mut used) = (&keys_alone.files[0], keys_alone.size(|_, _| true)?.unwrap_or(0) + OVERHEAD);
        let (mut index, mut placed): (usize, Vec<Step>) = (0, Vec::new());
        for step in steps {
            let size: u64 = step.parts.iter().map(|(_, part)| part.header.bytes() as u64 + OVERHEAD).sum();
            if used + size > limit && !placed.is_empty() {
                (index, used) = (index + 1, OVERHEAD);
            }
            used += size;
            placed.push(step.in_file(index));
        }
        for split in (0..=index).map(|own| Split { index: own, count: index + 1, tensors }) {
            let mut metadata = if split.index == 0 { whole.metadata.clone() } else { Metadata::default() };
            split.add_to(&mut metadata)?;
            files.push(PlannedFile::new(split.path(&whole.path), GGUF, metadata));
        }
        Ok(Self { files, steps: placed })
    }
}
