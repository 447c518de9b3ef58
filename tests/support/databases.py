"""Real database servers for tests and benchmarks. Each listens on a unix socket in its own folder, and nowhere else."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.common import require, require_program


@dataclass
class Server:
    pid: int
    folder: Path  # holds the socket
    client: list[str]  # takes one statement as a further argument

    @property
    def data(self):
        return self.folder / "data"

    def sql(self, statement):
        done = subprocess.run([*self.client, statement], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


def postgres_program(name):
    """Debian keeps the server's programs off the PATH."""
    found = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}")) or [shutil.which(name)]
    require(found[-1], f"PostgreSQL's {name} is not installed")
    return found[-1]


@contextlib.contextmanager
def postgres(*settings):
    """Settings are like "work_mem=64kB". The database and its user are both "postgres"."""
    initdb, server, psql = map(postgres_program, ("initdb", "postgres", "psql"))
    with _home("postgres") as (home, as_owner):
        create = [initdb, "--no-sync", "--no-locale", "-Atrust", "-Upostgres", home / "data"]
        subprocess.run(create, check=True, capture_output=True, **as_owner)
        options = [f"--{setting}" for setting in ("listen_addresses=", "port=5432", *settings)]
        client = [psql, "-XAtq", f"-h{home}", "-p5432", "-Upostgres", "-dpostgres", "-c"]
        with _serving([server, "-D", home / "data", "-k", home, *options], home, client, as_owner) as running:
            yield running


@contextlib.contextmanager
def mariadb(*settings, name=None):
    """Settings are like "innodb_use_native_aio=0". The user is "root", and the socket is in the server's folder.

    With a `name`, the server's process is so named, which tells it from any other on the machine.
    """
    install, server, client = map(require_program, ("mariadb-install-db", "mariadbd", "mariadb"))
    with _home("mysql") as (home, as_owner):
        common = ["--no-defaults", f"--datadir={home}/data", f"--tmpdir={home}", "--innodb-log-file-size=16M"]
        create = [install, *common, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        subprocess.run(create, check=True, capture_output=True, **as_owner)
        if name:
            (home / name).symlink_to(server)
            server = home / name
        socket = f"--socket={home}/socket"
        command = [server, *common, socket, "--skip-networking", *(f"--{setting}" for setting in settings)]
        with _serving(command, home, [client, "--no-defaults", socket, "-uroot", "-BNe"], as_owner) as running:
            yield running


@contextlib.contextmanager
def _home(account):
    """Not pytest's tmp_path: a socket's path must be short, and the servers refuse to run as root."""
    home = Path(tempfile.mkdtemp(prefix="db-")).resolve()
    try:
        as_owner = {"cwd": home}
        if os.geteuid() == 0:
            shutil.chown(home, account, account)
            as_owner |= {"user": account, "group": account, "extra_groups": []}
        yield home, as_owner
    finally:
        shutil.rmtree(home)


@contextlib.contextmanager
def _serving(command, home, client, as_owner):
    with open(home / "log", "wb") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **as_owner)
    try:
        deadline = time.monotonic() + 60
        while subprocess.run([*client, "select 1"], capture_output=True).returncode:
            assert process.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.1)
        yield Server(process.pid, home, client)
    finally:
        process.send_signal(signal.SIGQUIT)  # both servers stop on it without waiting for clients
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
