import pytest

pytest.importorskip("fastapi")

from local_server import local_server
from stand_in_model import stand_in_model

from demur_client import Client


@pytest.fixture(scope="session")
def server():
    with stand_in_model() as upstream, local_server(DEMUR_UPSTREAM_URL=upstream) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected
