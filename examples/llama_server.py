"""Run llama.cpp's OpenAI-compatible server on loopback, for as long as an example needs a language model.

`llama-server` must be on the PATH: `micromamba install -c conda-forge llama.cpp`.
"""

import http.client
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from local_server import free_port
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_START_SECONDS = 120


def _read(name: str) -> dict:
    """Download one of the model's JSON files, and return its content."""
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text("utf-8"))


def write_gguf(path: Path) -> None:
    """Download the model's safetensors, and write them as the GGUF file that llama.cpp reads."""
    config = _read("config.json")
    writer = gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        layer = name.split(".")[-2]
        if layer in heads:
            # transformers rotates a head's two halves against each other, and llama.cpp neighbouring rows.
            halves = weights.reshape(heads[layer], 2, -1, weights.shape[1])
            weights = halves.transpose(1, 2).reshape(weights.shape)
        # Matrices of 8 bits run faster on a CPU.
        dtype = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quantize(weights.float().numpy(), dtype)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored, raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict) -> None:
    tokenizer = _read("tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_read("tokenizer_config.json")["chat_template"])


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def llama_server(*options: str) -> Iterator[str]:
    """Run `llama-server` with these further options, and yield the `base_url` for an OpenAI client."""
    if shutil.which("llama-server") is None:
        raise SystemExit("llama-server is not on the PATH. Install llama.cpp; conda-forge has it.")
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        model = Path(scratch, "model.gguf")
        write_gguf(model)
        command = ["llama-server", "--model", model, "--alias", MODEL]
        command += ["--host", "127.0.0.1", "--port", str(port), *options]
        command += ["--ctx-size", "2048", "--threads", "1"]  # more would fight Demur for a small machine
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not _is_ready(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"llama.cpp did not start:\n{Path(log.name).read_text()}")
                    time.sleep(0.1)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                process.terminate()
