//! The least that a file-to-file job can cost: `bare-io PASSES OUT_BYTES OUT IN...` reads each
//! input `PASSES` times, and writes `OUT_BYTES` along with the last pass. It computes nothing.

use quantool::engine::os::{Map, preallocate, write_at};
use std::fs::File;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CHUNK: usize = 2 << 20;

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let (passes, size, out): (usize, usize, File) = (args[1].parse()?, args[2].parse()?, File::create(&args[3])?);
    let inputs: Vec<Map> = args[4..].iter().map(|path| Map::new(&File::open(path)?, path)).collect::<Result<_, _>>()?;
    let chunks = inputs.iter().map(|input| input.len()).fold(size, usize::max).div_ceil(CHUNK);
    let share = |len: usize, chunk: usize| {
        let step = len.div_ceil(chunks).next_multiple_of(4096);
        len.min(chunk * step)..len.min((chunk + 1) * step)
    };
    preallocate(&out, 0..size as u64)?;
    let next = AtomicUsize::new(0);
    let work = || {
        let bytes = vec![1; share(size, 0).len()];
        while let Ok(job) = next.fetch_update(Relaxed, Relaxed, |job| (job < passes * chunks).then_some(job + 1)) {
            for input in &inputs {
                black_box(input[share(input.len(), job % chunks)].iter().fold(0, |sum, byte| sum ^ byte));
            }
            if job / chunks + 1 == passes {
                let range = share(size, job % chunks);
                write_at(&out, range.start as u64, &bytes[..range.len()]).expect("the disk has room");
            }
        }
    };
    let threads = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    Ok(())
}
