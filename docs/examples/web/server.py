"""A web backend: it streams a run to its client, takes approvals, and ends the run when the client leaves."""

import asyncio
import contextlib
import hmac
import json
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from aiohttp import web

from agentkit import Agent, AgentBuilder, AgentError, RespondToApproval, Run

AGENT = web.AppKey("agent", Agent[Any])
USERS = web.AppKey("users", dict[str, str])  # name -> token
RUNS = web.AppKey("runs", dict[tuple[str, str], Run[Any]])  # (user, run id) -> a live run

HEARTBEAT = 1.0
STATUSES = {"invalid_input": 400, "conflict": 409, "closed": 409}


def user_of(request: web.Request) -> str:
    """Put your own sign-in here. The user must never come from the request's body."""
    given = request.headers.get("Authorization", "").encode(errors="replace")
    for user, token in request.app[USERS].items():
        if hmac.compare_digest(given, f"Bearer {token}".encode()):
            return user
    raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})


async def body_of(request: web.Request) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(await request.read()), dict):
            return body
    raise AgentError("invalid_input", "the body should be a JSON object")


async def start_run(request: web.Request) -> web.StreamResponse:
    user, body = user_of(request), await body_of(request)
    if not isinstance(body.get("prompt"), str):
        raise AgentError("invalid_input", "prompt: should be text")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    # Leaving this block, by any route, ends the run with its model call and its tools.
    async with request.app[AGENT].start(
        body["prompt"], user=user, conversation=body.get("conversation")
    ) as run:
        request.app[RUNS][user, run.run_id] = run
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await stream(run, response)
        finally:
            del request.app[RUNS][user, run.run_id]
    return response


async def stream(run: Run[Any], response: web.StreamResponse) -> None:
    events = aiter(run)
    while True:
        try:
            event = await asyncio.wait_for(anext(events, None), HEARTBEAT)
        except TimeoutError:
            # Keeps proxies from closing a quiet stream, and fails if the client has gone.
            await response.write(b": waiting\n\n")
            continue
        if event is None:
            return
        await response.write(f"event: {event.type}\ndata: {json.dumps(event.to_dict())}\n\n".encode())


async def decide(request: web.Request) -> web.Response:
    user, body = user_of(request), await body_of(request)
    # Another user's run looks the same as one that does not exist.
    if (run := request.app[RUNS].get((user, request.match_info["run_id"]))) is None:
        raise web.HTTPNotFound
    # intervene() checks the types.
    call_id, approve = body.get("call_id", 0), body.get("approve", 0)
    await run.intervene(RespondToApproval(call_id, approve, body.get("note"), issued_by=user))
    return web.Response(status=204)


@web.middleware
async def errors_as_json(request: web.Request, handler: Any) -> Any:
    try:
        return await handler(request)
    except AgentError as error:
        return web.json_response({"error": error.to_dict()}, status=STATUSES.get(error.kind, 500))


def make_app(builder: AgentBuilder[Any], users: dict[str, str]) -> web.Application:
    async def own_agent(app: web.Application) -> AsyncIterator[None]:
        async with builder.build() as app[AGENT]:
            yield

    async def end_runs(app: web.Application) -> None:
        await asyncio.gather(*(run.aclose() for run in app[RUNS].values()))

    app = web.Application(middlewares=[errors_as_json])
    app[USERS], app[RUNS] = users, {}
    app.cleanup_ctx.append(own_agent)
    app.on_shutdown.append(end_runs)
    app.add_routes([web.post("/runs", start_run), web.post("/runs/{run_id}/approvals", decide)])
    return app


def main() -> None:
    users = dict(pair.partition(":")[::2] for pair in os.environ.get("WEB_USERS", "").split(","))
    if not all(name and token for name, token in users.items()):
        sys.exit("Set WEB_USERS to name:token pairs, with commas between them.")
    file = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("agent.yaml")
    app, port = make_app(AgentBuilder.from_file(file), users), int(os.environ.get("PORT", "8080"))
    # With handler_cancellation, a closed connection ends its run at once, not at the next heartbeat.
    web.run_app(app, host="127.0.0.1", port=port, handler_cancellation=True)


if __name__ == "__main__":
    main()
