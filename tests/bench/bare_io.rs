//! The least that a job can cost: `bare-io PASSES OUT_BYTES OUT IN...` reads each input `PASSES` times, and writes
//! `OUT_BYTES` along with the last pass. It computes nothing. A pipe is read once, and written in order.

use quantool::engine::os::{Map, preallocate, widen_pipe, write_at};
use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CHUNK: usize = 2 << 20;

fn is_pipe(file: &File) -> bool {
    widen_pipe(file);
    !file.metadata().is_ok_and(|metadata| metadata.is_file())
}

fn drain(mut pipe: &File) -> io::Result<()> {
    let mut bytes = vec![0; CHUNK];
    while pipe.read(&mut bytes)? > 0 {}
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let (passes, size, out): (usize, usize, File) = (args[1].parse()?, args[2].parse()?, File::create(&args[3])?);
    let (pipes, files): (Vec<File>, _) =
        args[4..].iter().map(File::open).collect::<Result<Vec<_>, _>>()?.into_iter().partition(is_pipe);
    let inputs: Vec<Map> = files.iter().map(|file| Map::new(file, "an input")).collect::<Result<_, _>>()?;
    let chunks = inputs.iter().map(|input| input.len()).fold(size, usize::max).div_ceil(CHUNK);
    let share = |len: usize, chunk: usize| {
        let step = len.div_ceil(chunks.max(1)).next_multiple_of(4096);
        len.min(chunk * step)..len.min((chunk + 1) * step)
    };
    preallocate(&out, 0..size as u64)?;
    let (next, in_order) = (AtomicUsize::new(0), is_pipe(&out));
    let work = || {
        let bytes = vec![1; share(size, 0).len()];
        while let Ok(job) = next.fetch_update(Relaxed, Relaxed, |job| (job < passes * chunks).then_some(job + 1)) {
            for input in &inputs {
                black_box(input[share(input.len(), job % chunks)].iter().fold(0, |sum, byte| sum ^ byte));
            }
            if job / chunks + 1 == passes {
                let range = share(size, job % chunks);
                let bytes = &bytes[..range.len()];
                let written =
                    if in_order { (&out).write_all(bytes) } else { write_at(&out, range.start as u64, bytes) };
                written.expect("the output has room");
            }
        }
    };
    let threads = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| drop(scope.spawn(work)));
        pipes.iter().try_for_each(drain)
    })?;
    Ok(())
}
