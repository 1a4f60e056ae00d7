"""A tiny random model of every family that quantool knows, made and run by transformers."""

from copy import deepcopy

import torch
import transformers

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = SIZES | TOKENS | {"initializer_range": 0.1}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 32}
ROUTED = DECODER | dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 3)
ROUTED |= dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace"], 1) | {"num_experts_per_tok": 3}
ROUTED |= dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 64)
LATENT = {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 32}
IMAGES = SIZES | {"image_size": 16, "patch_size": 8}
SEEING = {"text_config": DECODER, "vision_config": IMAGES}
QWEN_SEEING = {
    "text_config": DECODER
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 99, "mrope_section": [8, 4, 4]}},
    "vision_config": {"depth": 1, "hidden_size": 64, "out_hidden_size": 64, "intermediate_size": 64, "num_heads": 2},
}
PAIRED = TOKENS | {"d_model": 64, "decoder_start_token_id": 1, "init_std": 0.1, "max_source_positions": 6}
PAIRED |= {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in [("layers", 2), ("ffn_dim", 64)]}
PAIRED |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}


def rows(names, head, sizes):
    return dict.fromkeys(names.split(), (head, sizes))


FAMILIES = {
    **rows("llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 granite olmo2 olmo3", "ForCausalLM", DECODER),
    **rows("smollm3 cohere2 glm4 starcoder2 stablelm gpt_neox exaone4", "ForCausalLM", DECODER),
    **rows("mixtral qwen2_moe qwen3_moe olmoe glm4_moe", "ForCausalLM", ROUTED),
    **rows("deepseek_v3", "ForCausalLM", ROUTED | LATENT),
    **rows("bert roberta xlm-roberta mpnet electra deberta-v2 modernbert", "ForMaskedLM", TEXT),
    **rows("distilbert", "ForMaskedLM", TOKENS | {"dim": 64, "hidden_dim": 128, "n_layers": 2, "n_heads": 2}),
    **rows("gemma3", "ForImageTextToText", SEEING | {"mm_tokens_per_image": 4}),
    **rows("llava mistral3", "ForImageTextToText", SEEING),
    **rows("qwen2_5_vl qwen3_vl", "ForImageTextToText", QWEN_SEEING),
    **rows("t5", "ForSeq2SeqLM", PAIRED | {"d_kv": 32, "d_ff": 64, "num_layers": 2, "num_heads": 2}),
    **rows("bart", "ForSeq2SeqLM", PAIRED),
    **rows("whisper", "ForSpeechSeq2Seq", PAIRED),
    **rows("vit", "ForImageClassification", IMAGES | {"num_labels": 32, "initializer_range": 0.1}),
}


def make(family, folder, dtype):
    torch.manual_seed(0)
    head, sizes = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **deepcopy(sizes))
    model = getattr(transformers, f"AutoModel{head}").from_config(config)
    model.to(dtype).save_pretrained(folder, max_shard_size="200KB")


@torch.no_grad()
def outputs(head, folder):
    model, noise = getattr(transformers, f"AutoModel{head}").from_pretrained(folder).eval(), torch.Generator()
    shapes = {"pixel_values": (2, 3, 16, 16), "input_features": (2, 80, 12)}
    tokens, name = torch.randint(3, 99, (2, 12), generator=noise), model.main_input_name
    inputs = {name: torch.randn(shapes[name], generator=noise).to(model.dtype) if name in shapes else tokens}
    return model(**inputs, **{"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})[0].float()


def distance(a, b):
    return ((a - b).norm() / a.norm()).item()
