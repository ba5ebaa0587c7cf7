"""How each library does the work. Imports are lazy, so that each pays only for itself."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.util import find_spec
from typing import Any

Json = dict[str, Any]
ToolFn = Callable[..., Awaitable[int]]
MODEL, KEY = "bench-model", "not-a-key"
# With the default 5 s to connect, a busy peer would be charged for retries.
PATIENCE = 300


class Adapter:
    """What the workloads need from a peer. One model client is shared by all runs."""

    store: Any = None
    http: Any = None

    def __init__(self, url: str) -> None:
        raise NotImplementedError

    def transport(self) -> Any:
        """The `openai` package's documented faster transport, where the environment has it."""
        from openai import DefaultAioHttpClient

        self.http = DefaultAioHttpClient() if find_spec("aiohttp") else None
        return self.http

    def openai_client(self, url: str) -> Any:
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=url, api_key=KEY, http_client=self.transport(), timeout=PATIENCE)

    def build(self, functions: list[ToolFn]) -> Any:
        """Make an agent from plain functions."""
        raise NotImplementedError

    async def make(self, functions: list[ToolFn]) -> Any:
        """The same, for a peer whose construction is asynchronous."""
        return self.build(functions)

    def history(self, messages: list[Json]) -> list[Any]:
        """Convert role/content dicts to the peer's own type (never timed)."""
        return messages

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        """Make agents built from now on persist their sessions under `path`."""
        raise NotImplementedError

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        raise NotImplementedError

    def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        raise NotImplementedError

    async def close(self) -> None:
        if self.http:
            await self.http.aclose()


