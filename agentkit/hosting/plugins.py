"""This module loads one plugin, and checks its hook before anything depends on it."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

import pluggy
import pydantic

from agentkit.authoring.threads import run_blocking
from agentkit.contracts.annotations import evaluate, signature
from agentkit.contracts.errors import AgentError, absent_module, did_you_mean
from agentkit.contracts.hooks import GROUPS, Hooks, Host, hook_name
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.settings import Settings
from agentkit.hosting.components import is_context_manager
from agentkit.hosting.discovery import Entry, find_entry

_DECORATE = "Make the hook an async generator under @agentkit.hookimpl and @contextlib.asynccontextmanager."


class Plugin(NamedTuple):
    """A plugin is a module or object whose hook is sound. `schema` is the annotation of its `settings`."""

    name: str
    target: Any
    hook: pluggy.HookCaller
    schema: type[pydantic.BaseModel]

    @property
    def is_current(self) -> bool:
        """Whether the hook that was checked is still the target's."""
        return bool(getattr(self.target, self.hook.name, None) == self.hook.get_hookimpls()[0].function)

    def open(self, settings: pydantic.BaseModel, host: Host) -> AbstractAsyncContextManager[Any]:
        manager: AbstractAsyncContextManager[Any] = self.hook(settings=settings, host=host)
        if not is_context_manager(manager):
            if inspect.iscoroutine(manager):
                manager.close()
            raise _broken(self.name, "its hook returned no async context manager", _DECORATE)
        return manager


_checked: dict[tuple[str, str], Plugin] = {}


def load_plugin(kind: str, name: str) -> Plugin:
    """Import the installed plugin of this name, and no other. This may block."""
    return _load(kind, name, find_entry(kind, name))


def _load(kind: str, name: str, entry: Entry) -> Plugin:
    point = entry.point
    try:
        target = point.load()
    except KeyboardInterrupt:
        raise
    except AgentError as exc:
        if exc.detail == "missing_dependency":
            raise
        raise _broken(name, "importing it raised AgentError", "Update or uninstall it.", exc) from None
    except BaseException as exc:
        absent = absent_module(exc)
        if absent and absent != point.module.partition(".")[0]:
            wanted = f"the package that provides {safe_name(absent)}"
            if point.extras:
                wanted = f"the extra {safe_name(entry.package)}[{safe_name(','.join(point.extras))}]"
            raise AgentError(
                "invalid_config",
                f'plugin "{safe_name(name)}" needs the module {safe_name(absent)}',
                detail="missing_dependency",
                hint=f"Install {wanted}.",
                native=exc,
            ) from None
        what = f"importing it raised {safe_name(type(exc).__name__)}"
        raise _broken(name, what, "Update or uninstall it.", exc) from None
    # An installed plugin is checked once, unless its module or its hook has been replaced since.
    known = _checked.get((kind, name))
    if not (known and known.target is target and known.is_current):
        known = _checked[kind, name] = check_plugin(kind, name, target)
    return known


async def load_plugin_in_time(kind: str, name: str, timeout: float) -> Plugin:
    """As `load_plugin`, without holding up the event loop."""
    entry = find_entry(kind, name)
    module = sys.modules.get(entry.point.module)
    # Asking for a module that another thread is still importing would block until it is done.
    if module and not getattr(module.__spec__, "_initializing", False):
        return _load(kind, name, entry)
    plugin: Plugin = await import_in_time(timeout, _load, kind, name, entry)
    return plugin


async def import_in_time(timeout: float, load: Callable[..., Any], *args: Any) -> Any:
    """Call what imports on a thread, since no async deadline can stop a slow import."""
    try:
        async with asyncio.timeout(timeout):
            return await run_blocking(load, *args)
    except TimeoutError:
        hint = "If it is only slow, raise limits.open_timeout."
        raise AgentError("timeout", f"importing it took over {timeout:g} s", hint=hint) from None


def check_plugin(kind: str, name: str, target: Any) -> Plugin:
    """Register `target` in a manager of its own, and refuse what pluggy would pass over in silence."""
    try:
        return _register(kind, name, target)
    except AgentError:
        raise
    except pluggy.PluginValidationError as exc:
        raise _broken(name, "a hook has a wrong parameter", "Name only `settings` and `host`.", exc) from None
    except Exception as exc:
        what = f"registering it raised {safe_name(type(exc).__name__)}"
        raise _broken(name, what, "Update or uninstall it.", exc) from None


def _register(kind: str, name: str, target: Any) -> Plugin:
    wanted = hook_name(kind)
    manager = pluggy.PluginManager("agentkit")
    manager.add_hookspecs(Hooks)
    manager.register(target, name)
    for caller in manager.get_hookcallers(target) or ():
        if not caller.has_spec() and not caller.get_hookimpls()[0].optionalhook:
            nearest = did_you_mean(caller.name, map(hook_name, GROUPS))
            raise _broken(name, f"there is no hook {safe_name(caller.name)}{nearest}", f"Name it {wanted}.")
    hook: pluggy.HookCaller = getattr(manager.hook, wanted)
    if not hook.get_hookimpls():
        fix = f"{'Decorate' if hasattr(target, wanted) else 'Define'} {wanted} with @agentkit.hookimpl."
        raise _broken(name, f"it has no hook {wanted}", fix)
    if isinstance(target, type):
        raise _broken(name, "it is a class", "Give an instance of it, or a module.")
    function = hook.get_hookimpls()[0].function
    parameters = signature(function).parameters
    for each in parameters.values():
        if each.default is not each.empty or each.kind > each.POSITIONAL_OR_KEYWORD:
            fix = "Make it a plain parameter: no default, not keyword-only, no * or **."
            raise _broken(
                name, f"pluggy would never pass the parameter {safe_name(each.name)} of {wanted}", fix
            )
    # A generator that is not async stays one under any decorator, `contextmanager` included.
    blocking = inspect.isgeneratorfunction(inspect.unwrap(function))
    if blocking or inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(function):
        raise _broken(name, f"{wanted} is not an async context manager", _DECORATE)
    if "settings" not in parameters:
        return Plugin(name, target, hook, Settings)
    fix = "Annotate it with a subclass of agentkit.Settings that is defined at the top of the module."
    try:
        schema = evaluate(parameters["settings"].annotation, function)
    except Exception as exc:
        raise _broken(name, "the annotation of `settings` cannot be evaluated", fix, exc) from None
    if not (isinstance(schema, type) and issubclass(schema, pydantic.BaseModel)):
        raise _broken(name, "`settings` has no schema", fix)
    return Plugin(name, target, hook, schema)


def _broken(name: str, what: str, fix: str, native: BaseException | None = None) -> AgentError:
    message = f'plugin "{safe_name(name)}" is broken: {what}'
    return AgentError("integration", message, detail="plugin_broken", hint=fix, native=native)
