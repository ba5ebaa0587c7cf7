"""The public names and their signatures are those in `fixtures/public/names.txt`.

After a change that is meant, write that file anew and read its diff:  python -m tests.test_public_names
"""

import ast
import copy
import functools
import importlib
import importlib.util
import pkgutil
from pathlib import Path

import pytest

import agentkit

MODULES = ("agentkit", "agentkit.audit", "agentkit.authoring", "agentkit.teams", "agentkit.testing")
SNAPSHOT = Path(__file__).parent / "fixtures" / "public" / "names.txt"
# Plugins depend on these, and never import them.
HOOKS = (("agentkit.contracts.hooks", "GROUPS"), ("agentkit.contracts.hooks", "Hooks"))
# Only agentkit makes these, so their constructors promise nothing.
HANDED_OUT = {
    *("Agent", "Audits", "Building", "Child", "Conversations", "Facade", "Lifecycle", "Memory", "Run"),
    *("LentStore", "SyncRun", "SyncTeamRun", "Team", "TeamRun"),
}
FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef


@functools.cache
def statements(module):
    """Read from the source, which keeps overloads and is spelt the same on every Python."""
    body = ast.parse(Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")).body
    return [each for node in body for each in (node.body if isinstance(node, ast.If) else [node])]


def name_of(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(target, "id", None) or getattr(node, "name", None)


def home(module, name):
    """Where agentkit defines what `name` means in `module`. None for another package's name."""
    for node in statements(module):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "agentkit":
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return home(node.module, alias.name)
        elif name_of(node) == name:
            return module, name
    return None


def outline(nodes):
    """The definitions without bodies, descriptions or the implementations behind overloads."""
    overloaded = {node.name for node in nodes if is_overload(node)}
    for node in map(copy.deepcopy, nodes):
        if name_of(node) in overloaded and not is_overload(node):
            continue
        if isinstance(node, FUNCTION):
            node.body = [ast.Expr(ast.Constant(...))]
        elif isinstance(node, ast.ClassDef):
            members = [each for each in node.body if is_member(node, name_of(each))]
            node.body = [*attributes(node), *outline(members)] or [ast.Expr(ast.Constant(...))]
        for call in ast.walk(node):
            if isinstance(call, ast.Call):
                call.keywords = [word for word in call.keywords if word.arg != "description"]
        yield node


def is_overload(node):
    return "overload" in map(ast.unparse, getattr(node, "decorator_list", ()))


def is_member(owner, name):
    if not name or name.startswith("test_") or name in ("__post_init__", "__repr__"):
        return False
    if name == "__init__":
        return owner.name not in HANDED_OUT
    return name == "_" or name.endswith("__") or not name.startswith("_")  # `_` is a dataclass's KW_ONLY.


def attributes(owner):
    """The public attributes that the constructor sets."""
    names = {
        node.attr
        for method in owner.body
        if name_of(method) == "__init__"
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self" and not node.attr.startswith("_")
    }
    return [ast.parse(f"{name}: ...").body[0] for name in sorted(names)]


def describe(module, name):
    """Return a definition's text, and the homes of the names in it."""
    nodes = list(outline([node for node in statements(module) if name_of(node) == name]))
    lines = [line for node in nodes for line in ast.unparse(node).splitlines() if line.strip()]
    text = "".join(f" {line.strip()}" if line.strip() == "..." else f"\n{line}" for line in lines)
    used = {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
    return text, {home(module, each) for each in used} - {None}


def is_promised(name, text):
    """Type variables and private functions may change freely."""
    return not any(word in text for word in ("TypeVar(", "ParamSpec(", f"def {name}("))


def surface():
    """Every exported definition, then the unexported ones that those mention, such as the events."""
    sections = {
        module: [home(module, name) for name in sorted(importlib.import_module(module).__all__)]
        for module in MODULES
    }
    exported = {place for places in sections.values() for place in places}
    texts, waiting = {}, {*exported, *HOOKS}
    while waiting:
        place = waiting.pop()
        texts[place], used = describe(*place)
        waiting |= used - texts.keys()
    rest = {texts[place]: place for place in texts.keys() - exported if is_promised(place[1], texts[place])}
    sections["not importable, but met through the above"] = sorted(
        rest.values(), key=lambda place: (place[1], texts[place])
    )
    return "\n".join(
        f"######## {title}\n" + "".join(f"{texts[place]}\n" for place in places)
        for title, places in sections.items()
    )


def test_the_public_names_and_signatures_are_as_pinned():
    assert surface().splitlines() == SNAPSHOT.read_text(encoding="utf-8").splitlines(), __doc__


@pytest.mark.parametrize("module", MODULES)
def test_a_program_gets_each_name_that_is_pinned_and_no_misspelt_one(module):
    package = importlib.import_module(module)
    for name in package.__all__:
        source, defined = home(module, name)
        assert getattr(package, name) is getattr(importlib.import_module(source), defined)
    assert not hasattr(package, "Agnet")


@pytest.mark.parametrize(
    ("keywords", "schema"),
    [
        ("contracts.keywords:LimitKeywords", "contracts.settings:Limits"),
        ("contracts.keywords:ModelKeywords", "contracts.settings:ModelSettings"),
        ("contracts.keywords:HistoryKeywords", "conversations.window:HistorySettings"),
        ("contracts.keywords:RecallKeywords", "conversations.recall:RecallSettings"),
        ("contracts.keywords:AuditKeywords", "audit.auditor:AuditSettings"),
        ("teams.keywords:TeamLimitKeywords", "teams.config:TeamLimits"),
        ("teams.keywords:BusKeywords", "teams.config:BusSettings"),
        ("teams.keywords:RoleKeywords", "teams.config:Role"),
    ],
)
def test_type_checkers_know_every_keyword_that_a_build_takes(keywords, schema):
    typed, checked = (pkgutil.resolve_name(f"agentkit.{name}") for name in (keywords, schema))
    assert typed.__optional_keys__ == checked.model_fields.keys()


def test_the_loop_fits_on_two_screens():
    assert len((Path(agentkit.__file__).parent / "run" / "loop.py").read_text().splitlines()) <= 100


if __name__ == "__main__":
    SNAPSHOT.write_text(surface(), encoding="utf-8")
