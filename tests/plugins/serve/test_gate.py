import asyncio
import contextlib
import json
import logging
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from fastapi import FastAPI
from opentelemetry.trace import get_current_span

from agentkit import AgentError
from agentkit_memory import InMemoryStore
from agentkit_serve import Caller, ServeSettings, create_app
from agentkit_serve.login import Login
from tests.plugins.serve.scenes import Shop, client, events, listening, run, serving


async def test_a_body_that_is_too_large_is_refused_with_or_without_its_length():
    async def pieces():
        for _ in range(3):
            yield b"x" * 600

    async with serving(Shop().builder, limits={"body_bytes": 1000}) as server:
        for content in (b"x" * 1001, pieces()):
            answer = await server.ada.post("/api/conversations/c/files", content=content)
            assert (answer.status_code, answer.json()["error"]["detail"]) == (413, "body_too_large")
        assert (await run(server.ada, prompt="Hi")).status_code == 200


async def test_a_body_is_counted_by_its_length_before_it_arrives():
    begun, rest = asyncio.Event(), asyncio.Event()

    async def slowly():
        yield b"x"
        begun.set()
        await rest.wait()
        yield b"x" * 999

    def upload(user, content):
        headers = {"content-length": "1000", "content-type": "text/plain"}
        return user.post("/api/conversations/c/files", content=content, headers=headers)

    async with serving(Shop().builder, limits={"body_bytes": 1000, "bytes": 1500}) as server:
        first = asyncio.create_task(upload(server.ada, slowly()))
        await begun.wait()
        await server.bob.get("/api/agent")
        refused = await upload(server.bob, b"x" * 1000)
        rest.set()
        answers = [refused, await first, await upload(server.bob, b"x" * 1000)]
    assert [each.status_code for each in answers] == [503, 201, 201]


async def test_only_one_upload_at_a_time_is_held_in_its_stored_form():
    held, counts = [], []

    class Slow(InMemoryStore):
        async def append(self, key, entries, **options):
            if b'"type":"file"' in entries[0]:
                held.append(key)
                counts.append(len(held))
                await asyncio.sleep(0.03)
                held.remove(key)
            return await super().append(key, entries, **options)

    async with serving(Shop().builder.with_store(Slow())) as server:
        uploads = (
            server.ada.post(f"/api/conversations/{n}/files?name=a.txt", content=b"x") for n in range(4)
        )
        assert [each.status_code for each in await asyncio.gather(*uploads)] == [201] * 4
    assert counts == [1] * 4


async def test_runs_are_bounded_for_each_caller_and_in_all():
    shop = Shop()
    async with serving(shop.builder, limits={"runs_per_caller": 1, "runs": 2}) as server:
        asks = ((server.ada, "a"), (server.ada, "b"), (server.bob, "a"), (server.kim, "a"))
        answers = [await run(user, name, prompt="hold", wait=False) for user, name in asks]
        assert [each.status_code for each in answers] == [202, 429, 202, 503] and answers[1].headers[
            "retry-after"
        ]
        shop.opened.set()
        await events(server.ada, "a")
        assert (await run(server.ada, "b", prompt="Hi")).status_code == 200


async def test_streams_are_bounded_and_one_that_is_left_gives_its_place_back():
    async with serving(Shop().builder, limits={"requests_per_caller": 1}) as server:
        await run(server.ada, prompt="hold", wait=False)
        async with server.ada.stream("GET", "/api/conversations/c/events"):
            assert [(await each.get("/api/agent")).status_code for each in (server.ada, server.bob)] == [
                429,
                200,
            ]
        while (await server.ada.get("/api/agent")).status_code == 429:
            await asyncio.sleep(0.01)


async def test_a_stalled_reader_holds_up_nobody():
    async with serving(Shop().builder) as server:
        await run(server.ada, prompt=("x" * 5000 + " ") * 1000, wait=False)
        async with server.ada.stream("GET", "/api/conversations/c/events"):
            assert (await events(server.ada))[-1][1]["reason"] == "completed"


