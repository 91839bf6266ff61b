import pytest

from harness.daemon import Daemon
from harness.sink import Sink


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def daemon(model_path, sink):
    with Daemon(model_path, next_hop=sink.address) as daemon:
        yield daemon
