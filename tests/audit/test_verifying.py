import json
import random
import re
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError, ToolCall
from agentkit.audit import verify
from agentkit.testing import ScriptedModel
from tests.support.second_verifier import canonical, content_hash, judge, list_hash
from tests.support.signing import END, PUBLIC, signed

# Never write these again: every release must verify them as they are.
KEPT = Path(__file__).parents[1] / "fixtures/journals/v1"
KEPT_KEY = (KEPT / "public_key.txt").read_text().strip()
JOURNALS = {path.stem: path.read_bytes() for path in sorted(KEPT.glob("*.jsonl"))}


@pytest.fixture
def verdict(tmp_path):
    """What both verifiers say of a journal, and at which record."""

    def agreed(journal, run_id, key=KEPT_KEY):
        (path := tmp_path / "journal").write_bytes(journal)
        try:
            ours = "valid", len(verify(path, public_key=key, run_id=run_id))
        except AgentError as error:
            assert error.kind == "audit"
            ours = error.detail.removesuffix("_journal"), int(re.search(r"\d+", error.message)[0])
        assert ours == judge(journal, key, run_id), journal
        return ours

    return agreed


def test_the_kept_journals_of_format_1_verify(verdict):
    assert [verdict(journal, run_id)[0] for run_id, journal in JOURNALS.items()] == ["valid"] * 3
    assert len({json.loads(line)["type"] for each in JOURNALS.values() for line in each.splitlines()}) == 8


def test_a_wrong_key_or_run_id_fails_at_the_first_record(verdict):
    for run_id, journal in JOURNALS.items():
        assert verdict(journal, run_id, PUBLIC) == verdict(journal, run_id + "0") == ("invalid", 0)


def mutate(rng, journal):
    lines = journal.splitlines(keepends=True)
    at, to = rng.randrange(len(lines)), rng.randrange(len(lines))
    line, record = lines[at], json.loads(lines[at])
    byte, name = rng.randrange(len(line)), rng.choice(sorted(record))
    foreign = rng.choice(list(JOURNALS.values())).splitlines(keepends=True)
    if rng.random() < 0.1:
        lines[at], lines[to] = lines[to], line
        return b"".join(lines)
    lines[at] = rng.choice(
        [
            b"",
            line + lines[to],
            line + rng.choice([b"\n", b" ", b"{}\n", b"[" * 5000 + b"\n"]),
            foreign[min(at, len(foreign) - 1)],
            line[:byte] + bytes([line[byte] ^ 1 << rng.randrange(8)]) + line[byte + 1 :],
            line[:byte] + line[byte + 1 :],
            line[:byte] + rng.randbytes(1) + line[byte:],
            line[:-1] + b"\r\n",
            b"\xef\xbb\xbf" + line,
            b'{"v":1,' + line[1:],
            line.replace(b'"v":1', b'"v":1.0'),
            json.dumps(record).encode() + b"\n",
            canonical(record | {"sig": record["sig"].upper()}) + b"\n",
            canonical(record | {"more": 1}) + b"\n",
            canonical(record | {name: rng.choice([None, True, 2, 2**64, "", "terminated", {}, []])}) + b"\n",
            canonical({key: value for key, value in record.items() if key != name}) + b"\n",
        ]
    )
    return b"".join(lines)


@pytest.mark.parametrize("seed", range(3))
def test_no_mutation_verifies_and_a_second_verifier_names_the_same_record(verdict, seed):
    rng = random.Random(seed)
    for run_id, journal in JOURNALS.items():
        for _ in range(100):
            if (changed := mutate(rng, journal)) != journal:
                said, place = verdict(changed, run_id)
                pairs = zip(journal.splitlines(True), changed.splitlines(True), strict=False)
                same = [one == other for one, other in pairs]
                assert place == [*same, False].index(False)
                assert said == (
                    "invalid"
                    if changed.count(b"\n") > place or place == journal.count(b"\n")
                    else "unfinished"
                )


def test_a_journal_torn_anywhere_is_unfinished_not_forged(verdict):
    run_id, journal = min(JOURNALS.items(), key=lambda each: len(each[1]))
    ends = [found.start() + step for found in re.finditer(b"\n", journal) for step in (-1, 0, 1)]
    for size in {*range(0, len(journal), 17), *ends} - {len(journal)}:
        for padding in (b"", b"\0" * 64):
            assert verdict(journal[:size] + padding, run_id) == ("unfinished", journal[:size].count(b"\n"))
    assert verdict(journal + b"{", run_id)[0] == "invalid"


@pytest.mark.parametrize(
    "fields",
    [
        {"v": 2},
        {"v": True},
        {"seq": 2},
        {"prev": "0" * 64},
        {"run_id": "other"},
        {"agent_id": "other"},
        {"type": "started"},
        {"more": 1},
        {"data": {"text": "x" * 2**20}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_true_signature_does_not_excuse_a_wrong_record(verdict, fields):
    assert verdict(signed("r", {}, fields, END), "r", PUBLIC) == ("invalid", 1)


def test_new_types_are_accepted_but_only_between_the_start_and_the_end(verdict):
    assert verdict(signed("r", {}, {"type": "new"}, END), "r", PUBLIC) == ("valid", 3)
    assert verdict(signed("r", {}, END, END), "r", PUBLIC) == ("invalid", 2)
    assert verdict(signed("r", END), "r", PUBLIC) == ("invalid", 0)


def test_a_new_journal_s_hashes_can_be_recomputed_from_the_manual(verdict):
    def double(n: int) -> str:
        """Double it."""
        return str(2 * n)

    call = {"name": "double", "arguments": {"n": 2**63}}
    model = ScriptedModel(ToolCall("c1", **call), "Done.")
    builder = AgentBuilder("a").with_model(model, temperature=1.0).with_tools(double).with_audit(content=True)
    with builder.build_sync() as agent:
        audit = agent.run("Café \U0001f600\x7f").audit
    journal, request = audit.path.read_bytes(), model.requests[0]
    assert verdict(journal, audit.run_id, audit.public_key)[0] == "valid"
    first = {record["type"]: record["data"] for record in map(json.loads, reversed(journal.splitlines()))}
    prompt = {"role": "user", "parts": [{"type": "text", "text": "Café \U0001f600\x7f"}]}
    tool = {"name": "double", "description": "Double it.", "parameters": dict(request.tools[0].parameters)}
    sent = {"v": 1, "model": request.model, "messages": list_hash([prompt]), "tools": list_hash([tool])}
    sent |= {"output_schema": None, "output_tokens": None, "settings": {"temperature": 1.0}}
    reply = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", **call}]}
    result = {"type": "tool_result", "call_id": "c1", "content": str(2**64), "name": "double"}
    result |= {"is_error": False, "files": []}
    kept = {
        each["hash"]: each
        for each in map(json.loads, audit.path.with_suffix(".content").read_bytes().splitlines())
    }
    for recorded, value in (
        (first["started"]["prompt_hash"], prompt),
        (first["model_requested"]["request_hash"], sent),
        (first["model_responded"]["response_hash"], reply),
        (first["tool_requested"]["request_hash"], call),
        (first["tool_finished"]["result_hash"], {"role": "tool", "parts": [result]}),
    ):
        assert json.loads(kept[recorded]["text"]) == value
        assert recorded == content_hash(value)