async def test_another_origin_is_refused_unless_the_settings_name_it():
    async with serving(Shop().builder, origins="https://App.example/") as server:
        origins = ("https://app.example", server.url, "https://other.example", "null")
        answers = [await run(server.ada, prompt="Hi", headers={"origin": each}) for each in origins]
    assert [each.status_code for each in answers] == [200, 200, 403, 403]
    assert [each.headers.get("access-control-allow-origin") for each in answers] == [
        origins[0],
        None,
        None,
        None,
    ]


async def test_the_access_log_has_no_content_or_token(caplog):
    caplog.set_level(logging.INFO, "agentkit.serve.access")
    async with serving(Shop().builder) as server:
        await run(server.ada, "private-id", prompt="private words")
        await server.nobody.get("/private-path?token=private")
    lines = [each.message for each in caplog.records if each.name == "agentkit.serve.access"]
    assert lines[0].startswith("POST /api/conversations/{id}/runs 200") and "private" not in "".join(lines)


async def test_a_run_belongs_to_the_client_s_trace():
    seen, trace = [], "0af7651916cd43dd8448eb211c80319c"
    builder = Shop().builder.with_instructions(
        lambda run: seen.append(get_current_span().get_span_context().trace_id)
    )
    async with serving(builder) as server:
        await run(server.ada, prompt="Hi", headers={"traceparent": f"00-{trace}-b7ad6b7169203331-01"})
        await run(server.ada, prompt="Hi")
    assert seen == [int(trace, 16), 0]


async def test_it_is_mounted_in_an_app_with_that_app_s_own_login():
    def by_cookie(request):
        if request.cookies.get("session") == "broken":
            raise ValueError("private")
        return Caller("ada") if request.cookies.get("session") == "s3cret" else None

    inner = create_app(Shop().builder, authenticate=by_cookie)

    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with inner:
            yield

    outer = FastAPI(lifespan=lifespan)
    outer.mount("/agent", inner)
    async with listening(outer) as url, client(f"{url}/agent", "unused") as user:
        answers = [
            await run(user, prompt="Hi", headers={"cookie": f"session={each}"})
            for each in ("s3cret", "x", "broken")
        ]
        assert (await user.get("/healthz")).status_code == 200
    assert [each.status_code for each in answers] == [200, 401, 500] and "private" not in answers[2].text
    assert "Bearer TOKEN" in answers[1].json()["error"]["hint"]


async def test_a_jwt_is_taken_only_if_it_is_signed_by_the_issuer_for_this_audience():
    key, other = (rsa.generate_private_key(65537, 2048) for _ in "ab")
    keys = FastAPI()
    keys.get("/keys")(
        lambda: {"keys": [json.loads(jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key())) | {"kid": "1"}]}
    )
    claims = {
        "iss": "idp",
        "aud": "agent",
        "sub": "ada",
        "org": 7,
        "realm": {"roles": ["approver"]},
        "exp": time.time() + 600,
    }

    def token(signer=key, algorithm="RS256", **changes):
        return jwt.encode({k: v for k, v in (claims | changes).items() if v}, signer, algorithm, {"kid": "1"})

    bad = [
        token(other),
        token(aud="x"),
        token(iss="x"),
        token(exp=1),
        token(exp=None),
        token(org=None),
        token(sub=None),
    ]
    bad += [token(None, "none"), token("k" * 32, "HS256"), "a.b.c"]
    async with listening(keys) as url:
        settings = {"issuer": "idp", "audience": "agent", "jwks_url": f"{url}/keys"}
        login = Login(ServeSettings(jwt=settings | {"tenant_claim": "org", "roles_claim": "realm.roles"}))
        async with serving(Shop().builder, authenticate=login) as server:
            answers = [
                await server.ada.get("/api/agent", headers={"authorization": f"Bearer {each}"})
                for each in (token(), *bad)
            ]
    assert answers[0].json()["caller"] == {"user": "ada", "tenant": "7", "roles": ["approver"]}
    assert {each.status_code for each in answers[1:]} == {401}


@pytest.mark.parametrize(
    "settings",
    [
        {"origins": "*"},
        {"limit": {}},
        {"users": {"a": {"token": "t"}, "b": {"token": "t"}}},
        {"users": {"a": {"token": ""}}},
    ],
)
def test_a_mistake_in_the_settings_is_named(settings):
    with pytest.raises(AgentError) as caught:
        create_app(Shop().builder, authenticate=print, **settings)
    assert caught.value.kind == "invalid_config"
