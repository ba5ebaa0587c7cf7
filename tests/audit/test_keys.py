"""Signing keys, the journals' directory, and the `audit` key of a config."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import SecretStr

from agentkit import AgentBuilder
from agentkit.audit import verify
from tests.support.stores import failure, says_ok

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PEM = KEY.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
PUBLIC = KEY.public_key().public_bytes_raw().hex()

RACER = """
from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel
import cryptography.hazmat.primitives.serialization
print(flush=True)
input()
with AgentBuilder("a").with_model(ScriptedModel("ok")).with_audit().build_sync() as agent:
    print(agent.run("Hi.").audit.public_key)
"""


def audited(model=None, **audit):
    return AgentBuilder("a").with_model(model or says_ok()).with_audit(**audit)


async def reference(builder):
    async with builder.build() as agent:
        return (await agent.run("Hi.")).audit


@pytest.mark.parametrize("form", [Path, str, SecretStr, "text", "bytes", "one line"])
async def test_a_key_is_a_pem_file_or_the_pem_itself(tmp_path, form):
    (path := tmp_path / "key.pem").write_text(PEM)
    given = {Path: path, str: str(path), SecretStr: SecretStr(PEM), "text": PEM, "bytes": PEM.encode()}
    ref = await reference(audited(directory=tmp_path / "j", key=given.get(form, PEM.replace("\n", "\\n"))))
    assert len(verify(ref.path, public_key=PUBLIC, run_id=ref.run_id)) == 5
    assert not list(Path(os.environ["AGENTKIT_DATA"]).iterdir())


@pytest.mark.parametrize("key", ["CANARY.pem", "-----BEGIN CANARY-----", SecretStr("CANARY"), 5, ""])
async def test_a_bad_key_is_refused_and_not_shown(key):
    error = await failure(audited(key=key).build())
    assert error.kind == "invalid_config" and "key" in error.message
    assert "CANARY" not in repr(error.to_dict())


def test_processes_that_start_together_end_up_with_one_key():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", RACER]
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        for racer in (one, two):
            racer.stdout.readline()
        for racer in (one, two):
            print(file=racer.stdin, flush=True)
        (key,) = {racer.stdout.read().strip() for racer in (one, two)}
    data = Path(os.environ["AGENTKIT_DATA"])
    assert [path.name for path in (data / "keys").iterdir()] == ["audit.pem"]
    assert [len(verify(p, public_key=key, run_id=p.stem)) for p in (data / "journals").iterdir()] == [5, 5]


async def test_every_file_is_for_its_owner_alone():
    before = os.umask(0)
    try:
        await reference(audited(content=True))
    finally:
        os.umask(before)
    files = [path for path in Path(os.environ["AGENTKIT_DATA"]).rglob("*") if path.is_file()]
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600] * 3


@pytest.mark.parametrize("flaw", [0o770, 0o702, "link"])
@pytest.mark.parametrize("when", ["build", "run"])
async def test_an_unsafe_directory_is_refused(tmp_path, flaw, when):
    folder, model = tmp_path / "j", says_ok()
    folder.mkdir(mode=0o700)

    def spoil():
        if flaw == "link":
            folder.symlink_to(folder.rename(tmp_path / "real"))
        else:
            folder.chmod(flaw)

    if when == "build":
        spoil()
        error = await failure(audited(model, directory=folder).build())
    else:
        async with audited(model, directory=folder).build() as agent:
            spoil()
            error = await failure(agent.run("Hi."))
    assert (error.kind, error.detail) == ("audit", "unsafe_directory")
    assert (list(folder.iterdir()), model.requests) == ([], [])


@pytest.mark.parametrize("key", ["key.pem", "${SIGNING_KEY}"])
async def test_a_config_names_paths_from_its_own_folder(tmp_path, monkeypatch, key):
    monkeypatch.setenv("SIGNING_KEY", PEM)
    (tmp_path / "key.pem").write_text(PEM)
    (tmp_path / "a.yaml").write_text(f"name: a\naudit:\n  directory: j\n  key: {key}\n")
    ref = await reference(AgentBuilder.from_file(tmp_path / "a.yaml").with_model(says_ok()))
    assert (ref.path, ref.public_key) == (tmp_path / "j" / f"{ref.run_id}.jsonl", PUBLIC)


@pytest.mark.parametrize(
    ("audit", "where"),
    [(True, "file"), ({}, "file"), (False, None), ({"store": True}, "store"), ({"store": "memory"}, "store")],
)
async def test_a_config_turns_audit_on(audit, where):
    builder = AgentBuilder.from_config({"name": "a", "store": "memory", "audit": audit})
    ref = await reference(builder.with_model(says_ok()))
    assert (ref and ("file" if ref.path else "store")) == where


@pytest.mark.parametrize("audit", [{"store": True}, {"store": "memory", "directory": "j"}, {"folder": "j"}])
async def test_audit_settings_that_cannot_work_are_refused(audit):
    assert (await failure(audited(**audit).build())).kind == "invalid_config"


async def test_a_relative_directory_stays_where_it_was_at_build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with audited(directory="j").build() as agent:
        monkeypatch.chdir(tmp_path / "j")
        assert (await agent.run("Hi.")).audit.path.parent == tmp_path / "j"
