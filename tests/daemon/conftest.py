import pytest

from tests.support.daemon import Daemon
from tests.support.sink import Sink


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def daemon(model_path, sink):
    with Daemon(model_path, next_hop=sink.address) as daemon:
        yield daemon
