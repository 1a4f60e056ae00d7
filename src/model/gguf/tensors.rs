//! A folder's tensors as llama.cpp wants them. Each is checked against the config, and none may be left over.

use super::family::Network;
use super::keys::Rope;
use super::mixture::why_kept;
use crate::container::Entry;
use crate::engine::{Array, Data};
use crate::input::Folder;
use crate::kernel::pieces;
use crate::tensor::{DType, Header, Order, bracketed};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::ops::Range;

/// Elements of `header` that are runs of `len` from `sources`. `locate` gives the source of each run, and its index there.
fn rearranged(
    sources: Vec<Array>,
    header: Header,
    len: usize,
    locate: impl Fn(usize) -> (usize, usize) + Copy + Send + Sync + 'static,
) -> Array {
    Array::new(header.clone(), sources[0].label.clone(), move |engine| {
        let sources: Vec<Data> = sources.iter().map(|source| source.open(engine)).collect::<Result<_>>()?;
        let (size, first) = (header.dtype.size(), sources[0].clone());
        Ok(Data::computed(header.clone(), &[&first], move |engine, range: Range<usize>, out| {
            pieces(range.start / len * len..range.end, len).try_for_each(|run| {
                let ((source, index), start) = (locate(run.start / len), run.start.max(range.start));
                let from = index * len + start - run.start;
                sources[source].visit(engine, from..from + run.end - start, |bytes| {
                    out[(start - range.start) * size..][..bytes.len()].copy_from_slice(bytes);
                    Ok(())
                })
            })
        }))
    })
}

/// transformers rotates row `j` of a head with the one half a head further, and llama.cpp's llama rotates neighbours.
fn interleave_halves(rows: Array, head: usize) -> Array {
    let (header, len) = (rows.header.clone(), rows.header.shape()[1..].iter().product());
    rearranged(vec![rows], header, len, move |row| (0, row / head * head + row % head / 2 + row % 2 * (head / 2)))
}

struct Converter<'a> {
    left: BTreeMap<&'a str, &'a Entry>,
    done: Vec<Entry>,
}

impl Converter<'_> {
    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Array> {
        let values = self.left.remove(name).with_context(|| format!("{name} is missing"))?.supported()?.plain()?;
        let Header { dtype, .. } = values.header;
        ensure!(dtype.is_float(), "{name} is {dtype}, and not floating");
        ensure!(values.header.shape() == shape, "{}, but the config says {}", values.with_shape(), bracketed(shape));
        Ok(values.clone())
    }

    /// What llama.cpp does not quantize, it wants in float32.
    fn give(&mut self, name: String, values: Array) {
        let kept = why_kept(&name, values.header.shape()).map(|_| DType::F32);
        let dtype = kept.unwrap_or(values.header.dtype);
        self.done.push(Entry::new(name, values.converted(dtype)));
    }

    /// A layer's weight, and its bias if it has one and `may_have_bias`.
    fn layer(&mut self, from: &str, to: &str, shape: &[usize], may_have_bias: bool, head: Option<usize>) -> Result<()> {
        let has_bias = may_have_bias && self.left.contains_key(&*format!("{from}.bias"));
        for (suffix, shape) in [("weight", shape), ("bias", &shape[..1])].into_iter().take(1 + usize::from(has_bias)) {
            let values = self.take(&format!("{from}.{suffix}"), shape)?;
            self.give(format!("{to}.{suffix}"), head.into_iter().fold(values, interleave_halves));
        }
        Ok(())
    }

    fn block(&mut self, network: &Network, index: usize) -> Result<()> {
        let Network { width, inner_width, heads, key_heads, head_width, experts, family, .. } = *network;
        let (from, to) =
            (|name: &str| format!("model.layers.{index}.{name}"), |name: &str| format!("blk.{index}.{name}"));
        let (llama, qwen3) = (network.is_llama(), family.architecture.starts_with("qwen3"));
        self.layer(&from("input_layernorm"), &to("attn_norm"), &[width], false, None)?;
        for (own, heads) in [("q", heads), ("k", key_heads), ("v", key_heads)] {
            let (source, target) = (from(&format!("self_attn.{own}")), to(&format!("attn_{own}")));
            let head = (llama && own != "v").then_some(head_width);
            self.layer(&format!("{source}_proj"), &target, &[heads * head_width, width], !qwen3, head)?;
            if qwen3 && own != "v" {
                self.layer(&format!("{source}_norm"), &format!("{target}_norm"), &[head_width], false, None)?;
            }
        }
        self.layer(&from("self_attn.o_proj"), &to("attn_output"), &[width, heads * head_width], llama, None)?;
        self.layer(&from("post_attention_layernorm"), &to("ffn_norm"), &[width], false, None)?;
        let projections =
            [("gate", [inner_width, width]), ("up", [inner_width, width]), ("down", [width, inner_width])];
        let Some((home, names)) = family.experts else {
            return projections.iter().try_for_each(|(own, shape)| {
                self.layer(&from(&format!("mlp.{own}_proj")), &to(&format!("ffn_{own}")), shape, llama, None)
            });
        };
        self.layer(&from(&format!("{home}.gate")), &to("ffn_gate_inp"), &[experts, width], false, None)?;
        for ((own, shape), name) in projections.into_iter().zip(names) {
            let take = |expert: usize| self.take(&from(&format!("{home}.experts.{expert}.{name}.weight")), &shape);
            let all: Vec<Array> = (0..experts).map(take).collect::<Result<_>>()?;
            let header = Header::new(all[0].header.dtype, [&[experts], &shape[..]].concat(), Order::C)?;
            let all = all.iter().map(|expert| expert.converted(header.dtype)).collect();
            self.give(
                to(&format!("ffn_{own}_exps.weight")),
                rearranged(all, header, width * inner_width, |at| (at, 0)),
            );
        }
        Ok(())
    }
}

