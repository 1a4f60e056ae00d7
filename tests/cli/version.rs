//! `version` and `completions`.

use crate::common::{DOUBLE, Sandbox};

#[test]
fn version_reports_what_the_other_commands_do() {
    let sandbox = Sandbox::with_fixtures();
    let report = sandbox.json(0, "version --threads 3 --isa portable");
    assert!(
        report["threads"] == 3
            && report["isa"]["selected"] == "portable"
            && report["real_bytes"] == if DOUBLE { 8 } else { 4 }
    );
    assert!(sandbox.say(0, "version").starts_with(&sandbox.say(0, "--version")));
    for (name, feature) in report["features"].as_object().unwrap() {
        let usable = feature["usable"] == true;
        assert_eq!(sandbox.say(i32::from(!usable), &format!("version --has {}", name.to_uppercase())), "");
        if ["avx", "avx2", "avx512", "neon"].contains(&&**name) {
            sandbox.exits(if usable { 0 } else { 2 }, &format!("floor x.npy --isa {name}"), b"");
        }
    }
    sandbox.refuses("version --has mmx", b"", "expected avx");
}

#[test]
fn completions_know_the_options_of_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Sandbox::new().say(0, &format!("completions {shell}")).contains("zero-point-first"), "{shell}");
    }
}

#[test]
fn timings_go_to_standard_error() {
    let sandbox = Sandbox::with_fixtures();
    let output = sandbox.exits(0, "quantize x.npy --timings", b"");
    assert!(
        String::from_utf8(output.stderr).unwrap().contains("compute") && output.stdout == sandbox.run("quantize x.npy")
    );
}
