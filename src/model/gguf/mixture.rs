//! llama-quantize's choice of a type for each tensor: more bits go where they are known to matter most.

use super::preset::{ARCHITECTURE, Preset};
use crate::container::{Entry, Metadata};
use crate::tensor::BlockType::{self, *};
use anyhow::{Context, Result, ensure};

/// Those whose rules are all here. A newer one may have tensors that must not be quantized.
const ARCHITECTURES: &str = "afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bert bitnet bloom \
    chameleon chatglm codeshell cogvlm cohere2 command-r dbrx deci deepseek deepseek2 deepseek2-ocr dots1 dream ernie4_5 \
    ernie4_5-moe eurobert exaone exaone-moe exaone4 falcon falcon-h1 gemma gemma-embedding gemma2 gemma3 gemma3n gemma4 \
    glm-dsa glm4 glm4moe gpt-oss gpt2 gptj gptneox granite granitehybrid granitemoe grok grovemoe hunyuan-dense \
    hunyuan-moe hunyuan_vl internlm2 jais jais2 jamba jina-bert-v2 jina-bert-v3 kimi-linear lfm2 lfm2moe llada llada-moe \
    llama llama-embed llama4 maincoder mamba mamba2 mimo2 minicpm minicpm3 minimax-m2 mistral3 mistral4 modern-bert mpt \
    nemotron nemotron_h nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm orion paddleocr \
    pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3 plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe \
    qwen3next qwen3vl qwen3vlmoe refact rnd1 rwkv6 rwkv6qwen2 rwkv7 seed_oss smallthinker smollm3 stablelm starcoder \
    starcoder2 step35 t5 t5encoder wavtokenizer-dec xverse";

/// Parts of the names of matrices that are small or delicate, and stay as they are.
const DELICATE: &str = "_norm.weight ffn_gate_inp.weight altup laurel per_layer_model_proj ssm_conv1d \
    shortconv.conv.weight attn_rel_b.weight .position_embd sam.pos_embd sam.neck. sam.net_ .rel_pos .patch_embd \
    .patch_merger";
/// The same for RWKV, between `time_mix_` and `.weight`.
const DELICATE_TIME_MIX: &str = "first w0 w1 w2 v0 v1 v2 a0 a1 a2 g1 g2 decay_w1 decay_w2 lerp_fused";

/// Why a model's tensor is never quantized, if that is so.
pub fn why_kept(name: &str, shape: &[usize]) -> Option<&'static str> {
    let time_mix = name.split_once("time_mix_").and_then(|(_, rest)| rest.strip_suffix(".weight"));
    let delicate = DELICATE.split(' ').any(|part| name.contains(part))
        || time_mix.is_some_and(|own| DELICATE_TIME_MIX.split(' ').any(|part| part == own))
        || matches!(name, "position_embd.weight" | "token_types.weight");
    match () {
        () if shape.len() < 2 => Some("fewer than two dimensions"),
        () if !name.ends_with("weight") => Some("not a weight"),
        () => delicate.then_some("llama.cpp keeps it"),
    }
}