class Floor(Adapter):
    """aiohttp and json by hand: fixed schemas, no validation, no retries."""

    def __init__(self, url: str) -> None:
        import aiohttp

        self.url = f"{url}/chat/completions"
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {KEY}"},
            raise_for_status=True,
        )

    def build(self, functions: list[ToolFn]) -> Any:
        def spec(name: str) -> Json:
            properties = {
                "a": {"type": "integer", "description": "The first addend."},
                "b": {"type": "integer", "description": "The second addend."},
            }
            schema = {"type": "object", "properties": properties, "required": ["a", "b"]}
            function = {"name": name, "description": "Add two integers.", "parameters": schema}
            return {"type": "function", "function": function}

        return {f.__name__: f for f in functions}, [spec(f.__name__) for f in functions]

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        import sqlite3

        self.store = sqlite3.connect(path)
        stack.callback(self.store.close)
        self.store.executescript(
            "pragma journal_mode=wal; create table m(session, body); create index s on m(session)"
        )

    def save(self, session: str, messages: list[Json]) -> None:
        with self.store:
            rows = [(session, json.dumps(m)) for m in messages]
            self.store.executemany("insert into m values(?, ?)", rows)

    async def complete(self, body: Json) -> Any:
        async with self.http.post(self.url, json=body) as response:
            return json.loads(await response.read())["choices"][0]["message"]

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        functions, specs = agent
        if session:
            query = "select body from m where session = ? order by rowid"
            history = [json.loads(row) for (row,) in self.store.execute(query, (session,))]
        messages, saved = [*history, {"role": "user", "content": prompt}], len(history)
        while True:
            message = await self.complete({"model": MODEL, "messages": messages, "tools": specs})
            messages.append(message)
            for call in message.get("tool_calls") or ():
                function = call["function"]
                out = await functions[function["name"]](**json.loads(function["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(out)})
            if session:
                self.save(session, messages[saved:])
                saved = len(messages)
            if not message.get("tool_calls"):
                return str(message["content"])

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        messages = [{"role": "user", "content": prompt}]
        body = {"model": MODEL, "messages": messages, "tools": agent[1], "stream": True}
        async with self.http.post(self.url, json=body) as response:
            rest = b""
            async for block in response.content.iter_any():
                *lines, rest = (rest + block).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        yield json.loads(line[6:])["choices"][0]["delta"].get("content", "")

    async def close(self) -> None:
        await self.http.close()


class PydanticAI(Adapter):
    def __init__(self, url: str) -> None:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        self.model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=self.openai_client(url)))

    def build(self, functions: list[ToolFn]) -> Any:
        from pydantic_ai import Agent

        return Agent(self.model, name="bench", tools=functions)

    def history(self, messages: list[Json]) -> list[Any]:
        from pydantic_ai import ModelRequest, ModelResponse, TextPart, UserPromptPart

        return [
            ModelRequest([UserPromptPart(m["content"])])
            if m["role"] == "user"
            else ModelResponse([TextPart(m["content"])])
            for m in messages
        ]

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        return str((await agent.run(prompt, message_history=history)).output)

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        async with agent.run_stream(prompt) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text


class OpenAIAgents(Adapter):
    def __init__(self, url: str) -> None:
        import agents

        agents.set_tracing_disabled(True)
        self.sdk = agents
        self.model = agents.OpenAIChatCompletionsModel(MODEL, self.openai_client(url))
        self.sessions: dict[str, Any] = {}

    def build(self, functions: list[ToolFn]) -> Any:
        tools = [self.sdk.function_tool(f) for f in functions]
        return self.sdk.Agent(name="bench", model=self.model, tools=tools)

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        self.store = path
        stack.callback(lambda: [session.close() for session in self.sessions.values()])

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        if session and session not in self.sessions:
            self.sessions[session] = self.sdk.SQLiteSession(session, self.store)
        items = [*history, {"role": "user", "content": prompt}]
        stored = self.sessions.get(session)
        result = await self.sdk.Runner.run(agent, items, max_turns=50, session=stored)
        return str(result.final_output)

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        async for event in self.sdk.Runner.run_streamed(agent, prompt).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta


class Agno(Adapter):
    def __init__(self, url: str) -> None:
        from agno.models.openai import OpenAIChat

        self.model = OpenAIChat(id=MODEL, api_key=KEY, async_client=self.openai_client(url))

    def build(self, functions: list[ToolFn]) -> Any:
        from agno.agent import Agent

        whole = {"add_history_to_context": True, "num_history_runs": 10_000}
        options = {"db": self.store, "cache_session": True, **whole} if self.store else {}
        return Agent(model=self.model, tools=functions, telemetry=False, **options)

    def history(self, messages: list[Json]) -> list[Any]:
        from agno.models.message import Message

        return [Message(**m) for m in messages]

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        from agno.db.sqlite import AsyncSqliteDb

        self.store = AsyncSqliteDb(db_file=path)
        stack.push_async_callback(self.store.close)

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        items = [*history, *self.history([{"role": "user", "content": prompt}])] if history else prompt
        return str((await agent.arun(items, session_id=session or None)).content)

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        async for event in agent.arun(prompt, stream=True):
            yield event.content or ""


class LangChain(Adapter):
    def __init__(self, url: str) -> None:
        from langchain_openai import ChatOpenAI

        options = {"use_responses_api": False, "http_async_client": self.transport(), "timeout": PATIENCE}
        self.model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, **options)

    def build(self, functions: list[ToolFn]) -> Any:
        from langchain.agents import create_agent

        return create_agent(self.model, functions, checkpointer=self.store)

    def history(self, messages: list[Json]) -> list[Any]:
        from langchain_core.messages import convert_to_messages

        return list(convert_to_messages(messages))

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        self.store = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        config = {"configurable": {"thread_id": session}} if session else None
        state = await agent.ainvoke({"messages": [*history, ("user", prompt)]}, config)
        return str(state["messages"][-1].content)

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        async for chunk, _ in agent.astream({"messages": [("user", prompt)]}, stream_mode="messages"):
            yield chunk.content


