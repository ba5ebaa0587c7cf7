"""An `Endpoint` only resolves settings: nothing here makes a request."""

import os

import pydantic
import pytest

from agentkit import AgentError
from agentkit.authoring import Endpoint, HttpSettings, Service

ACME = Service(base_url="https://api.acme.test/v1", url_variable="ACME_URL", key_variables=("ACME_KEY",))


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ACME_KEY", "key-for-acme")


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        (None, True),
        ("https://API.acme.test:443/v2", True),
        ("https://eu.api.acme.test/v1", True),
        ("http://api.acme.test/v1", False),
        ("https://api.acme.test:8443/v1", False),
        ("https://notapi.acme.test/v1", False),
        ("https://api.acme.test.other.test/v1", False),
        ("https://api.acme.test@other.test/v1", False),
        ("https://other.test/api.acme.test", False),
    ],
)
async def test_a_key_from_the_environment_is_only_for_its_service(url, sent):
    headers = await Endpoint(HttpSettings(base_url=url), ACME).headers(None)
    assert ("Bearer key-for-acme" in headers.values()) == sent


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://a.test", "http://", "http://a:b", "http://a\\@b"])
def test_a_bad_address_is_refused_by_the_name_it_came_under(url, monkeypatch):
    with pytest.raises(pydantic.ValidationError, match="base_url"):
        HttpSettings(base_url=url)
    monkeypatch.setenv("ACME_URL", url)
    with pytest.raises(AgentError, match="ACME_URL"):
        Endpoint(HttpSettings(), ACME)


def test_settings_show_no_secret():
    settings = HttpSettings(base_url="http://u:hush@a.test", api_key="hush", headers={"X-Key": "hush"})
    assert "hush" not in repr(settings) + str(settings)


@pytest.mark.parametrize(
    ("host", "entry", "exempt"),
    [
        ("a.corp.test", "*", True),
        ("a.corp.test", ".corp.test", True),
        ("a.corp.test", "*.CORP.test", True),
        ("a.corp.test", "orp.test", False),
        ("a.corp.test:81", "corp.test:81", True),
        ("a.corp.test:81", "corp.test:82", False),
        ("10.1.2.3", "10.0.0.0/8", True),
        ("10.1.2.3", "10.1.2.30", False),
        ("[::1]:81", "::1", True),
        ("[::1]:81", "[::1]:81", True),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(host, entry, exempt, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", f"other.test,{entry}")
    endpoint = Endpoint(HttpSettings(base_url=f"http://{host}"), ACME)
    assert endpoint.proxy == (None if exempt else "http://proxy.test:3128")
