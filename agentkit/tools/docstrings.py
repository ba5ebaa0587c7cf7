"""A docstring as a tool's description, and a note for each parameter."""

from __future__ import annotations

import inspect
import re

_HEADINGS = "Args|Arguments|Parameters|Params"
# Each style's list of parameters. All other text stays in the description, where it may be a warning.
_LISTS = {
    "GOOGLE": rf"(?m)^(?:{_HEADINGS}): *\n(?:(?: +.*)?\n)*",
    "NUMPYDOC": rf"(?m)^(?:{_HEADINGS}) *\n-{{3,}} *\n(?:\n*(?:[\w*]+(?:, *\w+)*(?: *:.*)?\n(?!---)| +.*\n))*",
    "REST": r"(?m)^:(?:param|type) .*\n(?: +.*\n)*",
}


def read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Understands the Google, NumPy and Sphinx styles. A list that cannot be parsed stays in the text."""
    text = inspect.cleandoc(docstring)
    if "\n" not in text:
        return text, {}
    for style, pattern in _LISTS.items():
        if listed := "".join(re.findall(pattern, text + "\n")):
            import docstring_parser

            try:
                parsed = docstring_parser.parse("\n" + listed, docstring_parser.DocstringStyle[style])
            except docstring_parser.ParseError:
                continue
            notes = {
                name.strip(): each.description
                for each in parsed.params
                for name in each.arg_name.split(",")
                if each.description
            }
            if notes:
                return re.sub(r"\n{3,}", "\n\n", re.sub(pattern, "", text + "\n")).strip(), notes
    return text, {}
