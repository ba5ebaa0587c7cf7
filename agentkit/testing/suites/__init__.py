"""This package has a pytest suite for each contract. The built-in plugins pass the same ones as anyone's."""

import pkgutil

try:
    import pytest
    import pytest_asyncio  # noqa: F401
except ModuleNotFoundError as exc:
    message = "the contract suites need two more packages: pip install pytest pytest-asyncio"
    raise ModuleNotFoundError(message, name=exc.name) from None

pytest.register_assert_rewrite(*(each.name for each in pkgutil.iter_modules(__path__, f"{__name__}.")))
