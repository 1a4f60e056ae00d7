//! The help that fits a screen: the commands by job, and under `-h` only the common options.

use super::terminal::STRONG;
use clap::{Arg, Command};

const JOBS: [(&str, &str); 5] = [
    ("Quantize tensors and models", "quantize dequantize calibrate cast"),
    ("Look and check", "info print compare"),
    ("Match a device", "vectors explain requantize multipliers"),
    ("Transform", "transpose reshape slice pad floor ceil round fmax fmin"),
    ("This program", "version completions"),
];

/// The options that `-h` shows for each command, in their order. The last list is for all other commands.
const COMMON: [(&str, &str); 9] = [
    ("quantize calibrate", "dtype output axis block round like scale zero-point each calibrate"),
    ("dequantize", "output dtype scale zero-point params input-dtype tensor"),
    ("info print", "json all tensor include input-dtype shape"),
    ("compare", "atol rtol min-sqnr json scale zero-point input-dtype tensor"),
    ("explain", "scale zero-point input-dtype input-scale weight-scale output-scale json"),
    ("vectors", "output dtype scale zero-point input-scale weight-scale output-scale"),
    ("requantize multipliers", "output input-scale weight-scale output-scale zero-point like rule dtype"),
    ("version", "json has"),
    ("", "output dtype round value format tensor input-dtype dry-run"),
];
const MOST: usize = 8;

/// `top` with its subcommands under headings.
pub fn by_job(top: &Command) -> Command {
    let mut list = String::new();
    for (job, names) in JOBS {
        list += &format!("{STRONG}{job}:{STRONG:#}\n");
        for command in names.split(' ').filter_map(|name| top.find_subcommand(name)) {
            list += &format!("  {:<13}{}\n", command.get_name(), command.get_about().unwrap_or_default());
        }
        list.push('\n');
    }
    let rest = format!("{STRONG}Options:{STRONG:#}\n{{options}}{{after-help}}");
    let template = format!("{{before-help}}{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{rest}");
    top.clone().mut_args(|arg| arg.help_heading(None)).help_template(template)
}

/// `command`, which has been built, with its arguments and its common options.
pub fn brief(command: &Command) -> Command {
    let find = |long: &str| command.get_arguments().find(|arg| arg.get_long() == Some(long));
    let is_own = |(names, _): &(&str, &str)| names.split(' ').any(|name| name == command.get_name());
    let (_, common) = COMMON.into_iter().find(is_own).unwrap_or(COMMON[COMMON.len() - 1]);
    let shown = Vec::from_iter(common.split(' ').filter_map(find).take(MOST).map(Arg::get_id));
    let trim = |arg: Arg| match shown.iter().position(|&id| id == arg.get_id()) {
        Some(place) => arg.display_order(place).help_heading(None).hide_possible_values(true),
        None if arg.is_positional() => arg,
        None => arg.hide(true),
    };
    command.clone().mut_args(trim).after_help("--help lists every option, and the values that each takes.")
}
