//! Pipes, links, signals, full disks and terminals.

use crate::common::Sandbox;
use crate::common::array::Array;
use std::io::{Read, Write};
use std::process::Stdio;

/// With `x.npy`, of several chunks.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::flat("f4", &vec![1.5; 1 << 21]));
    sandbox
}

#[test]
fn anything_that_takes_bytes_is_a_file() {
    let sandbox = sandbox();
    let (floored, out) = (sandbox.run("floor x.npy"), |script: &str| sandbox.shell(script).stdout);
    assert!(out("quantool floor <(cat x.npy) -o /dev/stdout | cat") == floored);
    assert!(out("{ echo skip; cat x.npy; } > z; { read line; quantool floor; } < z") == floored);
    assert!(out("mkfifo f; cat f & quantool floor x.npy -o f; wait; rm f") == floored);
    assert!(
        out("{ printf a; quantool floor x.npy -o /dev/stdout; printf z; } > o; quantool floor x.npy >> o; cat o")
            == [b"a", &floored[..], b"z", &floored].concat()
    );
    assert_eq!(out("quantool quantize x.npy -o /dev/null && ls"), b"o\nx.npy\nz\n");
    let closed = sandbox.shell("quantool floor x.npy | head -c 1; quantool print --all x.npy | head -c 1");
    assert_eq!((closed.status.code(), closed.stderr), (Some(141), vec![]));
}

#[test]
fn a_container_is_the_same_in_a_file_a_pipe_and_a_redirection() {
    let sandbox = sandbox();
    for format in ["npz", "safetensors"] {
        let line = format!("quantool quantize x.npy --dtype int16 --block 32 --format {format}");
        assert!(sandbox.shell(&format!("{line} -o y")).status.success());
        let (whole, out) = (sandbox.read("y"), |script: String| sandbox.shell(&script).stdout);
        assert!(out(format!("{line} | cat")) == whole);
        assert!(out(format!("{{ TMPDIR=missing {line}; printf z; }} > o; cat o")) == [&whole[..], b"z"].concat());
        assert!(out(format!("{{ printf a; {line}; }} > o; cat o")) == [b"a", &whole[..]].concat());
        assert!(out(format!("rm o; {line} >> o; {line} >> o; cat o")) == whole.repeat(2));
        assert_eq!(sandbox.shell(&format!("{line} | head -c 1")).status.code(), Some(141));
        // What a failure leaves in a redirection does not open.
        sandbox.shell(&format!(
            "quantool quantize x.npy --scale 1e-45 --overflow wrap --precision single --format {format} > o"
        ));
        sandbox.exits(2, "info o", b"");
    }
}

#[test]
fn modes_and_links_are_kept() {
    let script = "umask 027; quantool floor x.npy -o new.npy; chmod 604 x.npy; ln -s x.npy link.npy; ln -s made.npy dangling.npy
        quantool floor x.npy -o link.npy; quantool floor x.npy -o dangling.npy; cmp x.npy made.npy && ls -l link.npy new.npy x.npy | cut -c1-10";
    assert_eq!(
        String::from_utf8(sandbox().shell(script).stdout).unwrap()[..].replace("rwxr-x---", "rwxrwxrwx"),
        "lrwxrwxrwx\n-rw-r-----\n-rw----r--\n"
    );
}

#[test]
fn no_room_is_an_error_that_leaves_the_old_file() {
    let sandbox = sandbox();
    sandbox.write("old", "precious");
    for line in [
        "floor x.npy -o old",
        "quantize x.npy -o old --format npz",
        "floor x.npy -o old --format text",
        "quantize < <(cat x.npy) -o old",
    ] {
        let output = sandbox.shell(&format!("ulimit -f 1000; quantool {line}"));
        assert!(
            output.status.code() == Some(2) && String::from_utf8(output.stderr).unwrap().contains("cannot write"),
            "{line}"
        );
        assert_eq!((sandbox.text("old"), sandbox.files()), ("precious".into(), vec!["old".into(), "x.npy".into()]));
    }
    if cfg!(target_os = "linux") {
        assert!(
            String::from_utf8(sandbox.shell("quantool floor x.npy > /dev/full").stderr).unwrap().contains("No space")
        );
    }
}

#[test]
fn a_signal_leaves_the_old_file_and_nothing_else() {
    let sandbox = sandbox();
    sandbox.write("old.npy", "precious");
    for signal in ["TERM", "HUP"].into_iter().chain(cfg!(target_os = "linux").then_some("KILL")) {
        let mut child = sandbox.command("quantize --scale 1 -o old.npy").stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(&sandbox.read("x.npy")[..7 << 20]).unwrap();
        sandbox.shell(&format!("kill -{signal} {}", child.id()));
        assert!(!child.wait().unwrap().success());
        assert_eq!(
            (sandbox.text("old.npy"), sandbox.files()),
            ("precious".into(), vec!["old.npy".into(), "x.npy".into()])
        );
    }
}

#[test]
fn an_input_that_shrinks_is_an_error() {
    // Within its last page, a file shrinks without a signal.
    for lost in [4 << 20, 8] {
        let sandbox = sandbox();
        let mut child =
            sandbox.command("floor x.npy --threads 1").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0; 1]).unwrap();
        let input = std::fs::File::options().write(true).open(sandbox.path("x.npy")).unwrap();
        input.set_len(input.metadata().unwrap().len() - lost).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(2)
                && String::from_utf8(output.stderr).unwrap().contains("x.npy: the file shrank")
        );
        assert!(1 + output.stdout.len() < 128 + (8 << 20));
    }
}

#[test]
fn many_small_spools_do_not_all_stay_in_memory() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &Array::new("f8", &[2, 256, 256], &vec![1.5; 1 << 17]));
    let calibrate = |copies: usize, folder: &str| {
        let samples = "x.npy ".repeat(copies);
        sandbox.shell(&format!(
            "TMPDIR={folder} quantool calibrate {samples} --axis 1 --calibrate percentile:100 -o p.npz"
        ))
    };
    assert!(calibrate(4, "missing").status.success() && calibrate(20, ".").status.success());
    assert!(String::from_utf8(calibrate(20, "missing").stderr).unwrap().contains("set TMPDIR"));
}

#[test]
fn a_pipe_is_only_spooled_if_it_must_be_read_twice() {
    let (sandbox, line) = (sandbox(), "cat x.npy | TMPDIR=missing quantool");
    for options in ["floor", "fmax 0", "quantize --scale 1", "quantize --block 32"] {
        assert!(sandbox.shell(&format!("{line} {options} -o y.npy")).status.success(), "{options}");
    }
    assert!(
        sandbox
            .shell("quantool quantize x.npy --dtype int16 | TMPDIR=missing quantool dequantize --scale 1 -o y.npy")
            .status
            .success()
    );
    assert!(sandbox.shell(&format!("{line} info --json")).stdout == sandbox.run("info x.npy --json"));
    assert!(String::from_utf8(sandbox.shell(&format!("{line} quantize")).stderr).unwrap().contains("set TMPDIR"));
}
