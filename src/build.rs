//! Records the facts about this build that `quantool version` reports.

use std::{env, fs, path::Path, process::Command};

fn output(program: &str, args: &[&str]) -> Option<String> {
    let done = Command::new(program).args(args).output().ok().filter(|done| done.status.success())?;
    Some(String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

fn commit() -> Option<String> {
    // A package made by `cargo package` has no repository, but names its commit in this file.
    if let Ok(info) = fs::read_to_string(".cargo_vcs_info.json") {
        return Some(info.split('"').skip_while(|word| *word != "sha1").nth(2)?.get(..12)?.to_owned());
    }
    // Without this check git would answer for any repository that holds our folder.
    if !Path::new(".git").exists() {
        return None;
    }
    let log = output("git", &["rev-parse", "--git-path", "logs/HEAD"])?;
    println!("cargo::rerun-if-changed={}", if Path::new(&log).exists() { &log } else { ".git" });
    output("git", &["rev-parse", "--short=12", "HEAD"])
}

/// Stable Rust does not tell a crate that a 32-bit Arm target has NEON, so that is told from its name and flags.
fn detect_armv7_neon() {
    println!("cargo::rustc-check-cfg=cfg(armv7_neon)");
    let mentions_neon = |name: &str| env::var(name).is_ok_and(|value| value.replace("-neon", "").contains("neon"));
    let neon = ["TARGET", "CARGO_CFG_TARGET_FEATURE", "CARGO_ENCODED_RUSTFLAGS"].into_iter().any(mentions_neon);
    if neon && env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm") {
        println!("cargo::rustc-cfg=armv7_neon");
    }
}

fn main() {
    detect_armv7_neon();
    println!("cargo::rerun-if-changed=src/build.rs");
    let rustc = env::var("RUSTC").ok().and_then(|rustc| output(&rustc, &["--version"]));
    let (target, profile) = (env::var("TARGET").ok(), env::var("PROFILE").ok());
    for (name, value) in [("COMMIT", commit()), ("RUSTC", rustc), ("TARGET", target), ("PROFILE", profile)] {
        println!("cargo::rustc-env=QUANTOOL_{name}={}", value.as_deref().unwrap_or("unknown"));
    }
}
