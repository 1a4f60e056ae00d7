//! All that differs between operating systems.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod fast;
mod map;
mod pending;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use fast::{preallocate, preallocate_unseen, prefer_huge_pages, send, widen_pipe};
pub use map::{Map, SHRANK};
pub use pending::{Pending, commit_all, commit_folder, follow_links, is_descriptor};
pub use system::{allow_many_files, handle_signals, is_blank_file, is_same_file, read_at, stdin, stdout, write_at};

/// The most that touching one byte can map.
pub const HUGE_PAGE: usize = 2 << 20;
