//! Which tensors of a model are linear layers. Shape and name alone do not tell, and a wrong choice loads
//! without complaint, so each family here has been run in transformers.

use crate::container::Entry;
use crate::plan::{Action, Rules, Selection, Transform};
use anyhow::{Result, bail, ensure};
use std::collections::HashMap;

/// The `model_type`s of each family, and how the names of its linear layers end.
const FAMILIES: [(&str, &str); 6] = [
    (
        "llama mistral qwen2 qwen3 gemma gemma2 gemma3_text",
        "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj",
    ),
    ("phi", "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.dense mlp.fc1 mlp.fc2"),
    ("phi3", "self_attn.qkv_proj self_attn.o_proj mlp.gate_up_proj mlp.down_proj"),
    ("bert roberta xlm-roberta", "self.query self.key self.value output.dense intermediate.dense"),
    ("distilbert", "attention.q_lin attention.k_lin attention.v_lin attention.out_lin ffn.lin1 ffn.lin2"),
    ("vit", "attention.query attention.key attention.value output.dense intermediate.dense"),
];
/// Their layers are `Conv1D`, which the loader never unpacks.
const CONV1D: [&str; 5] = ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];
/// vLLM joins each of these sets into one layer.
const FUSED: [&[&str]; 4] = [
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["query", "key", "value"],
    &["q_lin", "k_lin", "v_lin"],
];
/// What a task head puts before the names of its base model.
const PREFIXES: [&str; 5] = ["model.", "bert.", "roberta.", "distilbert.", "vit."];
/// transformers 5 renames ViT's modules as it loads them, and matches targets against the new names.
const VIT_RENAMES: [(&str, &str); 7] = [
    ("encoder.layer.", "layers."),
    ("attention.query", "q_proj"),
    ("attention.key", "k_proj"),
    ("attention.value", "v_proj"),
    ("attention.output.dense", "attention.o_proj"),
    ("intermediate.dense", "mlp.fc1"),
    ("output.dense", "mlp.fc2"),
];

/// The name of the module whose weight this is, if it could be a linear layer.
pub fn module_of(entry: &Entry) -> Option<&str> {
    let is_matrix = entry.is_float() && entry.is(|tensor| tensor.header.shape().len() == 2);
    entry.name.strip_suffix(".weight").filter(|_| is_matrix)
}

/// A pattern for a module that holds with and without a task head, and under the name that a loader gives it.
pub fn pattern(model_type: &str, module: &str) -> String {
    let bare = PREFIXES.iter().find_map(|prefix| module.strip_prefix(prefix)).unwrap_or(module);
    let escape = |c: char| (c.is_ascii_punctuation() && c != '_').then_some('\\').into_iter().chain([c]);
    let mut names: String = bare.chars().flat_map(escape).collect();
    let renamed = VIT_RENAMES.iter().fold(bare.to_owned(), |name, (stored, loaded)| name.replace(stored, loaded));
    if model_type == "vit" && renamed != bare {
        names = format!("({names}|{})", String::from_iter(renamed.chars().flat_map(escape)));
    }
    format!("re:(.*\\.)?{names}$")
}

fn split_last(module: &str) -> (&str, &str) {
    module.rsplit_once('.').unwrap_or(("", module))
}

/// Embeddings, and the heads that may be tied to them.
fn is_embedding(module: &str) -> bool {
    let last = split_last(module).1;
    last.contains("emb")
        || ["wte", "wpe", "shared", "relative_attention_bias", "lm_head", "decoder", "vocab_projector"].contains(&last)
}

/// The rules that apply `transform` to the linear layers among `entries`, once it is known that loaders will take them.
pub fn rules<'a>(
    model_type: &str,
    entries: &[Entry],
    selection: &'a Selection,
    transform: &'a dyn Transform,
) -> Result<Rules<'a>> {
    ensure!(
        !CONV1D.contains(&model_type),
        "{model_type} models keep their weights in Conv1D layers, which loaders cannot unpack"
    );
    let layers =
        FAMILIES.iter().find(|(types, _)| types.split(' ').any(|known| known == model_type)).map(|family| family.1);
    ensure!(
        layers.is_some() || selection.has_includes(),
        "the linear layers of model_type '{model_type}' are not known; \
         name them with --include, as in --include '*_proj.weight'"
    );
    let is_linear = move |module: &str| {
        let ends_with = |layer: &str| module.strip_suffix(layer).is_some_and(|rest| rest.ends_with('.'));
        layers.is_some_and(|layers| layers.split(' ').any(ends_with))
    };
    let (mut rules, mut fused) = (Rules::default(), HashMap::new());
    rules.add(Action::Copy("not a weight matrix"), |entry| module_of(entry).is_none());
    rules.add_selection(selection, |rules| {
        rules.add(Action::Copy("not a linear layer"), move |entry| !module_of(entry).is_some_and(is_linear));
    });
    rules.add(Action::Apply(transform), |_| true);
    for entry in entries {
        // Sharded training saves such stand-ins for the weights that another process holds.
        if let (Some(module), Ok(tensor)) = (entry.name.strip_suffix(".weight"), &entry.tensor)
            && (tensor.header.count() == 0 || (is_linear(module) && tensor.header.shape().len() != 2))
        {
            bail!(
                "{} is {}, a placeholder and not a weight; save the model with its weights gathered",
                entry.name,
                tensor.header
            );
        }
        let (Some(module), is_chosen) = (module_of(entry), rules.transforms(entry)) else { continue };
        ensure!(
            !is_chosen || !is_embedding(module),
            "{module} is an embedding or its head, which loaders cannot unpack; --exclude it"
        );
        let (parent, last) = split_last(module);
        if let Some(set) = FUSED.iter().position(|set| set.contains(&last)) {
            let (other, chosen) = *fused.entry((parent, set)).or_insert((module, is_chosen));
            if chosen != is_chosen {
                bail!("{module} and {other} are one layer in vLLM; choose all of {} or none", FUSED[set].join(", "));
            }
        }
    }
    ensure!(
        entries.iter().any(|entry| rules.transforms(entry)),
        "no linear layer is chosen; check --include and --exclude against `quantool info`"
    );
    Ok(rules)
}
