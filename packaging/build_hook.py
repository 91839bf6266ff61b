"""Boils the public lists of domains down for the wheel, so that nobody installs their 65 MB."""

import json
import sys
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KNOWN = "google-chrome-crux-1million"
OPEN = "lots-project", "url-shortener", "link-in-bio", "public-ipfs-gateways"
# Those lists lack these, and most hosts of pictures.
ALSO_OPEN = (
    b"forms.gle", b"share.google", b"googleapis.com", b"cloudinary.com", b"imgur.com", b"ibb.co",
    b"imgbox.com", b"postimg.cc", b"gyazo.com", b"zupimages.net",
)  # fmt: skip

CREDIT = """\
known.bin is made from the MISP warning lists (https://github.com/MISP/misp-warninglists), as the
package pymispwarninglists (BSD-3-Clause) ships them.

Its well-known domains are the million most visited sites of the Chrome UX Report, by Google
(https://developer.chrome.com/docs/crux), licensed under CC BY 4.0
(https://creativecommons.org/licenses/by/4.0/). They were changed: each site is reduced to a hash
of its registered domain.

Its hosts at which anyone can publish are from the LOTS Project, and from MISP's lists of link
shorteners, link pages and IPFS gateways.
"""


def hosts(name):
    lists = files("pymispwarninglists") / "data/misp-warninglists/lists"
    listed = json.loads((lists / name / "list.json").read_bytes())["list"]
    return [host.strip(".").lower().encode() for host in listed]


class DomainsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, self.root)
        from nbfilter.bayes.domains import FILE, PACKAGE, dump_public

        self.folder = TemporaryDirectory()
        open_hosts = {*ALSO_OPEN, *(host for name in OPEN for host in hosts(name))}
        contents = {FILE: dump_public(hosts(KNOWN), open_hosts), "CREDIT": CREDIT.encode()}
        for name, content in contents.items():
            (path := Path(self.folder.name, name)).write_bytes(content)
            build_data["force_include"][str(path)] = f"{PACKAGE}/{name}"

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()
