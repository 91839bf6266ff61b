import pytest

import nbfilter
from harness.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_location(request, tmp_path_factory):
    """Makes places for models, in each store in turn."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: str(tmp_path_factory.mktemp("store") / "model.db")


@pytest.fixture
def location(new_location, model_path):
    """The trained model, in each store in turn."""
    place = new_location()
    nbfilter.Model.restore(place, model_path)
    return place
