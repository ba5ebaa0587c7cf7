"""Finds the values that the source gives to `AgentError.detail`."""

import ast
import re

from agentkit import ErrorKind

KINDS = {kind.value for kind in ErrorKind}


def details_in(path):
    source = path.read_text(encoding="utf-8")
    if not re.search("detail|failure", source):
        return set()
    tree = ast.parse(source)
    tables = {ast.unparse(t): n.value for n in tree.body if isinstance(n, ast.Assign) for t in n.targets}
    places = {"failure": 0}  # Where a function's positional arguments have the detail.
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            names = [arg.arg for arg in node.args.args if arg.arg != "self"]
            if "detail" in names:
                places[node.name] = names.index("detail")
    found = {word for node in ast.walk(tree) for v in _given(node, places) for word in _words(v, tables)}
    return found - KINDS


def _given(node, places):
    """The expressions in `node` that stand for a detail."""
    match node:
        case ast.keyword(arg="detail", value=value):
            yield value
        case ast.Assign(targets=[target], value=value) if "detail" in ast.unparse(target).strip("()").split(
            ", "
        ):
            yield value
        case ast.Assign(
            targets=[ast.Name(id="_DETAILS")], value=ast.Dict(keys=keys, values=[ast.Tuple(), *_])
        ):
            yield from keys
        case (
            ast.Tuple(elts=[ast.Constant(value=kind), second, ast.Constant(value=str(text)), *_])
            | ast.Call(
                func=ast.Name(id="_Failure"),
                args=[ast.Constant(value=kind), second, ast.Constant(value=text), *_],
            )
        ) if kind in KINDS and " " in text:
            yield second
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=args) if name in places:
            yield from args[places[name] : places[name] + 1]


def _words(node, tables):
    match node:
        case ast.Constant(value=str(word)) if re.fullmatch(r"[a-z_]+", word):
            yield word
        case ast.Name(id=name) if name in tables:
            yield from _words(tables[name], {})
        case ast.Tuple(elts=[first, *others]):  # A single plain word in a later place is a message.
            yield from _words(first, tables)
            yield from (word for part in others for word in _words(part, tables) if "_" in word)
        case ast.Dict(values=parts) | ast.BoolOp(values=parts):
            for part in parts:
                yield from _words(part, tables)
        case (
            ast.IfExp(body=first, orelse=second)
            | ast.Call(func=ast.Attribute(value=first, attr="get"), args=[_, second])
        ):
            yield from (*_words(first, tables), *_words(second, tables))
        case ast.Subscript(value=table) | ast.Call(func=ast.Attribute(value=table, attr="get")):
            yield from _words(table, tables)
