"""A model of a few hundred kilobytes: it talks nonsense, but the real converter and llama.cpp take it."""

import asyncio
import importlib.util
import json
import os

import pytest

from tests.support.hub_server import HubServer
from tests.support.real import missing


class Host:
    name = "local"
    close_timeout = 2

    def __init__(self, folder):
        self.folder = folder
        self.cache_folder = folder / "cache"
        self.reports, self.secrets = [], []
        self.add_secret = self.secrets.append
        self._reported = asyncio.Event()

    def progress(self, done, total=None, label=""):
        self.reports.append((label, done, total))
        self._reported.set()

    def explain_timeout(self, text):
        pass

    async def until(self, word, done=0):
        while not any(label.startswith(word) and count >= done for label, count, _ in self.reports):
            self._reported.clear()
            await self._reported.wait()

    def provider(self, **settings):
        from agentkit_local import LocalSettings, agentkit_open_provider

        return agentkit_open_provider(LocalSettings(threads=1, context=512, **settings), self)

    async def load(self, name):
        async with self.provider() as provider:
            await (await provider.model(name)).probe()


@pytest.fixture(scope="session")
def checkpoint():
    if not importlib.util.find_spec("xllamacpp"):
        missing('llama.cpp: pip install ".[local]"')
    import numpy as np

    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*special, *map(chr, visible), *map(chr, range(256, 512 - len(visible))), "ab"]
    shapes = {"embed_tokens": (len(tokens), 64), "norm": (64,)}
    shapes |= {f"layers.0.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    header, body, random = {}, b"", np.random.default_rng(0)
    for name, shape in shapes.items():
        data = random.normal(size=shape).astype("<f4").view("<u2")[..., 1::2].tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        body += data
    config = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 512}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 10000, "vocab_size": len(tokens)}
    documents = {
        "config.json": config | {"bos_token_id": 1, "eos_token_id": 2},
        "tokenizer_config.json": {},
        "tokenizer.json": {
            "model": {"vocab": {text: number for number, text in enumerate(tokens)}, "merges": ["a b"]},
            "added_tokens": [{"id": n, "content": text, "special": True} for n, text in enumerate(special)],
        },
    }
    head = json.dumps(header).encode()
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": len(head).to_bytes(8, "little") + head + body}


def use_hub(monkeypatch, url):
    for name in list(os.environ):
        if name.startswith("HF_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", url)


@pytest.fixture(scope="session")
def gguf(checkpoint, tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("tiny"))

    async def convert():
        async with HubServer().serving() as hub:
            hub.repositories["acme/SmolLM2-tiny"] = checkpoint
            with pytest.MonkeyPatch.context() as monkeypatch:
                use_hub(monkeypatch, hub.url)
                await host.load("acme/SmolLM2-tiny")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(convert())
    return next(host.cache_folder.rglob("*.gguf")).read_bytes()


@pytest.fixture
async def hub(gguf, monkeypatch):
    async with HubServer().serving() as server:
        server.repositories["acme/tiny-GGUF"] = {"README.md": b"Tiny.", "tiny-Q8_0.gguf": gguf}
        use_hub(monkeypatch, server.url)
        yield server


@pytest.fixture
def host(gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTKIT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "tiny.gguf").write_bytes(gguf)
    return Host(tmp_path)
