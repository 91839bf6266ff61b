"""Adding to nbfilter's own config file, whose comments and layout stay."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import tomlkit

from nbfilter import config
from nbfilter.config import Config
from nbfilter.errors import SetupError
from nbfilter.mail.addresses import parse_recipient
from nbfilter.protocols.settings import Listener
from nbfilter.setup.changes import FileEdit, changed, read
from nbfilter.store.database import is_url


class OwnConfig:
    def __init__(self, path: Path, in_force: Config) -> None:
        self._path, self._in_force = path, in_force
        text = (read(path) or "").removeprefix("\ufeff")
        self._document: Any = tomlkit.parse(text + "\n" * (text[-1:] not in "\n"))
        self._is_edited = False
        # The daemon will not be given --db.
        if config.load(path if path.exists() else None, {}).db != in_force.db:
            if is_url(in_force.db):
                raise SetupError(f"the daemon would use another model; set db in {path}")
            self._put(self._document, "db", in_force.db)

    @property
    def listeners(self) -> tuple[Listener, ...]:
        """Those that the site has asked for, which the default one is not."""
        settings = self.result()
        usual = msgspec.structs.asdict(Listener())
        is_asked = usual.keys() & self._document.get("serve", {}).keys()
        return settings.listeners if settings.listener or is_asked else ()

    def has(self, section: str, key: str) -> bool:
        return key in self._document.get(section, {})

    def set_default(self, section: str, key: str, value: object) -> None:
        """What the site has written stays, even an empty list."""
        if not self.has(section, key):
            self._put(self._document.setdefault(section, tomlkit.table()), key, value)

    def has_on(self, listener: Listener, key: str) -> bool:
        return key in self._table_of(listener)

    def set_on(self, listener: Listener, key: str, value: object) -> None:
        self._put(self._table_of(listener), key, value)
        if key == "trial" and not value and self.has("serve", key):  # That holds for all.
            self._put(self._document["serve"], key, value)

    def add_listener(self, listener: Listener) -> None:
        tables = self._document.setdefault("listener", tomlkit.aot())
        # A table takes the place of the listener in [serve], so that one gets a table too.
        serve = self._document.get("serve", {})
        if keys := [key for key in serve if key in Listener.__struct_fields__ and key != "trial"]:
            tables.append({key: serve.pop(key) for key in keys})
        tables.append({"protocol": listener.protocol, "listen": listener.listen})
        self._is_edited = True

    def set_in_policy(self, recipient: str, key: str, value: object) -> None:
        tables = self._document.setdefault("policy", tomlkit.aot())
        names = [parse_recipient(table["recipient"]) for table in tables]
        if (name := parse_recipient(recipient)) not in names:
            tables.append({"recipient": recipient})
        self._put(tables[[*names, name].index(name)], key, value)

    def result(self) -> Config:
        with NamedTemporaryFile("w", encoding="utf-8") as file:
            tomlkit.dump(self._document, file)
            file.flush()
            settings = config.load(Path(file.name), {})
        # These two may be relative to the real file.
        places = {"db": self._in_force.db, "state_dir": self._in_force.state_dir}
        return msgspec.structs.replace(settings, **places)

    def changes(self) -> list[FileEdit]:
        return changed(self._path, tomlkit.dumps(self._document)) if self._is_edited else []

    def _table_of(self, listener: Listener) -> Any:
        if listens := [each.listen for each in self.result().listener]:
            return self._document["listener"][listens.index(listener.listen)]
        return self._document.setdefault("serve", tomlkit.table())

    def _put(self, table: Any, key: str, value: object) -> None:
        table[key] = value
        self._is_edited = True
