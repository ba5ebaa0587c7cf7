import uuid

import pytest

from tests.support.postgres import running_postgres


@pytest.fixture(scope="module")
def server():
    with running_postgres() as server:
        # Its collation does not sort by bytes, and its defaults are the least helpful ones.
        server.sql("""
            CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US';
            ALTER DATABASE english SET default_transaction_isolation = serializable;
            ALTER DATABASE english SET synchronous_commit = off;
        """)
        yield server


@pytest.fixture
def config(server):
    if not server.running:
        server.start()
    url = server.url.removesuffix("postgres") + "english"
    return {"use": "postgres", "url": url, "schema_name": f"s{uuid.uuid4().hex}"}
