"""python -m benchmarks.install.image RELEASE"""

import json
import lzma
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import trustme

from benchmarks.install.__main__ import PROJECT, gather
from benchmarks.install.container import SUITES
from benchmarks.markdown import print_head, print_row
from harness.dovecot import Dovecot
from harness.mail_server import move_all
from harness.manual import examples
from harness.postfix import Postfix
from harness.servers import free_port, wait_for

ANN, BOB = "ann@example.test", "bob@example.test"
USER = 10030
# As in compose.yaml. With the host's network, all servers meet on loopback.
_CONFINED = "--network=host --read-only --cap-drop=ALL --security-opt=no-new-privileges"
_TLS = """
ssl = yes
ssl_cert = <{pem}
ssl_key = <{pem}
service imap-login {{
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


@click.command()
@click.argument("release", type=click.Choice(list(SUITES)))
@click.option("--cache", type=click.Path(path_type=Path), help="Keep the base image's root here.")
def main(release: str, cache: Path | None) -> None:
    """Build the image on Debian RELEASE, and run it beside a private Postfix and Dovecot 2.3.

    Needs root, debootstrap, buildah, podman and runc. It uses no registry.
    """
    with TemporaryDirectory(dir="/var/tmp") as scratch:
        folder, suite = Path(scratch), SUITES[release][0]
        folder.chmod(0o755)
        if not (root := (cache or folder).absolute() / f"{suite}-minimal").exists():
            _run("debootstrap", "--variant=minbase", suite, root)
        engine = Engine(folder / "store")
        try:
            engine.build(release, root, folder / "srv")
            print_head(f"The image on Debian {release}", "Seen")
            for fact in story(engine, folder):
                print_row(fact)
        finally:
            engine.podman("rm", "--all", "--force")


class Engine:
    """With a store of its own, so that the host's images and containers are not touched."""

    def __init__(self, store: Path) -> None:
        self._store = [f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"]

    def podman(self, *arguments: object) -> str:
        return _run("podman", *self._store, "--events-backend=none", "--runtime=runc", *arguments)

    def build(self, release: str, root: Path, files: Path) -> None:
        gather(release, files)
        buildah = ["buildah", *self._store]
        base = _run(*buildah, "from", "scratch").strip()
        _run(*buildah, "add", base, root, "/")
        _run(*buildah, "commit", "--rm", base, "localhost/base")
        _run(
            *(*buildah, "build", "--format=docker", "--network=host", "--pull-never"),
            *("--isolation=chroot", f"--volume={files}/wheels:/wheels:ro"),
            *("--build-arg=PIP_NO_INDEX=1", "--build-arg=PIP_FIND_LINKS=/wheels"),
            *("--build-arg=BASE=localhost/base", "--tag=localhost/nbfilter"),
            *(f"--file={files}/project/packaging/Containerfile", files / "project"),
        )

    def start(self, name: str, settings: dict[str, object], *more: object) -> None:
        variables = [f"--env=NBFILTER_{key}={value}" for key, value in settings.items()]
        options = [*_CONFINED.split(), "--volume=state:/var/lib/nbfilter"]
        # By default Podman asks for higher limits than a confined host has.
        options += ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
        self.podman("run", "--detach", "--replace", f"--name={name}", *options, *variables, *more)

    def is_healthy(self) -> bool:
        try:
            self.podman("healthcheck", "run", "nbfilter")
        except AssertionError:
            return False
        return True

    def stop(self, name: str) -> int:
        self.podman("stop", "--time=120", name)
        return int(self.podman("inspect", "--format={{.State.ExitCode}}", name))


def story(engine: Engine, folder: Path) -> Iterator[str]:
    manual = examples("operations.md", "In a container")
    milter, master = (
        next(one for one in manual if one.startswith(word)) for word in ("smtpd_", "auth_")
    )
    listen, imaps = f"127.0.0.1:{free_port()}", free_port()
    serve = {"SERVE_LISTEN": listen, "SERVE_METRICS": f"127.0.0.1:{free_port()}", "DNS": "off"}
    (secrets := folder / "secrets").mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(secrets / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    certificate.write_to_path(folder / "server.pem")
    (secrets / "imap-password").write_text("for-all\n")
    (folder / "master-users").write_text("nbfilter:{PLAIN}for-all\n")
    extra = master.replace("/etc/dovecot", str(folder))
    extra += _TLS.format(pem=folder / "server.pem", port=imaps)

    def start() -> None:
        engine.start("nbfilter", serve, "localhost/nbfilter")
        wait_for(engine.is_healthy, lambda: engine.podman("logs", "nbfilter"))

    def nbfilter(*arguments: str) -> str:
        return engine.podman("exec", "nbfilter", "nbfilter", *arguments)

    def sync() -> None:
        settings = {
            "SYNC_SOURCES": f"imaps://{{user}}*nbfilter@127.0.0.1:{imaps}",
            "SYNC_USERS": f"{ANN} {BOB}",
            "SYNC_PASSWORD_FILE": "/run/secrets/imap-password",
            "SYNC_CA_FILE": "/run/secrets/ca.pem",
        }
        volume = f"--volume={secrets}:/run/secrets:ro"
        engine.start("sync", settings, volume, "localhost/nbfilter", "sync-forever")
        log = lambda: engine.podman("logs", "sync")  # noqa: E731
        wait_for(lambda: "sleep 600" in engine.podman("top", "sync", "args"), log)
        assert "Read 2 mailboxes" in log() and engine.stop("sync") == 0, log()

    with ExitStack() as stack:
        dovecot = stack.enter_context(Dovecot([ANN, BOB], extra=extra))
        config = milter.replace("nbfilter:10030", listen) + (
            "virtual_mailbox_domains = example.test\n"
            f"virtual_transport = lmtp:inet:127.0.0.1:{dovecot.lmtp_port}\n"
        )
        postfix = stack.enter_context(Postfix(config))
        start()
        assert engine.podman("exec", "nbfilter", "id", "-u") == f"{USER}\n"
        yield "On an empty volume it makes its model and is healthy, as a plain user, read-only"

        for label, box in (("ham", "Archive"), ("spam", "Junk")):
            for number, file in enumerate(sorted(PROJECT.glob(f"corpus/train/{label}/*"))):
                with dovecot.imap((ANN, BOB)[number % 2]) as imap:
                    imap.append(box, r"\Seen", 1e9, file.read_bytes())
        sync()
        yield "`sync` learns from two users over IMAP with one master user, and stops with status 0"

        spam = sorted(PROJECT.glob("corpus/holdout/spam/*"))
        wait_for(
            lambda: '"ok"' in engine.podman("exec", "nbfilter", "nbfilter-container", "health")
        )
        before = len(dovecot.messages(BOB, "Junk"))
        for file in spam:
            postfix.send(file.read_bytes())
        postfix.wait_for_log("status=sent", len(spam))
        junked = len(dovecot.messages(BOB, "Junk")) - before
        assert junked
        nbfilter("doctor")
        yield f"Spam lands in Junk ({junked} of {len(spam)}), and `doctor` passes"

        postfix.send((PROJECT / "corpus/holdout/ham/001.eml").read_bytes(), [ANN])
        dovecot.wait(1, ANN)
        with dovecot.imap(ANN) as imap:
            move_all(imap, "INBOX", "Junk")
        votes = nbfilter("history", "--user", ANN, "--limit", "1")
        sync()
        assert nbfilter("history", "--user", ANN, "--limit", "1") != votes
        yield "A move to Junk teaches"

        assert engine.stop("nbfilter") == 0
        postfix.send((PROJECT / "corpus/holdout/ham/002.eml").read_bytes(), [ANN])
        dovecot.wait(1, ANN)
        start()
        assert len(nbfilter("log", "--json", "--limit", "100").splitlines()) == len(spam) + 1
        yield "It stops with status 0, mail flows meanwhile, and a new container has the log"

        engine.stop("nbfilter")
        state = Path(
            engine.podman("volume", "inspect", "--format={{.Mountpoint}}", "state").strip()
        )
        for file in state.glob("model.db*"):
            file.unlink()
        with lzma.open(PROJECT / "tests/release/backup-2.db.xz") as old:
            (state / "model.db").write_bytes(old.read())
        shutil.chown(state / "model.db", USER, USER)
        start()
        assert json.loads(nbfilter("status", "--json"))["lessons"]["spam"]
        assert (state / "before-upgrade.db").stat().st_size
        yield "It backs up a model of release 2.0.0, and migrates it"


def _run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert not done.returncode, f"{command}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


if __name__ == "__main__":
    main()
