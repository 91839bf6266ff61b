"""What a verb is given: the options before it, and those that several verbs share."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from nbfilter import config

if TYPE_CHECKING:
    from nbfilter.model import Model
    from nbfilter.store.log.reader import MessageLog


Decorator = Callable[[Any], Any]

_TIME_FORMS = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S"]
_TIME_FORMS += [f"%Y-%m-%dT%H:%M:%S{rest}" for rest in ("", "%z", ".%f", ".%f%z")]


class Invocation:
    """What the options before the verb mean. Verbs get it through `click.pass_obj`."""

    def __init__(self, config_file: str | None, db: str | None) -> None:
        self.config_file = config.find_file(config_file)
        self._db = db

    def config(self, flags: Mapping[str, Any] | None = None) -> config.Config:
        """Read the settings afresh. `flags` are the verb's own, as `config.load` takes them."""
        return config.load(self.config_file, {"db": self._db, **(flags or {})})

    def model(self) -> "Model":
        return self.config().open_model()

    def log(self) -> "MessageLog":
        log = self.config().open_log()
        if not log.exists:  # A wrong --db must not pass for an empty log.
            self.model().close()
        return log


def not_empty(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not change what a command means."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty.")
    return value


def one_user(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    from nbfilter.mail.addresses import as_copied

    if value is None:
        return None
    user: str = context.obj.config().feedback.user(as_copied(value))
    # An unset shell variable must not turn a user's request into the administrator's.
    if not user:
        raise click.BadParameter("it is empty.")
    if user.startswith("@") or not user.isprintable():
        raise click.BadParameter("give one user's address, and not a domain.")
    return user


def _sender(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    from nbfilter.mail.addresses import as_pattern

    if value is not None and "@" not in (value := as_pattern(value)):
        raise click.BadParameter("give an address or a domain.")
    return value


def _time(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """It reads the times that `log` prints, too."""
    if text is None:
        return None
    for form in _TIME_FORMS:
        with suppress(ValueError):
            return datetime.strptime(text, form).timestamp()
    raise click.BadParameter(f"{text!r} is no time; write 2027-01-31, or '2027-01-31 14:00'.")


def time_option(name: str, help: str) -> Decorator:
    return click.option(name, metavar="DATE", callback=_time, help=help)


def require_one(id: str | None, sources: object) -> None:
    if bool(id) == bool(sources):
        raise click.UsageError("Give either SRC or --id ID.")


sender_option: Decorator = click.option(
    "--sender", metavar="ADDR", callback=_sender, help="Mail from this address, or @domain."
)
id_option: Decorator = click.option(
    "--id",
    metavar="ID",
    callback=not_empty,
    help="In place of SRC, a logged message: nbfilter's id, a queue id or a Message-ID.",
)


json_option: Decorator = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def together(*options: Decorator) -> Decorator:
    """Several options as one, in the order that --help shows."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


@contextmanager
def like_ctrl_c(*numbers: signal.Signals) -> Iterator[None]:
    """These signals raise KeyboardInterrupt meanwhile, so that the verb cleans up."""
    with ExitStack() as restore:
        for number in numbers:
            usual = signal.signal(number, signal.default_int_handler)
            restore.callback(signal.signal, number, usual)
        yield
