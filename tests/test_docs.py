"""A verb, option or setting without docs fails, as do a dead link and a bad example config."""

import re
import subprocess
from pathlib import Path

import click
import msgspec
import pytest

from harness.cli import run
from harness.manual import sections
from nbfilter import config
from nbfilter.cli.main import VERBS, main
from nbfilter.settings import Section

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


@pytest.mark.parametrize("verb", VERBS)
def test_verbs_and_options(verb):
    assert f"`{verb}" in (ROOT / "docs/commands.md").read_text()
    command = main.get_command(click.Context(main), verb)
    for one in (command, *getattr(command, "commands", {}).values()):
        for option in one.params:
            assert not isinstance(option, click.Option) or option.opts[0] in MANUAL


def test_settings():
    top = msgspec.structs.asdict(config.Config())
    keys = [key for v in top.values() if isinstance(v, Section) for key in v.__struct_fields__]
    assert [key for key in [*top, *keys] if not re.search(rf"[`\[]{key}\b|{key} = ", MANUAL)] == []


def exists(page, anchor):
    if not (anchor and page.exists()):
        return page.exists()
    headings = sections(page.read_text().lower())
    return anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_examples(page, tmp_path):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        assert exists(page.parent / path if path else page, anchor), (path, anchor)
    for example in re.findall(r"```toml\n(.*?)```", text, re.S):
        (tmp_path / "example.toml").write_text(example)
        config.load(tmp_path / "example.toml", {})


def test_the_program_names_only_pages_that_exist():
    source = "".join(file.read_text() for file in ROOT.glob("nbfilter/**/*.py"))
    named = re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", source)
    assert named
    assert [(path, anchor) for path, anchor in named if not exists(ROOT / path, anchor)] == []


def test_the_manual_names_only_source_files_that_exist():
    named = re.findall(r"`(\w+/[\w/]*\w\.py)`", MANUAL)
    assert named
    assert [
        n for n in named if not (ROOT / n).exists() and not (ROOT / "nbfilter" / n).exists()
    ] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_spamassassins_allowed_senders_are_carried_over(tmp_path):
    (tmp_path / "local.cf").write_bytes(
        b"whitelist_from *@a.example ann@b.example # old@x.example\n"
        b"  welcomelist_auth *@*.c.example\r\nwhitelist_from *.d.example\n"
        b"#whitelist_from *@y.example\nblacklist_from *@z.example\n"
    )
    script = re.search(r"(?ms)^(awk .*?)\| nbfilter allow -$", MANUAL)[1]
    script = script.replace("/etc/spamassassin/", "")
    patterns = subprocess.check_output(script, shell=True, cwd=tmp_path)
    db = "--db", tmp_path / "model.db"
    run(*db, "init")
    run(*db, "allow", "-", input=patterns)
    allowed = re.findall(r"(?m)^allow +(\S+)", run(*db, "lists").stdout)
    assert sorted(allowed) == ["@a.example", "@c.example", "@d.example", "ann@b.example"]
