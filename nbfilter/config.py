"""The whole configuration: defaults, then the TOML file, the environment and the flags."""

import os
import pwd
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import msgspec

from nbfilter.decide.settings import (
    DnsList,
    Policies,
    Policy,
    Rule,
    Rulebook,
    SiteSettings,
    name_server,
)
from nbfilter.errors import ConfigError
from nbfilter.mailboxes.settings import FeedbackSettings, SyncSettings
from nbfilter.protocols.settings import Limits, Listener, ServeSettings
from nbfilter.report.settings import ReportSettings
from nbfilter.settings import ModelSettings, Section, Thresholds
from nbfilter.store.database import is_url
from nbfilter.store.log.entry import LogSettings

if TYPE_CHECKING:
    from nbfilter.model import Model
    from nbfilter.store.log.reader import MessageLog

SYSTEM_CONFIG = Path("/etc/nbfilter/nbfilter.toml")
SYSTEM_STATE = Path("/var/lib/nbfilter")


def default_state_dir() -> Path:
    """The system's folder wherever there is or can be one, so that all users share a model."""
    if SYSTEM_STATE.exists() or os.geteuid() == 0:
        return SYSTEM_STATE
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "nbfilter"


class SetupSettings(Section, frozen=True):
    """Which of this host's servers `setup` and `doctor` look at."""

    postfix_config: str = ""
    """The folder of main.cf, if it is not where Postfix looks by default."""
    leave_alone: tuple[Literal["postfix", "dovecot"], ...] = ()


class ConsoleSettings(Section, frozen=True):
    listen: str = "127.0.0.1:10081"
    url: str = ""
    """Where browsers reach it, if that is not on loopback: behind a TLS proxy, for example."""
    session_hours: Annotated[float, msgspec.Meta(gt=0, le=720)] = 8

    def __post_init__(self) -> None:
        origin = r"(?a)https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?/?"
        if self.url and not re.fullmatch(origin, self.url):
            raise ValueError("url must be like https://console.example.com, with no path")


class Config(Section, frozen=True):
    db: str = ""
    state_dir: str = ""
    """For files other than the model. By default the folder of an SQLite model."""
    dns: str = "system"
    """Or "off", or a name server's address and port."""
    model: ModelSettings = ModelSettings()
    thresholds: Thresholds = Thresholds()
    site: SiteSettings = SiteSettings()
    policy: tuple[Policy, ...] = ()
    rule: tuple[Rule, ...] = ()
    dnslist: tuple[DnsList, ...] = ()
    serve: ServeSettings = ServeSettings()
    listener: tuple[Listener, ...] = ()
    limits: Limits = Limits()
    feedback: FeedbackSettings = FeedbackSettings()
    sync: SyncSettings = SyncSettings()
    report: ReportSettings = ReportSettings()
    setup: SetupSettings = SetupSettings()
    log: LogSettings = LogSettings()
    console: ConsoleSettings = ConsoleSettings()

    def __post_init__(self) -> None:
        name_server(self.dns)

    @property
    def listeners(self) -> tuple[Listener, ...]:
        if self.listener and self.serve.trial:  # It holds for all, as that is the safe reading.
            return tuple(msgspec.structs.replace(one, trial=True) for one in self.listener)
        return self.listener or (self.serve,)

    @property
    def rulebook(self) -> Rulebook:
        return Rulebook(
            self.site,
            self.rule,
            self.policy,
            self.serve.subject_tag,
            self.feedback.domain,
            all(listener.filter_authenticated for listener in self.listeners),
        )

    @property
    def daemon_user(self) -> str:
        """The owner of its folder, as systemd arranges. Empty if there is none."""
        with suppress(OSError, KeyError):
            return pwd.getpwuid(os.stat(self.state_dir).st_uid).pw_name
        return ""

    # These two are slow to import, and not every verb needs them.
    def open_model(self) -> "Model":
        from nbfilter.model import Model

        return Model.open(self.db, self.model, self.thresholds, rulebook=self.rulebook)

    def open_log(self, create: bool = False) -> "MessageLog":
        from nbfilter.store.log.reader import MessageLog

        return MessageLog.open(self.db, self.feedback.domain, create=create)


