import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_guarantee_names_tests_that_exist():
    entries = re.findall(
        r"(?ms)^- \*\*(\w+)\*\*(.*?)(?=^- \*\*|^#|\Z)", (ROOT / "docs/guarantees.md").read_text()
    )
    assert entries
    for label, text in entries:
        named = re.findall(r"`(tests/[^`:]+)(?:::(\w+))?`", text)
        assert named, f"{label} names no test"
        for path, test in named:
            assert (ROOT / path).exists(), f"{label}: no {path}"
            assert not test or f"def {test}(" in (ROOT / path).read_text(), f"{label}: no {test}"
