"""What the options before the verb mean. Verbs get it through `click.pass_obj`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nbfilter import config

if TYPE_CHECKING:
    from nbfilter.model import Model


class Invocation:
    def __init__(self, config_file: str | None, db: str | None) -> None:
        self.config_file = config.find_file(config_file)
        self._db = db

    def config(self, flags: Mapping[str, Any] | None = None) -> config.Config:
        """Read the settings afresh. `flags` are the verb's own, as `config.load` takes them."""
        return config.load(self.config_file, {"db": self._db, **(flags or {})})

    def model(self) -> "Model":
        from nbfilter.model import Model

        settings = self.config()
        return Model.open(
            settings.db, settings.model, settings.thresholds, rulebook=settings.rulebook
        )
