import pytest

import agentkit_files
from agentkit import ToolError


@pytest.fixture
def root(tmp_path):
    """A root with a secret beside it, in a folder whose name starts like the root's."""
    (tmp_path / "docs-private").mkdir()
    (tmp_path / "docs-private/secret.txt").write_text("classified")
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def put(root):
    def put(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return put


@pytest.fixture
def call(root):
    """Call a tool, and return what the model would see."""

    async def call(name, settings=None, **arguments):
        chosen = agentkit_files.Settings(root=root, write=True, **settings or {})
        async with agentkit_files.agentkit_open_toolset(chosen) as toolset:
            [tool] = [tool for tool in await toolset.tools(None) if tool.name == name]
            try:
                return await tool.call(arguments, None)
            except ToolError as error:
                assert str(root.parent) not in str(error)
                return f"Error: {error}"

    return call
