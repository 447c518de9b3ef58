"""A real Slurm of three nodes on loopback. Run as a script with a command, it runs the command beside one."""

import getpass
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

NODES = ("n1", "n2", "n3")
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
CONFIGURATION = """\
ClusterName=ioprofile
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
GresTypes=widget
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4 RealMemory=4096 {n1}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=4 RealMemory=4096 {n2}
NodeName=n3 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[3]} CPUs=2 RealMemory=2048 Gres=widget:2 {n3}
PartitionName=main Nodes=n[1-3] Default=YES State=UP
PartitionName=small Nodes=n3 State=UP
{more}
"""
COMPLETION_LOG = "JobCompType=jobcomp/filetxt\nJobCompLoc={folder}/completed\n"
SAMPLING = "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1\n"
DATABASE_DAEMON = """\
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={port}
CommunicationParameters=NoInAddrAny
SlurmUser={user}
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""
DATABASE_CLIENT = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStoragePass={folder}/munge.socket
"""
MEMORY_CGROUPS = Path("/sys/fs/cgroup/memory")


def missing(accounting="log"):
    """Why no cluster can start here, or None."""
    programs = PROGRAMS
    if accounting == "slurmdbd":
        programs += ("slurmdbd", "mariadbd", "mariadb-install-db")
    absent = [name for name in programs if not shutil.which(name, path=SEARCH_PATH)]
    return f"{absent[0]} is not installed" if absent else "slurmd needs root" if os.geteuid() else None


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.1)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM_", "SBATCH_", "SQUEUE_", "SINFO_"))
        }
        self.env = inherited | {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *words, check=True):
        done = subprocess.run(words, env=self.env, capture_output=True, text=True, timeout=120, cwd=self.folder)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def wait_until_empty(self):
        wait_for(lambda: not self.run("squeue", "-h"), "the jobs to end")

    def cancel_all(self):
        if ids := self.run("squeue", "-h", "-o%A").split():
            self.run("scancel", *ids, check=False)
        self.wait_until_empty()


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _stop(process):
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _enforce_memory(folder, stack, method):
    """Return the settings with which Slurm ends a job that outgrows its memory."""
    if method == "polling" or not (MEMORY_CGROUPS / "tasks").exists():
        # Slurm 22.05 needs systemd for version 2 cgroups, so there it samples the jobs too.
        return "TaskPlugin=task/none\nJobAcctGatherParams=OverMemoryKill\n"
    # Slurm is given a cgroup below ours as its root, so that two clusters share none and our limits still hold.
    ours = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    root = MEMORY_CGROUPS / ours / folder.name
    root.mkdir()
    stack.callback(_remove_cgroups, root)
    (folder / "cgroup").mkdir()
    (folder / "cgroup/memory").symlink_to(root)
    settings = ["CgroupPlugin=cgroup/v1", f"CgroupMountpoint={folder}/cgroup"]
    settings += ["ConstrainRAMSpace=yes", "ConstrainSwapSpace=yes"]
    (folder / "cgroup.conf").write_text("\n".join(settings) + "\n")
    return "TaskPlugin=task/cgroup\n"


def _remove_cgroups(root):
    def is_removed():
        # A cgroup is busy while a job step is in it, and a step that ends may remove its own at any moment.
        for path, _, _ in os.walk(root, topdown=False):
            with suppress(OSError):
                os.rmdir(path)
        return not root.exists()

    wait_for(is_removed, "the job steps to exit")


def _pin_srun(cluster):
    """Snakemake drops SLURM_CONF before it calls srun, which would then look for some other cluster."""
    program = cluster.folder / "bin/srun"
    program.parent.mkdir()
    real = shutil.which("srun", path=SEARCH_PATH)
    program.write_text(f'#!/bin/sh\nSLURM_CONF={cluster.folder}/slurm.conf exec {real} "$@"\n')
    program.chmod(0o755)
    cluster.env["PATH"] = f"{program.parent}:{cluster.env['PATH']}"


def _start_accounting(cluster, start, port):
    """Start slurmdbd on a MariaDB of its own, which has a socket and no port."""
    folder = cluster.folder
    database = ["--no-defaults", f"--datadir={folder}/database", "--user=root", "--innodb-log-file-size=8M"]
    database += ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
    cluster.run(shutil.which("mariadb-install-db", path=SEARCH_PATH), *database, "--skip-test-db")
    cluster.env["MYSQL_UNIX_PORT"] = str(folder / "database.socket")
    start("mariadbd", *database, "--skip-networking", f"--socket={folder}/database.socket")
    wait_for((folder / "database.socket").exists, "MariaDB")
    (folder / "slurmdbd.conf").touch(0o600)
    (folder / "slurmdbd.conf").write_text(DATABASE_DAEMON.format(folder=folder, port=port, user=getpass.getuser()))
    start("slurmdbd", "-D")
    add = ["sacctmgr", "--immediate", "add", "cluster", "ioprofile"]
    wait_for(lambda: subprocess.run(add, env=cluster.env, capture_output=True).returncode == 0, "slurmdbd")


@contextmanager
def slurm_cluster(more="", *, enforce_memory=None, accounting="log", **node_settings):
    """Start a cluster. `more` is added to slurm.conf, and `n1="Weight=5"` to that node's line.

    `enforce_memory` is "cgroup", "polling" or None. `accounting` is "slurmdbd", "log" (the completion log) or None.
    Any user may send jobs to it, with SLURM_CONF from the cluster's `env`.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True)))
        folder.chmod(0o755)  # munged wants its socket within everyone's reach
        cluster = Cluster(folder)
        ports = _free_ports(5)
        if enforce_memory:
            more += "\n" + _enforce_memory(folder, stack, enforce_memory)
        if enforce_memory or accounting == "slurmdbd":
            more += "\n" + SAMPLING
        storage = {"log": COMPLETION_LOG, "slurmdbd": DATABASE_CLIENT, None: ""}[accounting]
        more += "\n" + storage.format(folder=folder, port=ports[4])
        settings = dict.fromkeys(NODES, "") | node_settings | {"more": more, "ports": ports}
        host = socket.gethostname().split(".")[0]
        text = CONFIGURATION.format(folder=folder, host=host, user=getpass.getuser(), **settings)
        (folder / "slurm.conf").write_text(text)
        (folder / "gres.conf").write_text("NodeName=n3 Name=widget Count=2 Flags=CountOnly\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        _pin_srun(cluster)
        log = stack.enter_context(open(folder / "log", "a"))

        def start(name, *words):
            command = [shutil.which(name, path=SEARCH_PATH), *words]
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            stack.callback(_stop, subprocess.Popen(command, env=cluster.env, cwd=folder, **options))

        try:
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
            wait_for((folder / "munge.socket").exists, "munged", 20)
            if accounting == "slurmdbd":
                _start_accounting(cluster, start, ports[4])
            start("slurmctld", "-D")
            for node in NODES:
                start("slurmd", "-D", "-N", node)
            states = ("sinfo", "-hN", "-pmain", "-o%T")
            wait_for(lambda: cluster.run(*states, check=False).split() == ["idle"] * len(NODES), "the nodes")
        except TimeoutError as error:
            raise RuntimeError(f"{error}:\n{(folder / 'log').read_text()[-3000:]}") from None
        stack.callback(cluster.cancel_all)
        yield cluster


if __name__ == "__main__":
    if problem := missing() or (len(sys.argv) < 2 and __doc__):
        sys.exit(problem)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with slurm_cluster() as started:
        sys.exit(subprocess.run(sys.argv[1:], env=started.env).returncode)
