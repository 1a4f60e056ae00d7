//! Hugging Face's `tokenizer.json`. Its vocabulary and merges are read as they go by, since a tree of them would take
//! more memory than all the rest of the work.

use super::vocabulary::{AddedToken, Token, TokenKind, Vocabulary};
use crate::container::Texts;
use anyhow::{Context, Result, bail, ensure};
use jiter::{Jiter, NumberInt, Peek};
use serde_json::Value as Json;
use std::collections::HashMap;

/// llama.cpp has its ways of splitting text built in, and knows them by name. These split by one pattern.
const PATTERNS: [(&str, &str); 3] = [
    (
        "llama-bpe",
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    (
        "qwen2",
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    (
        "tekken",
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
            r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ),
    ),
];

#[derive(Default)]
pub struct TokenizerFile {
    /// Every field but the two large ones, with those of `model` among the others.
    fields: serde_json::Map<String, Json>,
    pub added: Vec<AddedToken>,
    pub merges: Texts,
}

/// The steps of a stage, which is one step or a sequence of them under `key`.
fn steps<'a>(stage: &'a Json, key: &str) -> &'a [Json] {
    match stage[key].as_array() {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}

impl TokenizerFile {
    /// The tokens go to `vocabulary`, if one is given.
    pub fn parse(text: &str, vocabulary: Option<&mut Vocabulary>) -> Result<Self> {
        let (mut this, mut json) = (Self::default(), Jiter::new(text.trim_start_matches('\u{feff}').as_bytes()));
        this.read_object(&mut json, vocabulary, true)?;
        this.added = serde_json::from_value(this.fields.remove("added_tokens").unwrap_or(Json::Array(Vec::new())))?;
        Ok(this)
    }

    fn read_object(&mut self, json: &mut Jiter, mut vocabulary: Option<&mut Vocabulary>, is_top: bool) -> Result<()> {
        let mut next = json.next_object()?.map(String::from);
        while let Some(key) = next {
            match (&*key, vocabulary.as_deref_mut()) {
                ("model", vocabulary) if is_top => self.read_object(json, vocabulary, false)?,
                ("vocab", Some(vocabulary)) if json.peek()? == Peek::Object => read_vocabulary(json, vocabulary)?,
                ("merges", Some(_)) => self.read_merges(json)?,
                ("vocab" | "merges", _) => json.next_skip()?,
                _ => {
                    let start = json.current_index();
                    json.next_skip()?;
                    self.fields.insert(key, serde_json::from_slice(json.slice_to_current(start))?);
                }
            }
            next = json.next_key()?.map(String::from);
        }
        Ok(())
    }

    /// A merge is two tokens with a space between, or a list of the two.
    fn read_merges(&mut self, json: &mut Jiter) -> Result<()> {
        let (mut next, mut merge) = (json.next_array()?, String::new());
        while let Some(peek) = next {
            merge.clear();
            let mut part = if peek == Peek::Array { json.known_array()? } else { None };
            if part.is_none() {
                merge.push_str(json.next_str()?);
            }
            while part.is_some() {
                // Ġ is how a byte-level vocabulary spells a space.
                merge.extend(json.next_str()?.chars().map(|c| if c == ' ' { 'Ġ' } else { c }));
                part = json.array_step()?.inspect(|_| merge.push(' '));
            }
            self.merges.push(&[merge.as_bytes()]);
            next = json.array_step()?;
        }
        Ok(())
    }

    fn field(&self, key: &str) -> &Json {
        self.fields.get(key).unwrap_or(&Json::Null)
    }

    /// Whether it is SentencePiece's BPE in another form, and not one over bytes.
    pub fn is_sentencepiece(&self) -> Result<bool> {
        let kind = self.field("type").as_str().unwrap_or("BPE");
        ensure!(kind == "BPE", "a {kind} tokenizer cannot be converted to GGUF, only BPE and SentencePiece");
        Ok(self.field("byte_fallback") == true && !self.field("pre_tokenizer").to_string().contains("ByteLevel"))
    }

    /// Gives the tokens the kinds and the scores under which SentencePiece merges in the same order. Returns whether a
    /// space is put before the text.
    pub fn score(&self, vocabulary: &mut Vocabulary) -> bool {
        let mut ranks = HashMap::new();
        for (rank, merge) in self.merges.iter().enumerate() {
            ranks.entry(String::from_utf8_lossy(merge).replacen(' ', "", 1)).or_insert(rank);
        }
        for token in vocabulary.0.iter_mut().flatten() {
            token.score = ranks.get(&*token.text).map_or(-1e9, |&rank| -(rank as f32));
            if token.text.len() == 6 && token.text.starts_with("<0x") && token.text.ends_with('>') {
                token.kind = TokenKind::Byte;
            }
        }
        let prepends = |step: &Json| {
            step["type"] == "Prepend"
                || (step["type"] == "Metaspace"
                    && step["prepend_scheme"] != "never"
                    && step["add_prefix_space"] != false)
        };
        steps(self.field("normalizer"), "normalizers").iter().chain(self.splitting()).any(prepends)
    }

    fn splitting(&self) -> &[Json] {
        steps(self.field("pre_tokenizer"), "pretokenizers")
    }

    /// llama.cpp's name for the way that it splits text.
    pub fn pre_tokenizer(&self) -> Result<&'static str> {
        const ADVICE: &str = "if llama.cpp knows it, give its name with --tokenizer-pre";
        if let Some(step) = steps(self.field("normalizer"), "normalizers").iter().find(|step| step["type"] != "NFC") {
            bail!("its normalizer {} is not known; {ADVICE}", step["type"]);
        }
        let is_bytes = |step: &Json, splits: bool| {
            step["type"] == "ByteLevel" && step["add_prefix_space"] == false && (step["use_regex"] != false) == splits
        };
        let name = match self.splitting() {
            [bytes] if is_bytes(bytes, true) => Some("gpt-2"),
            [digits, bytes] if is_bytes(bytes, true) => {
                (digits["type"] == "Digits" && digits["individual_digits"] == true).then_some("smollm")
            }
            [split, bytes] if is_bytes(bytes, false) && split["behavior"] == "Isolated" && split["invert"] != true => {
                PATTERNS.iter().find(|(_, pattern)| split["pattern"]["Regex"] == *pattern).map(|(name, _)| *name)
            }
            _ => None,
        };
        name.with_context(|| format!("its pre_tokenizer is not known; {ADVICE}"))
    }

    /// How special tokens are put around a text, and around a pair of them.
    pub fn template(&self) -> &Json {
        let steps = steps(self.field("post_processor"), "processors");
        steps.iter().find(|step| step["type"] == "TemplateProcessing").unwrap_or(&Json::Null)
    }
}

fn read_vocabulary(json: &mut Jiter, vocabulary: &mut Vocabulary) -> Result<()> {
    let mut next: Option<Box<str>> = json.next_object()?.map(Box::from);
    while let Some(text) = next {
        let NumberInt::Int(id) = json.next_int()?;
        vocabulary.set(id.try_into()?, Token { text, score: 0.0, kind: TokenKind::Normal })?;
        next = json.next_key()?.map(Box::from);
    }
    Ok(())
}
