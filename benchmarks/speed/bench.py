"""What the sections share: the mail, a folder, and nbfilter as its users run it."""

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from benchmarks import mail
from benchmarks.mail import Mail
from benchmarks.peers.processes import Command
from benchmarks.speed import meter
from benchmarks.speed.meter import Cost

NBFILTER = Path(sys.executable).with_name("nbfilter")


class Site:
    """A new model with a config file of its own, so that the system's is not read."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.folder = folder
        self.db = url or folder / "model.db"
        self.config = folder / "nbfilter.toml"
        self.configure()
        self.run("init")

    def configure(self, tables: str = "") -> None:
        self.config.write_text(f'state_dir = "."\n{tables}')

    def command(self, *args: str | Path) -> Command:
        return [NBFILTER, "--config", self.config, "--db", self.db, *args]

    def run(self, *args: str | Path, input: bytes = b"", messages: int = 1) -> Cost:
        return meter.of_command(self.command(*args), input, messages)


class Bench:
    def __init__(self, folder: Path, small: Path, modern: Path) -> None:
        self.folder = folder
        self.small = mail.load(small, folder / "small")
        self.modern = mail.load(modern, folder / "modern")
        self.older, self.newer = mail.split(self.small)

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.folder))

    def index(self, mails: Sequence[Mail]) -> Path:
        path = self.new_folder() / "index"
        path.write_text("".join(f"{each.label} {each.path}\n" for each in mails), encoding="utf-8")
        return path

    def new_site(self, trained: bool = False) -> Site:
        site = Site(self.new_folder())
        if trained:
            site.run("train", "--index", self.index(self.older))
        return site

    @cached_property
    def site(self) -> Site:
        """Trained on the older mail, and not to be taught more."""
        return self.new_site(trained=True)
