"""Real model servers on loopback: llama.cpp's own, and Ollama. Each is a child that ends with its block."""

import asyncio
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import platformdirs

from agentkit import AgentError
from tests.support.real import missing

CONTEXT = 1024
KEY = "llama-test-key-0123456789"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"

# The provider `local`'s template for SmolLM2, in Ollama's language.
_OLLAMA_TEMPLATE = """{{- if or .System .Tools }}<|im_start|>system
{{ .System }}{{ if .Tools }}{{ if .System }}

{{ end }}These functions are available:
<tools>
{{ range .Tools }}{{ . }}
{{ end }}</tools>
Call a function by answering in this form:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
<tool_response>
{{ .Content }}
</tool_response>
Use this result to answer my question, in one plain sentence.<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""


def find_gguf(repository=REPOSITORY):
    """The model's file in the cache of the provider `local`, which downloads and converts it once."""
    if not importlib.util.find_spec("xllamacpp"):
        missing('llama.cpp: pip install ".[local]"')
    from agentkit_local.cache import find_model

    cache = Path(os.environ.get("AGENTKIT_CACHE") or platformdirs.user_cache_dir("agentkit")) / "local"
    host = SimpleNamespace(
        name="local",
        folder=cache,
        cache_folder=cache,
        close_timeout=5,
        **dict.fromkeys(("progress", "add_secret", "explain_timeout"), lambda *_: None),
    )
    try:
        return asyncio.run(find_model(repository, host))
    except AgentError as error:
        if error.detail not in ("model_not_found", "transport_failure"):
            raise
        missing(f"a model from the Hugging Face hub ({error.message})")


@contextlib.contextmanager
def llama_server(gguf, folder):
    """Yields the address, with no path, of a llama.cpp server that wants `KEY`."""
    local = Path(importlib.util.find_spec("agentkit_local").origin).parent
    job = {"path": str(gguf), "key": KEY, "template": (local / "smollm2.jinja").read_text()}
    job |= {"context": CONTEXT, "threads": None, "gpu_layers": 0}
    log = folder / "llama.log"
    command = [sys.executable, "-P", str(local / "serve.py")]
    with _child(command, log, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(json.dumps(job).encode() + b"\n")
        child.stdin.flush()
        address = child.stdout.readline().decode().strip()
        assert address.startswith("http://127.0.0.1:"), log.read_text(errors="replace")
        yield address


@contextlib.contextmanager
def ollama_server(gguf, folder):
    """Yields the `host:port` of an Ollama that has the model `smol`, and keeps all its files in `folder`."""
    program = shutil.which("ollama") or missing("ollama: run `. .ci/tools`")
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{spare.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OMP_WAIT_POLICY": "passive"}
    env |= {"OLLAMA_HOST": host, "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    modelfile, log = folder / "Modelfile", folder / "ollama.log"
    # Its threads spin while they wait for each other, so on a busy computer one is far faster than two.
    modelfile.write_text(f'FROM "{gguf}"\nPARAMETER num_thread 1\nTEMPLATE """{_OLLAMA_TEMPLATE}"""\n')
    try:
        with _child([program, "serve"], log, env=env, stdout=subprocess.DEVNULL) as child:
            while f"Listening on {host}" not in log.read_text(errors="replace"):
                assert child.poll() is None, log.read_text(errors="replace")
                time.sleep(0.05)
            made = subprocess.run([program, "create", "smol", "-f", modelfile], env=env, capture_output=True)
            assert made.returncode == 0, made.stderr[-2000:]
            yield host
    finally:
        shutil.rmtree(folder / "models", ignore_errors=True)  # Its copy of the model is large.


@contextlib.contextmanager
def _child(command, log, **options):
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, stderr=errors, start_new_session=True, **options) as child,
    ):
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):  # Its group holds Ollama's runners too.
                os.killpg(child.pid, signal.SIGKILL)
