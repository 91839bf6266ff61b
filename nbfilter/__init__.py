"""A Naive Bayes spam filter for mail servers. docs/commands.md describes this interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbfilter.errors import NbfilterError

if TYPE_CHECKING:
    from nbfilter.bayes.textbook import MultinomialNB
    from nbfilter.model import Model
    from nbfilter.values import Envelope

    init = Model.init
    open = Model.open

__all__ = ["Envelope", "Model", "MultinomialNB", "NbfilterError", "init", "open"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `nbfilter --help` does not wait for numpy."""
    if name == "MultinomialNB":
        return import_module("nbfilter.bayes.textbook").MultinomialNB
    if name == "Envelope":
        return import_module("nbfilter.values").Envelope
    if name in __all__:
        model = import_module("nbfilter.model").Model
        return model if name == "Model" else getattr(model, name)
    raise AttributeError(f"module 'nbfilter' has no attribute {name!r}")