class Strands(Adapter):
    """A Strands agent is one conversation, so each new conversation makes one from shared tools."""

    def __init__(self, url: str) -> None:
        from strands.models.openai import OpenAIModel

        self.model = OpenAIModel(client=self.openai_client(url), model_id=MODEL, stream=False)
        self.sessions: dict[str, Any] = {}

    def conversation(self, tools: list[Any], **options: Any) -> Any:
        from strands import Agent

        # context_manager=False keeps the whole history; the default keeps only 40 messages.
        return Agent(self.model, tools=tools, callback_handler=None, context_manager=False, **options)

    def build(self, functions: list[ToolFn]) -> Any:
        from strands import tool

        tools = [tool(f) for f in functions]
        return tools, self.conversation(tools)

    def history(self, messages: list[Json]) -> list[Any]:
        return [{"role": m["role"], "content": [{"text": m["content"]}]} for m in messages]

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        self.store = path  # Strands has no SQLite session manager: this is its file store.

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        if session and session not in self.sessions:
            from strands.session import SnapshotSessionManager
            from strands.storage import LocalFileStorage

            manager = SnapshotSessionManager(session, storage=LocalFileStorage(self.store))
            self.sessions[session] = self.conversation(agent[0], session_manager=manager)
        talk = self.sessions[session] if session else self.conversation(agent[0], messages=[*history])
        return str(await talk.invoke_async(prompt)).strip()

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        self.model.update_config(stream=True)
        async for event in self.conversation(agent[0]).stream_async(prompt):
            yield event.get("data", "")


class StreamingFloor(Floor):
    """The floor with every reply streamed, as a library with one code path has it."""

    async def complete(self, body: Json) -> Any:
        message: Json = {"role": "assistant", "content": ""}
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        async with self.http.post(self.url, json=body) as response:
            lines = (await response.read()).split(b"\n")
        for line in lines:
            for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
                message["content"] += choice["delta"].get("content", "")
                if "tool_calls" in choice["delta"]:
                    message["tool_calls"] = choice["delta"]["tool_calls"]
        return message


class AgentKit(Adapter):
    """Default settings and public names only. Each agent opens its own provider."""

    def __init__(self, url: str) -> None:
        import agentkit

        self.sdk, self.url = agentkit, url
        self.agents: list[Any] = []

    def builder(self, functions: list[ToolFn]) -> Any:
        builder = self.sdk.AgentBuilder("bench").with_provider("openai", base_url=self.url, api_key=KEY)
        builder.with_model(f"openai:{MODEL}").with_tools(*functions)
        return builder.with_store("sqlite", path=self.store) if self.store else builder

    async def open(self, builder: Any) -> Any:
        self.agents.append(await builder.build())
        return self.agents[-1]

    async def make(self, functions: list[ToolFn]) -> Any:
        return await self.open(self.builder(functions))

    def history(self, messages: list[Json]) -> list[Any]:
        return [getattr(self.sdk.Message, m["role"])(m["content"]) for m in messages]

    async def open_store(self, path: str, stack: AsyncExitStack) -> None:
        self.store = path
        stack.push_async_callback(self.close)

    async def run(self, agent: Any, prompt: str, history: list[Any], session: str = "") -> str:
        options = {"conversation": session, "user": "u"} if session else {"history": history}
        return str((await agent.run(prompt, **options)).output)

    async def stream(self, agent: Any, prompt: str) -> AsyncIterator[str]:
        async with agent.start(prompt) as run:
            async for event in run:
                if event.type == "text_delta":
                    yield event.text
            await run.result()

    async def close(self) -> None:
        for agent in self.agents:
            await agent.aclose()


ADAPTERS: dict[str, type[Adapter]] = {
    "floor": Floor,
    "floor-sse": StreamingFloor,
    "agentkit": AgentKit,
    "pydantic-ai": PydanticAI,
    "openai-agents": OpenAIAgents,
    "agno": Agno,
    "langchain": LangChain,
    "strands": Strands,
}
