"""What the sections share: the mail, a folder, and nbfilter as its users run it."""

import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import click

import nbfilter
from benchmarks import mail, senders
from benchmarks.mail import Mail
from benchmarks.peers.processes import Command
from benchmarks.speed import made_mail, meter
from benchmarks.speed.meter import Cost
from nbfilter.mail.excerpt import read_excerpt
from nbfilter.values import Vote

NBFILTER = Path(sys.executable).with_name("nbfilter")
USER = senders.USERS[0]
"""All the timed mail is for this one."""
# For each lesson of a site:
LIST_ENTRIES, CORRESPONDENTS, MARKS = 5, 25, 0.25


class Site:
    """A new model with a config file of its own, so that the system's is not read."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.folder = folder
        self.db = url or folder / "model.db"
        self.config = folder / "nbfilter.toml"
        self.configure()
        self.run("init")

    def configure(self, tables: str = "", dns: str = "off") -> None:
        setup = '[setup]\nleave_alone = ["postfix", "dovecot"]'
        self.config.write_text(f'state_dir = "."\ndns = "{dns}"\n{setup}\n{tables}')

    def copy(self, folder: Path) -> "Site":
        shutil.copyfile(self.db, folder / "model.db")
        return Site(folder)

    def command(self, *args: str | Path) -> Command:
        return [NBFILTER, "--config", self.config, "--db", self.db, *args]

    def run(self, *args: str | Path, input: bytes = b"", messages: int = 1) -> Cost:
        return meter.of_command(self.command(*args), input, messages)


class Bench:
    def __init__(self, folder: Path, small: Path, modern: Path, size: int) -> None:
        self.folder = folder
        self.size = size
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

    def site_of(self, lessons: int) -> Site:
        site = self.new_site()
        self.train_on_variants(site, lessons)
        return site

    def train_on_variants(self, site: Site, lessons: int) -> Cost:
        sources = made_mail.write_variants(self.older, lessons, site.folder / "lessons")
        cost = site.run("train", *sources, messages=lessons)
        shutil.rmtree(site.folder / "lessons")
        with nbfilter.open(site.db) as model:
            if (learned := sum(model.status().lessons.values())) < lessons * 0.99:
                raise click.ClickException(f"only {learned:,} of {lessons:,} lessons were learned")
        return cost

    def fill(self, site: Site, size: int) -> None:
        """With the lists, correspondents and users' marks of a site of this size."""
        real = {read_excerpt(each.raw).sender for each in self.newer[:size]} - {""}
        marks = enumerate(made_mail.variants(self.older, int(MARKS * size), "marks"))
        with nbfilter.open(site.db) as model:
            senders.fill(model, sorted(real), LIST_ENTRIES * size, CORRESPONDENTS * size)
            model.teach(
                Vote(raw, label, "mark", senders.USERS[number % len(senders.USERS)])
                for number, (label, raw) in marks
            )

    @cached_property
    def site(self) -> Site:
        """Trained on the older mail and filled, and not to be taught more."""
        site = self.new_site(trained=True)
        self.fill(site, self.size)
        return site
