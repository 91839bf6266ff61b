"""A private instance of the real nginx, in front of the console."""

import re

from harness.manual import examples
from harness.servers import PrivateServer, free_port, program_for_root, public_folder

SETTINGS, SERVER_BLOCK = examples("reports.md", "Under its own name")


class Nginx(PrivateServer):
    """With the documented server block."""

    def __init__(self, console, certificate):
        self._program = program_for_root("nginx")
        self.folder, self.port = public_folder(), free_port()
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "pem")
        block = re.sub(r"/etc/ssl/[\w/.]+", str(self.folder / "pem"), SERVER_BLOCK)
        block = block.replace("10081", str(console.port))
        block = block.replace("listen 443", f"listen 127.0.0.1:{self.port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (self.folder / "conf").write_text(
            f"daemon off; pid pid; events {{}} http {{ access_log off; {scratch} {block} }}"
        )
        (self.folder / "log").touch()

    def __enter__(self):
        files = ["-p", self.folder, "-c", "conf", "-e", self.folder / "log"]
        return self._start([self._program, *files], self.port)
