//! What to tell someone who types a command line as another tool would take it.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, Error, ErrorKind};
use std::path::Path;

/// Other tools' options, and what does their job here.
const FOREIGN: [(&str, &str); 9] = [
    ("--bits --nbits --scheme --outtype", "the type is named with --dtype, as in --dtype int4 or --dtype Q4_K_M"),
    ("--per-channel --per-row", "--axis 0 gives each row a scale"),
    ("--group-size --block-size", "--block gives each run of that many values a scale"),
    ("--ignore", "--exclude leaves tensors alone"),
    ("--out --outfile --output-dir", OUTPUT),
    ("--tensor-type", "--dtype-for GLOB=TYPE gives some tensors another type"),
    ("--output-tensor-type --leave-output-tensor", "use --dtype-for output.weight=TYPE, where TYPE may be keep"),
    ("--token-embedding-type", "use --dtype-for token_embd.weight=TYPE"),
    ("--keep-split", "--split-size SIZE writes several files"),
];
const OUTPUT: &str = "the output is named with -o";

/// `error` with our tip in place of clap's, if we have one. `command` is the subcommand that was typed.
pub fn with_tip(mut error: Error, command: Option<&clap::Command>) -> Error {
    let text = |kind: ContextKind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let (argument, value) = (text(ContextKind::InvalidArg), text(ContextKind::InvalidValue));
    let writes = command.is_some_and(|command| command.get_arguments().any(|arg| arg.get_id() == "output"));
    let tip = match error.kind() {
        ErrorKind::UnknownArgument if writes && !argument.starts_with('-') => Some(OUTPUT),
        ErrorKind::UnknownArgument if writes => {
            FOREIGN.iter().find(|(names, _)| names.split(' ').any(|name| name == argument)).map(|(_, tip)| *tip)
        }
        ErrorKind::ValueValidation if argument.starts_with('<') && Path::new(&value).exists() => {
            Some("the layout comes first, and the file after it")
        }
        _ => None,
    };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(tip)]));
    }
    error
}
