//! The man pages match the options, and every example runs and prints what it shows.

use std::collections::BTreeMap;
use std::path::Path;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The command and each subcommand, with their examples.
fn commands() -> Vec<(clap::Command, Vec<String>)> {
    let mut top = quantool::cli::command().disable_help_subcommand(true);
    top.build();
    let examples = |command: &clap::Command| {
        command.get_before_help().unwrap().to_string().lines().skip(1).map(|line| line.trim().into()).collect()
    };
    [&top].into_iter().chain(top.get_subcommands()).map(|command| (command.clone(), examples(command))).collect()
}

#[test]
fn man_pages_are_current() {
    let page = |(command, examples): (clap::Command, Vec<String>)| {
        // The options that all commands share stand on the first page alone.
        let first = command.has_subcommands();
        let command = command.before_help(None).mut_args(|arg| {
            let hidden = arg.is_global_set() && !first;
            arg.hide(hidden)
        });
        let man = clap_mangen::Man::new(command).source("quantool").manual("quantool manual");
        let mut roff = Vec::new();
        man.render(&mut roff).unwrap();
        let others = match first {
            true => "Each subcommand has a page. Arithmetic, formats, models and speed have Markdown pages in man/.",
            false => "\\fBquantool\\fR(1) has the options that all commands share.",
        };
        let examples = examples.join("\n").replace('-', "\\-");
        let ending = format!(".SH EXAMPLES\n.nf\n{examples}\n.fi\n.SH \"SEE ALSO\"\n{others}\n");
        (man.get_filename(), String::from_utf8(roff).unwrap().replace(".SH EXTRA", ".SH CONVENTIONS") + &ending)
    };
    let (pages, folder): (BTreeMap<String, String>, _) =
        (commands().into_iter().map(page).collect(), root().join("man/man1"));
    if std::env::var_os("QUANTOOL_WRITE_MAN").is_some() {
        pages.iter().for_each(|(name, page)| std::fs::write(folder.join(name), page).unwrap());
    }
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).unwrap())
    };
    let committed: BTreeMap<String, String> = folder.read_dir().unwrap().map(Result::unwrap).map(read).collect();
    assert!(committed == pages, "man/man1 has drifted: run the tests with QUANTOOL_WRITE_MAN=1");
}

#[test]
fn short_help_fits_a_screen_and_names_every_command() {
    let sandbox = crate::common::Sandbox::new();
    let top = sandbox.say(0, "-h");
    for (command, _) in commands().into_iter().skip(1) {
        let name = command.get_name();
        assert!(top.contains(&format!("\n  {name} ")), "{name} is missing");
        assert!(sandbox.say(0, &format!("{name} -h")).lines().count() <= 36, "{name}");
    }
}

/// They show the default build.
#[cfg(all(unix, not(feature = "double")))]
mod examples {
    use super::{commands, root};
    use crate::common::Sandbox;

    /// Runs among the fixtures, where `cargo run` is the binary.
    fn check(sandbox: &Sandbox, line: &str, shown: &[&str]) {
        let output = sandbox.shell(&format!("cargo() {{ shift 3; quantool \"$@\"; }}; exec 2>&1; {line}"));
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{line}: {printed}");
        // `...` ends what is compared.
        let (shown, cut) =
            (Vec::from_iter(shown.iter().copied().take_while(|&line| line != "...")), shown.contains(&"..."));
        let printed = Vec::from_iter(printed.lines().take(if cut { shown.len() } else { usize::MAX }));
        assert!(printed == shown, "{line} printed:\n{}", printed.join("\n"));
    }

    /// Runs the blocks whose opening fence is `fence`, each page in a folder of its own.
    fn check_pages(fence: &str) {
        let pages =
            root().join("man").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        let mut checked = 0;
        for page in pages.chain([root().join("README.md")]) {
            let (sandbox, text) = (Sandbox::with_fixtures(), std::fs::read_to_string(page).unwrap());
            std::os::unix::fs::symlink(".", sandbox.path("fixtures")).unwrap();
            for block in text.split(&format!("{fence}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()) {
                for example in format!("\n{block}").split("\n$ ").skip(1) {
                    let lines = Vec::from_iter(example.lines());
                    check(&sandbox, lines[0], &lines[1..]);
                    checked += 1;
                }
            }
        }
        assert!(checked > 0);
    }

    #[test]
    fn in_the_manual() {
        check_pages("```console");
    }

    #[test]
    #[ignore = "needs iverilog, GNU parallel, gcc and Python with NumPy"]
    fn in_the_manual_that_need_other_tools() {
        check_pages("```console tools");
    }

    #[test]
    fn in_the_help() {
        for (_, examples) in commands() {
            let sandbox = Sandbox::with_fixtures();
            examples.iter().for_each(|line| check(&sandbox, line, &["..."]));
        }
    }
}
