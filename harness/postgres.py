"""A private PostgreSQL server on a free loopback port."""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.servers import free_port, is_listening, program_for_root, wait_for

PASSWORD = "s3cret-of-the-tests"


class Postgres:
    """`with Postgres() as server: url = server.new_database()`; also `stop()` and `start()`."""

    def __init__(self):
        self._psycopg = pytest.importorskip("psycopg", reason="the postgres extra is missing")
        found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
        if not found[-1]:
            pytest.skip("PostgreSQL is not installed")
        self._programs = os.path.dirname(found[-1])
        self._numbers = itertools.count()
        self.port = free_port()

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="nbfilter-postgres-")
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
        self._run(
            "initdb",
            "--no-sync",
            "-U",
            "postgres",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
            "-E",
            "UTF8",
        )
        self.start()
        self.administer(f"CREATE ROLE nbfilter LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *exception):
        self.stop(check=False)
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder}"
        self._run("pg_ctl", "-w", "-l", f"{self._folder}/log", "-o", options, "start")

    def stop(self, check=True):
        """As in a crash: without a checkpoint, and in the middle of any transaction."""
        self._run("pg_ctl", "-w", "-m", "immediate", "stop", check=check)

    @property
    def pid(self):
        with open(f"{self._folder}/data/postmaster.pid") as file:
            return int(file.readline())

    def new_database(self):
        """The URL, with a password, of an empty database."""
        name = f"model{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER nbfilter")
        return f"postgresql://nbfilter:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    @contextmanager
    def pooled(self, url):
        """The URL of the same database behind pgbouncer, where all transactions share a session."""
        port, name, folder = free_port(), url.rpartition("/")[2], Path(self._folder)
        (folder / "users").write_text(f'"nbfilter" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = [program_for_root("pgbouncer"), "--quiet", folder / "pgbouncer.ini"]
        with subprocess.Popen(command, user="nobody") as pgbouncer:
            try:
                wait_for(lambda: is_listening(port))
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pgbouncer.kill()

    def administer(self, sql):
        where = {"host": self._folder, "port": self.port, "user": "postgres"}
        with self._psycopg.connect(**where, autocommit=True) as connection:
            connection.execute(sql)

    def _run(self, program, *args, check=True):
        subprocess.run(
            [f"{self._programs}/{program}", "-D", f"{self._folder}/data", *args],
            user="nobody" if os.geteuid() == 0 else None,
            cwd=self._folder,
            check=check,
            stdout=subprocess.DEVNULL,
        )
