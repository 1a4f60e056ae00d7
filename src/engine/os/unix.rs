//! Descriptors, ownership and signals on Unix.

use super::{map::MAPS, pending::LEFTOVERS};
use libc::{SIGBUS, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, c_int, c_void, siginfo_t};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{File, Metadata};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::{io, mem, path::Path, ptr};

const FATAL: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Unbuffered, unlike `io::stdin`.
pub fn stdin() -> io::Result<File> {
    duplicate(io::stdin().as_fd())
}

pub fn stdout() -> io::Result<File> {
    duplicate(io::stdout().as_fd())
}

fn duplicate(descriptor: BorrowedFd) -> io::Result<File> {
    descriptor.try_clone_to_owned().map(File::from)
}

pub fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    file.read_exact_at(out, offset)
}

pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// `other` is a path, or `-` for standard input.
pub fn is_same_file(path: &Path, other: &Path) -> bool {
    let other = if other == Path::new("-") { stdin().and_then(|file| file.metadata()) } else { other.metadata() };
    matches!((path.metadata(), other), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

/// Whether `file` is regular and empty, and writes go where they are aimed, as after a shell's `>`.
pub fn is_blank_file(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0)
        && rustix::fs::tell(file) == Ok(0)
        && rustix::fs::fcntl_getfl(file).is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::APPEND))
}

/// Only root may give a file away, so the group is tried by itself.
pub fn keep_owner(file: &File, old: &Metadata) {
    _ = fchown(file, None, Some(old.gid()));
    _ = fchown(file, Some(old.uid()), None);
}

/// Calibration may read thousands of files, and a model folder write as many.
pub fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.or(Some(10240)), ..limit });
}

/// Makes a signal remove the temporary files that have names, and a mapped file that shrinks an error.
pub fn handle_signals() {
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        libc::signal(SIGXFSZ, libc::SIG_IGN);
        for signal in FATAL.into_iter().chain([SIGBUS]) {
            let (mut action, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
            action.sa_sigaction = on_signal as extern "C" fn(_, _, _) as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(signal, &action, &mut old);
            // `nohup` and background jobs ask for signals to stay ignored.
            if old.sa_sigaction == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, each call is async-signal-safe, and no lock is waited for.
    unsafe {
        for path in LEFTOVERS.try_read().iter().flat_map(|paths| paths.iter()) {
            libc::unlink(path.as_ptr());
        }
        if signal == SIGBUS
            && let Ok(maps) = MAPS.try_read()
            && let Some((_, message)) = maps.iter().find(|(range, _)| range.contains(&(*info).si_addr().addr()))
        {
            libc::write(2, message.as_ptr().cast(), message.len());
            libc::_exit(2);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Runs `work` with the fatal signals put off until it is done.
pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: both sets are initialised before they are read.
    unsafe {
        let (mut fatal, mut old): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigemptyset(&mut fatal);
        for signal in FATAL {
            libc::sigaddset(&mut fatal, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &fatal, &mut old);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut());
        result
    }
}