/// The number in `blk.N.`.
pub fn layer(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The type of about as many bits, or more, that has blocks of 32.
pub fn with_small_blocks(block: BlockType) -> BlockType {
    match block {
        Q2_K | Q3_K => Q4_0,
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        IQ4_XS => IQ4_NL,
        small => small,
    }
}

fn is_value_projection(name: &str) -> bool {
    ["attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight"].iter().any(|part| name.contains(part))
}

/// The first and last eighth of the layers, and every third between.
fn deserves_more(index: usize, count: usize) -> bool {
    index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2
}

/// It must be asked about tensors in the file's order, since it counts them.
pub struct Mixture {
    preset: &'static str,
    base: BlockType,
    weighted: bool,
    is_falcon: bool,
    is_70b: bool,
    is_tied: bool,
    layers: usize,
    experts: usize,
    /// The query heads for each key head.
    sharing: usize,
    value_projections: usize,
    values_seen: usize,
    downs_seen: usize,
}

impl Mixture {
    pub fn new(
        preset: Preset,
        base: BlockType,
        metadata: &Metadata,
        entries: &[Entry],
        weighted: bool,
    ) -> Result<Self> {
        let architecture = metadata.text(ARCHITECTURE).unwrap_or("unnamed".into());
        ensure!(
            ARCHITECTURES.split(' ').any(|known| known == architecture),
            "the rules for the architecture {architecture} are unknown; --pure gives every matrix one type"
        );
        let number = |key: &str| metadata.natural(&format!("{architecture}.{key}"));
        let layers = number("block_count").filter(|&layers| layers <= 1 << 20);
        let layers = layers.with_context(|| format!("{architecture}.block_count is missing or absurd"))?;
        let (heads, experts) = (number("attention.head_count").unwrap_or(0), number("expert_count").unwrap_or(0));
        let key_heads = number("attention.head_count_kv").unwrap_or(heads);
        let is_70b = match (&*architecture, layers) {
            ("llama" | "llama-embed", 80) => heads != key_heads && experts != 8,
            ("qwen2" | "deci" | "olmo", 80) | ("jais2", 68) => true,
            _ => false,
        };
        Ok(Self {
            preset: preset.mixture(),
            base,
            weighted,
            is_falcon: architecture == "falcon",
            is_70b,
            is_tied: !entries.iter().any(|entry| entry.name == "output.weight"),
            layers,
            experts,
            sharing: heads.checked_div(key_heads).unwrap_or(0),
            value_projections: entries.iter().filter(|entry| is_value_projection(&entry.name)).count(),
            values_seen: 0,
            downs_seen: 0,
        })
    }

    pub fn choose(&mut self, name: &str, shape: &[usize]) -> Result<BlockType> {
        let is_embedding = matches!(name, "token_embd.weight" | "per_layer_token_embd.weight");
        Ok(if name == "output.weight" || (is_embedding && self.is_tied) {
            if self.is_falcon || self.base == Q8_0 || !self.base.fits(shape) { Q8_0 } else { Q6_K }
        } else if is_value_projection(name) {
            self.value_projection()
        } else if name.contains("attn_k.weight") && self.experts == 8 {
            Q8_0
        } else if name.contains("attn_output.weight") {
            self.attention_output()
        } else if name.contains("ffn_down") {
            // The experts of a layer may be several tensors, so counting would not tell the layer.
            let index =
                if self.experts > 1 { layer(name).filter(|&own| own < self.layers) } else { Some(self.downs_seen) };
            self.downs_seen += 1;
            self.down_projection(
                index.with_context(|| format!("{name} belongs to none of the {} layers", self.layers))?,
            )
        } else {
            self.base
        })
    }

    fn value_projection(&mut self) -> BlockType {
        let index = self.values_seen;
        self.values_seen += 1;
        let chosen = match self.preset {
            _ if self.experts == 8 => Q8_0,
            "Q2_K" if self.sharing >= 4 => Q4_K,
            "Q2_K" => Q3_K,
            "Q3_K_M" if index >= 2 => Q4_K,
            "Q3_K_M" | "Q3_K_L" => Q5_K,
            "IQ4_NL" | "IQ4_XS" if self.sharing >= 4 => Q5_K,
            "Q4_K_S" if index < 4 => Q5_K,
            "Q4_K_M" | "Q5_K_M" if deserves_more(index, self.value_projections) => Q6_K,
            _ => self.base,
        };
        if self.is_70b && matches!(chosen, Q3_K | Q4_K) { Q5_K } else { chosen }
    }

    fn attention_output(&self) -> BlockType {
        match self.preset {
            "Q3_K_L" if self.is_falcon => Q4_K,
            _ if self.is_falcon => self.base,
            "Q2_K" | "Q3_K_S" | "Q3_K_M" | "Q4_K_S" | "Q4_K_M" | "IQ4_NL" | "IQ4_XS" if self.experts == 8 => Q5_K,
            _ if self.experts == 8 => self.base,
            "Q2_K" => Q3_K,
            "Q3_K_M" => Q4_K,
            "Q3_K_L" => Q5_K,
            _ => self.base,
        }
    }

    fn down_projection(&self, index: usize) -> BlockType {
        let (more, falcon) = (deserves_more(index, self.layers), self.is_falcon);
        let (early, earliest) = (index < self.layers / 8, index < self.layers / 16);
        match self.preset {
            "Q2_K" => Q3_K,
            "Q3_K_M" if earliest => Q5_K,
            "Q3_K_M" if more || !falcon => Q4_K,
            "Q3_K_L" if falcon => Q4_K,
            "Q3_K_L" => Q5_K,
            "Q4_K_S" if early && !falcon => Q5_K,
            "Q4_K_M" if more && falcon && !earliest => Q5_K,
            "Q4_K_M" | "Q5_K_M" if more => Q6_K,
            "IQ4_NL" | "IQ4_XS" if early && !self.weighted => Q5_K,
            "Q4_0" if early && self.weighted => Q4_1,
            "Q5_0" if early && self.weighted => Q5_1,
            _ => self.base,
        }
    }
}
