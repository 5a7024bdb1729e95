"""SmolLM2-135M as each runtime takes it: two ONNX files, and two GGUF files at the same bits."""

import json
import math
import sys
from functools import cache
from pathlib import Path
from typing import Any

from contenders import call

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
# Each wants versions of its own, and so gets an environment of its own.
EXPORTERS = {
    "int4": [
        "onnxruntime-genai==0.18.0",
        "torch==2.9.*",
        "transformers==5.17.*",
        "onnx",
        "onnx-ir",
    ],
    "float": ["optimum-onnx==0.1.0", "torch==2.9.*", "onnxruntime"],
}
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


@cache
def source_file(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(SOURCE, name))


def config() -> Any:
    return json.loads(source_file("config.json").read_text())


def matrix_weights() -> int:
    """How many a token multiplies by. The embedding counts once, as the tied head."""
    from safetensors import safe_open

    with safe_open(source_file("model.safetensors"), "numpy") as file:
        shapes = [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
    return sum(math.prod(shape) for shape in shapes if len(shape) == 2)


def cache_elements_a_position() -> int:
    sizes = config()
    head = sizes["hidden_size"] // sizes["num_attention_heads"]
    return 2 * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * head


def export_onnx(bits: str, folder: Path) -> None:
    environment = folder.parent / f"exporter_{bits}"
    python = environment / "bin/python"
    call(sys.executable, "-m", "venv", environment)
    call(python, "-m", "pip", "install", "-q", *EXPORTERS[bits])
    if bits == "int4":
        places = "-m", SOURCE, "-o", folder, "-c", folder / "downloads"
        options = "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"
        call(python, "-m", "onnxruntime_genai.models.builder", *places, *options)
    else:
        task = "--task", "text-generation-with-past"
        call(environment / "bin/optimum-cli", "export", "onnx", "-m", SOURCE, *task, folder)


def gguf_name(name: str) -> str:
    if name.startswith("model.layers."):
        layer, _, part = name.removeprefix("model.layers.").removesuffix(".weight").partition(".")
        return f"blk.{layer}.{LAYER_NAMES[part]}.weight"
    return {"model.embed_tokens.weight": "token_embd.weight"}.get(name, "output_norm.weight")


def interleave_halves(matrix: Any, heads: int) -> Any:
    """Transformers rotates each head's halves against each other, and llama.cpp its neighbours."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def describe_network(writer: Any, sizes: Any) -> None:
    writer.add_context_length(sizes["max_position_embeddings"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_block_count(sizes["num_hidden_layers"])
    writer.add_feed_forward_length(sizes["intermediate_size"])
    writer.add_head_count(sizes["num_attention_heads"])
    writer.add_head_count_kv(sizes["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(sizes["rms_norm_eps"])
    writer.add_rope_freq_base(sizes["rope_theta"])
    vocabulary = json.loads(source_file("tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in vocabulary["merges"]]
    )
    writer.add_bos_token_id(sizes["bos_token_id"])
    writer.add_eos_token_id(sizes["eos_token_id"])


def write_gguf(bits: str, path: Path) -> None:
    """With "int4" every matrix is Q4_0, which has blocks of 32."""
    import gguf
    from safetensors.torch import load_file

    sizes, partial = config(), path.with_suffix(".partial")
    heads = {"attn_q": sizes["num_attention_heads"], "attn_k": sizes["num_key_value_heads"]}
    writer = gguf.GGUFWriter(partial, "llama")
    describe_network(writer, sizes)
    for source_name, tensor in load_file(source_file("model.safetensors")).items():
        name, array = gguf_name(source_name), tensor.float().numpy()
        if (part := name.split(".")[-2]) in heads:
            array = interleave_halves(array, heads[part])
        is_narrow = bits == "int4" and array.ndim == 2
        kind = gguf.GGMLQuantizationType["Q4_0" if is_narrow else "F32"]
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)
