//! The tokens of a model, whichever file they came from.

use crate::container::{List, Metadata, Texts, Value};
use crate::tensor::DType;
use anyhow::{Context, Result};
use serde::Deserialize;

/// Numbered as in SentencePiece, and so in GGUF.
#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Clone)]
pub struct Token {
    pub text: Box<str>,
    /// SentencePiece merges the pair that gives the highest.
    pub score: f32,
    pub kind: TokenKind,
}

/// A token that is matched whole, before the text is split.
#[derive(Deserialize)]
pub struct AddedToken {
    #[serde(default)]
    pub id: usize,
    pub content: String,
    #[serde(default)]
    pub special: bool,
}

/// A place for each row of the embeddings.
pub struct Vocabulary(pub Vec<Option<Token>>);

/// Whether a token steers the model, though its file does not say so.
fn looks_special(text: &str) -> bool {
    let shapes = [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")];
    ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&text)
        || shapes.iter().any(|(start, end)| text.starts_with(start) && text.ends_with(end))
}

impl Vocabulary {
    pub fn set(&mut self, id: usize, token: Token) -> Result<()> {
        let size = self.0.len();
        let place =
            self.0.get_mut(id).with_context(|| format!("it has a token {id}, but the model has only {size}"))?;
        *place = Some(token);
        Ok(())
    }

    /// One beyond the embeddings is left out, as the model cannot have used it.
    pub fn add(&mut self, added: &AddedToken) {
        let (kind, text) = match added.special || looks_special(&added.content) {
            true => (TokenKind::Control, added.content.clone()),
            false => (TokenKind::UserDefined, added.content.replace('▁', " ")),
        };
        _ = self.set(added.id, Token { text: text.into(), score: -1000.0, kind });
    }

    pub fn id_of(&self, text: &str) -> Option<usize> {
        self.0.iter().position(|token| token.as_ref().is_some_and(|token| *token.text == *text))
    }

    pub fn add_to(self, metadata: &mut Metadata, with_scores: bool) {
        let (mut texts, mut scores, mut kinds) = (Texts::default(), Vec::new(), Vec::new());
        for (id, token) in self.0.into_iter().enumerate() {
            let filler = || Token { text: format!("[PAD{id}]").into(), score: -10000.0, kind: TokenKind::Unused };
            let token = token.unwrap_or_else(filler);
            texts.push(&[token.text.as_bytes()]);
            scores.extend(token.score.to_le_bytes());
            kinds.extend((token.kind as i32).to_le_bytes());
        }
        metadata.set("tokenizer.ggml.tokens", Value::List(List::Texts(texts)));
        if with_scores {
            metadata.set("tokenizer.ggml.scores", Value::List(List::Numbers(DType::F32, scores)));
        }
        metadata.set("tokenizer.ggml.token_type", Value::List(List::Numbers(DType::I32, kinds)));
    }
}