pub fn convert(network: &Network, folder: &Folder) -> Result<Vec<Entry>> {
    ensure!(network.head_width > 0 && network.head_width.is_multiple_of(2), "a head must have an even width");
    let stored = folder.input.entries.iter().filter(|entry| !entry.name.ends_with("rotary_emb.inv_freq"));
    let mut this = Converter { left: stored.map(|entry| (&*entry.name, entry)).collect(), done: Vec::new() };
    let table = [network.vocabulary, network.width];
    let tied = network.config.get("tie_word_embeddings") == true;
    // Of two tied tensors, some writers keep the other one.
    let embeddings =
        if tied && !this.left.contains_key("model.embed_tokens.weight") { "lm_head" } else { "model.embed_tokens" };
    this.layer(embeddings, "token_embd", &table, false, None)?;
    (0..network.layers).try_for_each(|index| this.block(network, index))?;
    this.layer("model.norm", "output_norm", &[network.width], false, None)?;
    if !tied || this.left.contains_key("lm_head.weight") {
        this.layer("lm_head", "output", &table, false, None)?;
    }
    if let Some(name) = this.left.keys().next() {
        bail!("llama.cpp's {} has no place for {name}", network.family.architecture);
    }
    if let Some(factors) = Rope::of(network)?.frequency_factors(network.head_width) {
        let (header, bytes) = (Header::flat(DType::F32, factors.len()), bytemuck::cast_slice(&factors).into());
        this.give("rope_freqs.weight".into(), Array::in_memory(header, "rope_freqs.weight", bytes));
    }
    Ok(this.done)
}

/// What a decoder's linear layer is called in a GGUF, and which expert of that tensor it is.
pub fn name_of(name: &str) -> Option<(String, Option<usize>)> {
    let parts = Vec::from_iter(name.split_once("layers.").filter(|(before, _)| !before.contains("vis"))?.1.split('.'));
    let [layer, .., parent, own, "weight"] = parts[..] else { return None };
    let role = match own {
        "q_proj" => "attn_q",
        "k_proj" => "attn_k",
        "v_proj" => "attn_v",
        "qkv_proj" | "query_key_value" => "attn_qkv",
        "o_proj" | "dense" => "attn_output",
        "q_a_proj" => "attn_q_a",
        "q_b_proj" => "attn_q_b",
        "kv_a_proj_with_mqa" => "attn_kv_a_mqa",
        "gate" => "ffn_gate_inp",
        "gate_proj" | "w1" => "ffn_gate",
        "up_proj" | "w3" | "gate_up_proj" | "fc1" | "c_fc" | "dense_h_to_4h" => "ffn_up",
        "down_proj" | "w2" | "fc2" | "c_proj" | "dense_4h_to_h" => "ffn_down",
        _ => return None,
    };
    let expert: Option<usize> = parent.parse().ok();
    let ending = if parent.starts_with("shared_expert") { "_shexp" } else { expert.map_or("", |_| "_exps") };
    Some((format!("blk.{layer}.{role}{ending}.weight"), expert))
}
