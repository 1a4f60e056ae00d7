//! Writing a C header, in which each tensor is an array followed by its parameters.

use super::flat::Flat;
use super::{Step, Target};
use crate::engine::{Data, Engine, Phase, Sink};
use crate::format::{Format, c_header};
use crate::tensor::Header;
use anyhow::{Result, ensure};
use std::collections::HashSet;

/// The identifiers start with `file`.
pub fn write(engine: &Engine, target: &Target, file: &str, steps: &[Step], lone: bool) -> Result<()> {
    let (file, mut taken) = (c_header::identifier(file), HashSet::new());
    let names = steps.iter().map(|step| {
        let name = if lone { file.clone() } else { c_header::identifier(&format!("{file} {}", step.name)) };
        ensure!(taken.insert(name.clone()), "two tensors would both be called {name} in C; pick one with --tensor");
        Ok(name)
    });
    let names: Vec<String> = names.collect::<Result<_>>()?;
    let say = |text: &str| target.ordered.write(text.as_bytes());
    let array = |name: String, header: &Header, produce: &mut dyn FnMut(&Sink) -> Result<()>| {
        let [opening, closing] = c_header::brackets(&name, header);
        say(&opening)?;
        Flat::new(Format::C, header).write(engine, target, 0, |_, sink| produce(sink))?;
        say(&closing)
    };
    target.ordered.start_checksum();
    say(&c_header::prologue(&file))?;
    for (step, name) in steps.iter().zip(names) {
        let (header, codes) = (step.header(), step.codes.as_ref().filter(|_| step.parts.len() > 1));
        say(&c_header::description(&name, &header, codes.map(|codes| &codes.scheme)))?;
        let main = format!("{name}_{}", if step.codes.is_some() { "codes" } else { "data" });
        let Some(codes) = codes else {
            array(main, &header, &mut |sink| step.write(engine, &[sink]))?;
            continue;
        };
        // The parameters are found along with the codes, and wait in spools for their turn.
        let mut zero_point = None;
        let scale = Data::spooled(codes.scale.clone(), "scale".into(), |scales| {
            let all = |zeros: &Sink| array(main, &header, &mut |sink| step.write(engine, &[sink, scales, zeros]));
            Data::spooled(codes.zero_point(), "zero_point".into(), all).map(|data| zero_point = Some(data))
        })?;
        for data in [Some(scale), zero_point].into_iter().flatten() {
            array(format!("{name}_{}", data.label), &data.header, &mut |sink| data.copy(engine, Phase::Commit, sink))?;
        }
    }
    say(&c_header::epilogue(&file, target.ordered.checksum()))
}
