"""A real llama.cpp server with a very small model. Both are fetched once, into the user's cache."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download

from skillauditor_deploy.local.loopback import HOST, find_free_port, is_reachable
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_deploy.local.toolchain import get_cached_directory, install_conda_package

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"


@contextmanager
def start_llama_server(*options):
    """Start the server, and yield its URL."""
    program = install_conda_package("llama.cpp", "9222") / "llama-server"
    weights = get_cached_directory(f"smollm2-135m-{REVISION[:8]}", _convert_to_gguf) / "model.gguf"
    port = find_free_port()
    command = [program, "--model", weights, "--host", HOST, "--port", str(port), "--offline"]
    # One thread: on a busy machine, several spend their time waiting for each other.
    command += ["--ctx-size", "4096", "--parallel", "1", "--threads", "1", "--temp", "0"]
    with ManagedProcess("llama-server", [*command, *options], env={"PATH": os.defpath}) as child:
        child.wait_until(lambda: is_reachable(f"http://{HOST}:{port}/health"))
        yield f"http://{HOST}:{port}"


def _download_model_file(name):
    return Path(hf_hub_download(MODEL, name, revision=REVISION, token=False))


def _convert_to_gguf(directory):
    """Write `model.gguf`. llama.cpp's own converter is not used, because it requires PyTorch."""
    config = json.loads(_download_model_file("config.json").read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(directory / "model.gguf", "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads(_download_model_file("tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    token_types = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [token_types[token_id in special] for token_id in range(len(vocabulary))]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads(_download_model_file("tokenizer_config.json").read_bytes())
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _read_tensors(_download_model_file("model.safetensors")):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary halves
            halves = tensor.reshape(count, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        quantization = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(renamed, gguf.quantize(tensor, quantization), raw_dtype=quantization)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_tensors(path):
    """Yield each bfloat16 tensor as float32, because NumPy has no bfloat16 type."""
    data = numpy.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            bits = numpy.asarray(data[start + first : start + last]).view("<u2").astype("<u4") << 16
            yield name, bits.view("<f4").reshape(entry["shape"])
