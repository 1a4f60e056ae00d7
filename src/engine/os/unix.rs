//! Descriptors, ownership and signals on Unix.

use super::notices::{LEFTOVERS, MAPS};
use libc::{SIGBUS, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, c_int, c_void, siginfo_t};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{File, Metadata, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::sync::LazyLock;
use std::{io, mem, path::Path, ptr};

const FATAL: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Unbuffered, unlike `io::stdin`.
pub fn stdin() -> io::Result<File> {
    duplicate(io::stdin().as_fd())
}

pub fn stdout() -> io::Result<File> {
    if rustix::fs::fcntl_getfl(io::stdout())? & OFlags::RWMODE == OFlags::RDONLY {
        return Err(io::Error::other("it is closed; redirect it, or name a file with -o"));
    }
    duplicate(io::stdout().as_fd())
}

/// Rust's start-up points a closed standard output at /dev/null, where a result would vanish with status 0. This runs
/// earlier, and fills the closed standard descriptors with ones that cannot be written.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static KEEP_STDOUT_CLOSED: extern "C" fn() = {
    extern "C" fn fill() {
        while rustix::io::fcntl_getfd(rustix::stdio::stdout()).is_err()
            && rustix::fs::open(c"/dev/null", OFlags::RDONLY, Mode::empty()).map(IntoRawFd::into_raw_fd).is_ok()
        {
        }
    }
    fill
};

/// NFS, FUSE and quotas report a failed write when a descriptor is closed, and dropping a `File` ignores that. Closing
/// a duplicate asks the same question, and leaves `file` open.
pub fn check_written(file: &File) -> io::Result<()> {
    let duplicate = file.try_clone()?.into_raw_fd();
    // SAFETY: `into_raw_fd` gave the descriptor up, so nothing else uses or closes it.
    if unsafe { libc::close(duplicate) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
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

/// The same for every name of one file.
pub type FileId = (u64, u64);

/// `path` may be `-` for standard input.
pub fn file_id(path: &Path) -> Option<FileId> {
    let found = if path == Path::new("-") { stdin().and_then(|file| file.metadata()) } else { path.metadata() };
    found.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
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

/// Takes from `file` the rights of its group and of others that they lack on `original`, a file or a folder.
pub fn keep_private(file: &File, original: &Metadata) -> io::Result<()> {
    let entering = original.mode() & 0o011;
    let allowed = if original.is_dir() { entering * 0o7 } else { original.mode() } | 0o700;
    let mode = file.metadata()?.mode() & 0o777;
    if mode & !allowed == 0 { Ok(()) } else { file.set_permissions(Permissions::from_mode(mode & allowed)) }
}

/// Whether half of all descriptors are in use, which shows in the number of `file`, the last to be opened.
pub fn descriptors_are_scarce(file: &File) -> bool {
    static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Nofile).current);
    LIMIT.is_some_and(|limit| file.as_raw_fd() as u64 >= limit / 2)
}

/// What `ulimit -v` allows, in bytes.
pub fn address_limit() -> Option<u64> {
    static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::As).current);
    *LIMIT
}

/// Sets the limits and the signal handlers. It must run before any thread starts.
pub fn prepare_process() {
    // Calibration may read thousands of files, and a model folder write as many.
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.or(Some(10240)), ..limit });
    // Each further arena of glibc's allocator would claim 64 MiB of addresses.
    #[cfg(target_env = "gnu")]
    if address_limit().is_some() {
        // SAFETY: no other thread is allocating yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    handle_signals();
}

/// Makes a signal remove the temporary files that have names, and a mapped file that shrinks an error.
fn handle_signals() {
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

fn remove_leftovers() {
    LEFTOVERS.current().for_each(|path| _ = rustix::fs::unlink(path.as_c_str()));
}

/// Ends the process with status 2. It neither allocates nor locks, so a signal handler may call it.
pub fn quit(message: &str) -> ! {
    remove_leftovers();
    _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
    // SAFETY: it runs no code of this process.
    unsafe { libc::_exit(2) }
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: under `SA_SIGINFO` the kernel passes a valid `info`, which for SIGBUS holds an address.
    let address = (signal == SIGBUS).then(|| unsafe { (*info).si_addr().addr() });
    if let Some((_, message)) = address.and_then(|address| MAPS.current().find(|(range, _)| range.contains(&address))) {
        quit(message);
    }
    remove_leftovers();
    // SAFETY: both calls are async-signal-safe.
    unsafe {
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
