//! SentencePiece's `tokenizer.model`. The messages have just the fields that matter here.

use super::vocabulary::{Token, TokenKind, Vocabulary};
use anyhow::{Context, Result, ensure};
use prost::Message;

#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<TrainerProto>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<NormalizerProto>,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Message)]
struct TrainerProto {
    #[prost(int32, tag = "3")]
    algorithm: i32,
}

#[derive(Message)]
struct NormalizerProto {
    #[prost(bool, optional, tag = "3")]
    adds_space: Option<bool>,
}

const BPE: i32 = 2;

/// Returns whether a space is put before the text.
pub fn read(bytes: &[u8], vocabulary: &mut Vocabulary) -> Result<bool> {
    let model = ModelProto::decode(bytes).ok().context("it is no SentencePiece model; is it a Git LFS pointer?")?;
    let merges = model.trainer.is_some_and(|trainer| trainer.algorithm == BPE);
    ensure!(merges, "llama.cpp tokenizes these models by SentencePiece's BPE, and this is a unigram or other model");
    for (id, PieceProto { text, score, kind }) in model.pieces.into_iter().enumerate() {
        let special = [TokenKind::Unknown, TokenKind::Control, TokenKind::Unused, TokenKind::Byte];
        let kind = special.into_iter().find(|&known| known as i32 == kind).unwrap_or(TokenKind::Normal);
        vocabulary.set(id, Token { text: text.into(), score, kind })?;
    }
    Ok(model.normalizer.and_then(|normalizer| normalizer.adds_space).unwrap_or(true))
}
