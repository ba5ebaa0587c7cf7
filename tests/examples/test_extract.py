"""docs/examples/extract, against a loopback model."""

import json
import runpy
from pathlib import Path

import pytest

from tests.support.chat_server import ChatServer, Failure, Say

SCRIPT = Path(__file__).parents[2] / "docs/examples/extract/extract.py"
USAGE = {"prompt_tokens": 8000, "completion_tokens": 4000}  # A cent, at gpt-5-mini's $0.25 and $2 a million.
WORKERS = 4


def invoice(body, usage=USAGE):
    vendor = body["messages"][1]["content"]
    total = "a lot" if vendor == "smudged" else "12.50"
    return Say(json.dumps({"vendor": vendor, "issued": "2026-01-02", "total": total}), usage=usage)


@pytest.fixture
def batch(tmp_path, monkeypatch):
    extract, results = runpy.run_path(str(SCRIPT))["extract"], tmp_path / "results.jsonl"
    for number in range(40):
        (tmp_path / f"{number:02}.txt").write_text(f"vendor {number:02}")

    async def run(reply, cap):
        async with ChatServer(default=reply) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_API_KEY", "unused")
            left = await extract(tmp_path, results, cap, "openai:gpt-5-mini", WORKERS)
        return left, len(server.requests), [json.loads(line) for line in results.read_text().splitlines()]

    return run


async def test_the_cap_stops_the_batch_and_the_next_one_pays_only_for_the_rest(batch):
    left, paid, _ = await batch(invoice, 0.095)
    assert 10 <= paid < 10 + WORKERS and left == 40 - paid
    left, more, rows = await batch(invoice, 5)
    assert (left, paid + more) == (0, 40)
    assert sorted(rows, key=lambda row: row["file"]) == [
        {"file": f"{n:02}.txt", "vendor": f"vendor {n:02}", "issued": "2026-01-02", "total": "12.50"}
        for n in range(40)
    ]


async def test_bad_files_are_named_and_their_cost_counts(batch, tmp_path, capsys):
    for name, data in {"00.txt": b"", "01.txt": b"\xff", "02.txt": b"smudged"}.items():
        (tmp_path / name).write_bytes(data)
    assert (await batch(invoice, 5))[:2] == (3, 37 + 3)
    said = capsys.readouterr()
    assert "Spent $0.4000" in said.out and all(f"0{n}.txt" in said.err for n in range(3))


@pytest.mark.parametrize("reply", [Failure(401), lambda body: invoice(body, None)], ids=["key", "no usage"])
async def test_a_fault_that_would_spoil_every_file_stops_the_batch(batch, reply):
    assert 1 <= (await batch(reply, 5))[1] <= WORKERS
