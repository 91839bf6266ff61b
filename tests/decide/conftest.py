import pytest

import nbfilter
from nbfilter.settings import ModelSettings


@pytest.fixture
def site(model_path):
    """A trained model that believes mx.test."""
    with nbfilter.open(model_path, ModelSettings(authserv_ids=("mx.test",))) as model:
        yield model
