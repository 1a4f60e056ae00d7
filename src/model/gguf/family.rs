//! The families of model folders that can become a GGUF, and what their config says of their shape.

use crate::input::{CONFIG, Config, Folder};
use anyhow::{Context, Result, bail, ensure};

pub struct GgufFamily {
    model_type: &'static str,
    /// The class that is a whole language model.
    class: &'static str,
    pub architecture: &'static str,
    /// Where a layer has its experts, and what their gate, up and down projections are called.
    pub experts: Option<(&'static str, [&'static str; 3])>,
    /// What transformers assumes for `rope_theta`, `rms_norm_eps` and `max_position_embeddings`.
    pub defaults: (f64, f64, usize),
}

const LLAMA: GgufFamily = GgufFamily {
    model_type: "llama",
    class: "LlamaForCausalLM",
    architecture: "llama",
    experts: None,
    defaults: (1e4, 1e-6, 2048),
};
const QWEN2: GgufFamily = GgufFamily {
    model_type: "qwen2",
    class: "Qwen2ForCausalLM",
    architecture: "qwen2",
    experts: None,
    defaults: (1e4, 1e-6, 32768),
};

static FAMILIES: [GgufFamily; 6] = [
    LLAMA,
    GgufFamily { model_type: "mistral", class: "MistralForCausalLM", defaults: (1e4, 1e-6, 131_072), ..LLAMA },
    GgufFamily {
        model_type: "mixtral",
        class: "MixtralForCausalLM",
        experts: Some(("block_sparse_moe", ["w1", "w3", "w2"])),
        defaults: (1e6, 1e-5, 131_072),
        ..LLAMA
    },
    QWEN2,
    GgufFamily { model_type: "qwen3", class: "Qwen3ForCausalLM", architecture: "qwen3", ..QWEN2 },
    GgufFamily {
        model_type: "qwen3_moe",
        class: "Qwen3MoeForCausalLM",
        architecture: "qwen3moe",
        experts: Some(("mlp", ["gate_proj", "up_proj", "down_proj"])),
        ..QWEN2
    },
];

/// A folder's network: its family and its sizes.
pub struct Network<'a> {
    pub family: &'static GgufFamily,
    pub config: &'a Config,
    pub layers: usize,
    pub vocabulary: usize,
    pub width: usize,
    /// Of the feed-forward layers, or of each expert.
    pub inner_width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub experts: usize,
}

impl<'a> Network<'a> {
    pub(super) fn of(folder: &'a Folder) -> Result<Self> {
        let config = &folder.config;
        let model_type = config.get("model_type").as_str().unwrap_or("unnamed");
        let Some(family) = FAMILIES.iter().find(|family| family.model_type == model_type) else {
            let known = Vec::from_iter(FAMILIES.iter().map(|family| family.model_type)).join(", ");
            bail!(
                "a {model_type} model cannot be converted to GGUF, only {known}; convert it with llama.cpp's \
                 convert_hf_to_gguf.py, and quantize that file"
            );
        };
        let class = config.get("architectures")[0].as_str().unwrap_or(family.class);
        ensure!(
            class.eq_ignore_ascii_case(family.class),
            "a {class} cannot be converted to GGUF, only a {}",
            family.class
        );
        ensure!(
            !folder.is_quantized(),
            "it is already quantized; start from the original, or pass --allow-requantize to quantize"
        );
        let size = |key: &str| size(config, key);
        let size_or = |key: &str, default: usize| if config.get(key).is_null() { Ok(default) } else { size(key) };
        let (width, heads) = (size("hidden_size")?, size("num_attention_heads")?);
        Ok(Self {
            family,
            config,
            layers: size("num_hidden_layers")?,
            vocabulary: size("vocab_size")?,
            width,
            inner_width: size(if model_type == "qwen3_moe" { "moe_intermediate_size" } else { "intermediate_size" })?,
            heads,
            key_heads: size_or("num_key_value_heads", heads)?,
            head_width: size_or("head_dim", if model_type == "qwen3" { 128 } else { width / heads })?,
            experts: family.experts.map_or(Ok(0), |_| size("num_experts").or_else(|_| size("num_local_experts")))?,
        })
    }

    pub fn is_llama(&self) -> bool {
        self.family.architecture == "llama"
    }
}

pub(super) fn size(config: &Config, key: &str) -> Result<usize> {
    let size =
        config.get(key).as_f64().filter(|size| size.fract() == 0.0 && (1.0..=f64::from(i32::MAX)).contains(size));
    size.map(|size| size as usize).with_context(|| format!("{CONFIG} needs a positive whole number for {key}"))
}