def find_file(given: str | None) -> Path | None:
    """The config file in force, if there is one."""
    if named := given or os.environ.get("NBFILTER_CONFIG"):
        return Path(named).absolute()
    try:
        SYSTEM_CONFIG.lstat()
    except FileNotFoundError:
        return None
    except OSError:
        pass  # Reading it will say why. To go on without it would mean another model.
    return SYSTEM_CONFIG


def load(file: Path | None, flags: Mapping[str, Any]) -> Config:
    """`flags` maps `key` or `section.key` to a value, or to None where no flag was given."""
    values = _read(file) if file else {}
    overrides = _environment() | {key: value for key, value in flags.items() if value is not None}
    for name, value in overrides.items():
        section, _, key = name.rpartition(".")
        (values.setdefault(section, {}) if section else values)[key] = value
    config = _convert(values, "the environment or flags")
    db = _absolute(config.db or str(default_state_dir() / "model.db"))
    state_dir = config.state_dir or (default_state_dir() if is_url(db) else Path(db).parent)
    model = config.model
    if model.known_domains:
        model = msgspec.structs.replace(model, known_domains=_absolute(model.known_domains))
    if config.site.authserv_ids is not None:
        model = model.with_authserv_ids(tuple(sorted({*map(str.lower, config.site.authserv_ids)})))
    return msgspec.structs.replace(config, db=db, state_dir=_absolute(str(state_dir)), model=model)


def _read(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read the config file {file}: {error.strerror}") from None
    except ValueError as error:
        if twice := re.match(r"Cannot declare \('(\w+)',\) twice(.*)", str(error)):
            cause = f"{file} has a second [{twice[1]}]{twice[2]}"
            raise ConfigError(f"{cause}; move its keys under the first") from None
        raise ConfigError(f"{file} is not TOML in UTF-8: {error}") from None
    _convert(values, str(file))
    # To take the line out of the file ends the trust.
    values.setdefault("model", {}).setdefault("trusted_users", [])
    if values["model"].setdefault("known_domains", ""):
        values["model"]["known_domains"] = _absolute(values["model"]["known_domains"], file.parent)
    values.setdefault("site", {}).setdefault("authserv_ids", [])
    for key in ("db", "state_dir"):
        if values.get(key):
            values[key] = _absolute(values[key], file.parent)
    return values


def _known_keys() -> dict[str, object]:
    """The type of each `key` and `section.key`, outside the tables that can be repeated."""
    known: dict[str, object] = {}
    for field in msgspec.structs.fields(Config):
        if isinstance(field.default, Section):
            keys = msgspec.structs.fields(field.default)
            known |= {f"{field.name}.{key.name}": key.type for key in keys}
        elif isinstance(field.default, str):
            known[field.name] = str
    return known


def _environment() -> dict[str, Any]:
    """NBFILTER_DB sets `db`; NBFILTER_THRESHOLDS_TAG sets `tag` in `[thresholds]`."""
    found: dict[str, Any] = {}
    for name, kind in _known_keys().items():
        if value := os.environ.get("NBFILTER_" + name.replace(".", "_").upper()):
            is_list = tuple in map(get_origin, (kind, *get_args(kind)))
            found[name] = value.replace(",", " ").split() if is_list else value
    return found


def _convert(values: Mapping[str, Any], where: str) -> Config:
    try:
        config = msgspec.convert(values, Config, strict=False)
        if config.model.authserv_ids is not None:
            raise ValueError("authserv_ids belongs in [site]")
        Policies(config.thresholds, config.rulebook)
        return config
    except ValueError as error:
        problem = str(error).replace("Object contains unknown field", "unknown key")
        problem = problem.replace(" - at `$.", " at `")
        remedy = _where_it_belongs(problem) or "see docs/configuration.md"
        raise ConfigError(f"bad setting in {where}: {problem}; {remedy}") from None


def _where_it_belongs(problem: str) -> str:
    """A line that is added at the end of the file lands in whatever table is last."""
    unknown = re.match(r"unknown key `(\w+)`", problem)
    names = (name.rpartition(".") for name in _known_keys().keys() - {"model.authserv_ids"})
    tables = sorted(table for table, _, key in names if unknown and key == unknown[1])
    if len(tables) != 1 or tables == ["serve"]:  # A listener's keys may belong in [[listener]].
        return ""
    return f"move it under [{tables[0]}]" if tables[0] else "move it to the top of the file"


def _absolute(location: str, base: Path = Path()) -> str:
    return location if is_url(location) else str((base / os.path.expanduser(location)).absolute())
