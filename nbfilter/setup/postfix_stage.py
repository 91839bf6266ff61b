"""Putting a change of Postfix's config in force."""

import time
from contextlib import suppress

from nbfilter.errors import SetupError
from nbfilter.setup.changes import FileEdit
from nbfilter.setup.postfix import Postfix
from nbfilter.setup.probes import greeting
from nbfilter.setup.programs import RELOAD_SECONDS
from nbfilter.setup.stages import Stage


def postfix_stage(postfix: Postfix, changes: list[FileEdit], requeue: str = "") -> Stage:
    """`requeue` is a content filter that is going away, and that queued mail may remember."""
    was_running = bool(changes) and postfix.is_running()
    # `postfix check` does not read the list of milters, but an smtpd that starts does.
    greeted = was_running and greeting(postfix.front_door).startswith("220")

    def reload() -> None:
        if was_running:
            postfix.run("postfix", "reload" if postfix.is_running() else "start")
            time.sleep(RELOAD_SECONDS)

    def forward() -> None:
        postfix.run("postfix", "check")
        reload()
        if greeted and not any(greeting(postfix.front_door).startswith("220") for _ in range(3)):
            raise SetupError("Postfix does not answer with the new config; its log has the cause")
        if requeue:
            _requeue(postfix, requeue)

    actions = ["Queue again the mail that waits for the filter."] if requeue else []
    return Stage("Postfix", changes, actions, forward, reload)


def _requeue(postfix: Postfix, content_filter: str) -> None:
    """Other mail is left alone, as it would be signed and rewritten a second time."""
    for entry in postfix.queue():
        with suppress(SetupError):  # It has left the queue meanwhile.
            envelope = postfix.run("postcat", "-qe", entry["queue_id"])
            if content_filter in envelope and entry["queue_name"] != "hold":
                postfix.run("postsuper", "-r", entry["queue_id"])
    if postfix.is_running():
        postfix.run("postkick", "public", "pickup", "W")  # Or it would look only in a minute.
