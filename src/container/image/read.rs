//! The grammar of each kind of image. All of them must list their words in order, from the address 0 on.

use super::tokens::{Comments, Tokens};
use super::words::Words;
use crate::container::{Expected, Recovered};
use crate::engine::{Engine, Phase, Region};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;

/// The most bytes that one range of addresses may stand for.
const MAX_FILL: u64 = 16 << 20;

/// Runs `parse`, and gives any error its line. `parse` is told how many words the text has room for.
fn read(
    engine: &Engine,
    text: Region,
    comments: Comments,
    parse: impl FnOnce(&mut Tokens, u64) -> Result<Words>,
) -> Result<Recovered> {
    engine.timed(Phase::Spool, || {
        let (most, mut tokens) = (text.len().div_ceil(2) as u64, Tokens::new(engine, text, comments)?);
        parse(&mut tokens, most).with_context(|| format!("line {}", tokens.line))?.into_values(engine)
    })
}

fn number(token: &str, radix: u8) -> Option<u64> {
    u64::from_str_radix(&token.replace('_', ""), radix.into()).ok()
}

/// What `$readmemh` and `$readmemb` take, and what people and `printf` make of that.
pub fn verilog<const RADIX: u8>(engine: &Engine, text: Region, expected: Expected) -> Result<Recovered> {
    read(engine, text, Comments { of_line: &["//", "#"], of_block: &[["/*", "*/"]] }, |tokens, most| {
        let mut words = Words::new(expected, most)?;
        loop {
            match tokens.next()? {
                [] => return Ok(words),
                b"," => {}
                b"/" => bail!("a comment starts with // or /*"),
                [b'@', address @ ..] => {
                    let (address, next) = (address.escape_ascii().to_string(), words.count);
                    let is_next = number(&address, 16) == Some(next);
                    ensure!(
                        is_next,
                        "the address @{address:.80} is not the next one, @{next:x}; dump the whole memory"
                    );
                }
                word => words.push(word, RADIX).and_then(|()| words.take_plain_lines(tokens, RADIX))?,
            }
        }
    })
}

/// The next token that stands before an `=`, or else `instead`, if that comes first.
fn next_key(tokens: &mut Tokens, instead: &str, wanted: &str) -> Result<String> {
    let mut key = String::new();
    loop {
        match tokens.need(wanted)? {
            token if token == "=" => return Ok(key),
            token if token == instead => return Ok(token),
            token => key = token,
        }
    }
}

/// A semicolon ends a statement, and starts a comment unless another statement follows on its line.
pub fn coe(engine: &Engine, text: Region, expected: Expected) -> Result<Recovered> {
    const END: &str = "the semicolon that ends a statement";
    read(engine, text, Comments { of_line: &[], of_block: &[] }, |tokens, most| {
        let mut radix = None;
        loop {
            let key = next_key(tokens, ";", "memory_initialization_vector")?;
            if key.ends_with("_vector") || key.ends_with("coefdata") {
                break;
            }
            if key.ends_with("radix") {
                radix = tokens.need("the radix")?.parse().ok().filter(|radix| [2, 10, 16].contains(radix));
            }
            while key != ";" && tokens.need(END)? != ";" {}
            if key == ";" || !tokens.rest_of_line()?.contains(&b'=') {
                tokens.pass_line()?;
            }
        }
        let radix = radix.context("memory_initialization_radix must come before the words, and be 2, 10 or 16")?;
        let mut words = Words::new(expected, most)?;
        loop {
            let line_before = tokens.line;
            match tokens.next()? {
                [] => bail!("{END} is missing, so the file may be truncated"),
                b"," => {}
                b";" => match tokens.line > line_before && tokens.rest_of_line()?.iter().any(u8::is_ascii_alphabetic) {
                    true => tokens.pass_line()?,
                    false => return Ok(words),
                },
                word => words.push(word, radix).and_then(|()| words.take_plain_lines(tokens, radix))?,
            }
        }
    })
}

pub fn mif(engine: &Engine, text: Region, expected: Expected) -> Result<Recovered> {
    read(engine, text, Comments { of_line: &["--"], of_block: &[["%", "%"]] }, |tokens, _| {
        let mut settings = HashMap::from(["address_radix", "data_radix"].map(|key| (key, "hex".to_owned())));
        while let key = next_key(tokens, "begin", "CONTENT BEGIN")?
            && key != "begin"
        {
            let known = ["width", "depth", "address_radix", "data_radix"].into_iter().find(|known| *known == key);
            settings.extend(known.zip(Some(tokens.need("a value")?)));
        }
        let size = |key: &str| {
            settings.get(key).and_then(|it| number(it, 10)).with_context(|| format!("its {key} is missing"))
        };
        let radix = |key: &str| {
            let known = [("bin", 2), ("oct", 8), ("dec", 10), ("uns", 10), ("hex", 16)];
            let found = known.into_iter().find_map(|(name, radix)| (name == settings[key]).then_some(radix));
            found.with_context(|| format!("its {key} is unknown"))
        };
        let (width, depth, radices) = (size("width")?, size("depth")?, [radix("address_radix")?, radix("data_radix")?]);
        let mut words = Words::new(expected, depth)?;
        ensure!(
            width == u64::from(words.bits),
            "its words have {width} bits, and not {}; check --input-word",
            words.bits
        );
        while mif_statement(tokens, &mut words, radices)? && words.count <= depth {}
        ensure!(words.count == depth, "it has {} words, but a DEPTH of {depth}", words.count);
        Ok(words)
    })
}

/// Reads `ADDRESS : WORD ...;` or `[FIRST..LAST] : WORD ...;`. Returns false if it finds the `END` instead.
fn mif_statement(tokens: &mut Tokens, words: &mut Words, [address_radix, data_radix]: [u8; 2]) -> Result<bool> {
    const FORM: &str = "expected ADDRESS : WORD";
    let (mut first, mut last) = (None, None);
    loop {
        match tokens.next()? {
            [] => bail!("END is missing, so the file may be truncated"),
            end if end.eq_ignore_ascii_case(b"end") && first.is_none() => return Ok(false),
            b"[" | b"." | b"]" | b";" => {}
            b":" => break,
            token => {
                let address =
                    str::from_utf8(token).ok().and_then(|token| u64::from_str_radix(token, address_radix.into()).ok());
                let place = if first.is_none() { &mut first } else { &mut last };
                ensure!(place.replace(address.context(FORM)?).is_none(), FORM);
            }
        }
    }
    let first = first.context(FORM)?;
    ensure!(first == words.count, "the address {first} is not the next one, {}; list the words in order", words.count);
    // The words of a range come round until it is full.
    let (mut round, most) = (Vec::new(), MAX_FILL / words.size as u64);
    while let word @ [_, ..] = tokens.next()?
        && word != b";"
    {
        words.push(word, data_radix)?;
        round.extend(last.filter(|&last| words.count <= last).map(|_| word.to_vec()));
    }
    let Some(last) = last else { return Ok(true) };
    let fits = words.count > first && (words.count - 1..first + most).contains(&last);
    ensure!(fits, "the range is empty, shorter than its words, or over 16 MiB");
    (words.count..=last).zip(round.iter().cycle()).try_for_each(|(_, word)| words.push(word, data_radix)).map(|()| true)
}
