"""The benchmark harness runs and checks its answers. Nothing here depends on how long anything takes."""

import json
import sys
from xml.etree import ElementTree

import pytest

from tests.benchmarks import compare, harness, report


def test_agentkit_and_the_floor_are_measured_and_reported(tmp_path):
    options = ["--here", "--rounds", "1", "--peers", "floor", "--workloads", "turn", "--cache", str(tmp_path)]

    assert compare.main(options) == 0

    assert json.loads((tmp_path / "compare.json").read_text())["turn"].keys() == {"agentkit", "floor"}
    assert "| A turn with a tool call |" in (tmp_path / "compare.md").read_text(encoding="utf-8")
    assert {"agentkit", "floor"} <= set(ElementTree.parse(tmp_path / "compare.svg").getroot().itertext())


def test_a_wrong_answer_fails_the_measurement(tmp_path):
    with harness.open_harness(tmp_path) as bench:
        copy = bench.scratch / "code/benchmarks/workloads.py"
        copy.write_text(copy.read_text().replace("return a + b", "return a - b"))

        for library in ("agentkit", "floor"):
            with pytest.raises(harness.Failed, match="wrong answer: got 'result -55'"):
                bench.measure(sys.executable, library, "turn")


def test_a_near_miss_of_the_best_peer_is_reported_as_a_miss():
    row = {"agentkit": 1.0, "floor": 0.5, "agno": 4.99, "strands": 9.0}

    assert compare.verdict(row, "s", 5) == ["4.99 s (agno)", "4.9x", "5x", "**no**"]


@pytest.mark.parametrize("section", ["compare", "growth"])
def test_publishing_replaces_only_its_own_section(tmp_path, section):
    page, original = tmp_path / "page.md", report.PAGE.read_text(encoding="utf-8")
    page.write_text(original, encoding="utf-8")

    report.publish(section, "old figures", page)
    report.publish(section, "new figures", page)

    before, after = page.read_text(encoding="utf-8").split("\n\nnew figures\n\n")
    assert before == original[: original.index(f"<!-- {section} -->")] + f"<!-- {section} -->"
    assert after == original[original.index(f"<!-- /{section} -->") :]
