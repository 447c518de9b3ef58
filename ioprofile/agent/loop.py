"""The agent's loop: scan for processes, count their I/O, and publish the metrics."""

import gc
import io
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote

from ioprofile.agent import metrics
from ioprofile.agent.endpoint import serving
from ioprofile.agent.incidents.folder import check_folder
from ioprofile.agent.incidents.recorder import Recorder
from ioprofile.agent.members import Candidates
from ioprofile.agent.refresh import Outcome, Refresher
from ioprofile.agent.settings import Config
from ioprofile.agent.slurm.jobs import SlurmJobs
from ioprofile.agent.tracing.tracer import Tracer
from ioprofile.agent.watch import Watch
from ioprofile.analysis.roles import load_roles
from ioprofile.errors import InputError, IoprofileError
from ioprofile.files import atomic_write, check_writable
from ioprofile.history.store import check_appendable
from ioprofile.node.profile import Node, read_nodes, write_profile
from ioprofile.notes import Notes
from ioprofile.report.prometheus import exposition, node_families
from ioprofile.schedulers.kubernetes.nfd import feature_lines

_TICK_SECONDS = 0.25
# The kernel's maps are small, so they are emptied more often while a target names many new files.
_HURRIED_TICK_SECONDS = 0.02
# Scans may take this share of a core. Among thousands of processes they become less frequent.
_SCAN_SHARE = 0.004
_MAX_SCAN_GAP_SECONDS = 60
# The command line makes garbage collection rare, for the sake of large tables. Each publication of
# the metrics leaves cycles behind, which would then pile up for half an hour.
_COLLECT_SECONDS = 60


def check_files(config: Config) -> Node | None:
    """Check the files that the settings name, and return the reference node if there is one."""
    load_roles(config.roles)
    for path in (config.textfile, config.nfd):
        if path:
            check_writable(path)
    if config.recorder:
        check_folder(config.recorder.dir)
    if config.slurm:
        check_appendable(config.slurm.history)
    if config.nodes and not os.path.isdir(config.nodes):
        raise InputError(f"{config.nodes} is not a folder", "make it, or change nodes")
    profile = config.profile
    if profile is None:
        return None
    if profile.refresh:
        check_writable(profile.path)
    for folder in profile.dirs:
        if not os.path.isdir(folder):
            raise InputError(f"{folder} is not a folder", "make it, or change dirs")
    if profile.bench_time:
        from ioprofile.node.bench.measure import check_seconds

        check_seconds(profile.bench_time, "bench_time", InputError)
    if os.path.exists(profile.path):
        # A file that is not a profile must never be replaced by one.
        read_nodes(profile.path, [])
    if profile.reference:
        return read_nodes(profile.reference, [])[0]
    return None


class Agent:
    """Runs until `should_stop` returns true, which it is asked several times a second."""

    def __init__(self, config: Config, should_stop: Callable[[], bool], notes: Notes) -> None:
        self._config = config
        self._should_stop = should_stop
        self._notes = notes
        self._reference = check_files(config)
        roles = load_roles(config.roles)
        self._watches = [Watch(each, roles) for each in config.watches]
        self._recorder = Recorder(config.recorder, config.roles, notes) if config.recorder else None
        self._tracer = Tracer(self._watches, config, roles, self._recorder, notes)
        self._candidates = Candidates()
        self._publisher: threading.Thread | None = None
        self._is_capture_wanted = False
        self._refresher = Refresher(config.profile, notes) if config.profile else None
        self._slurm_jobs: SlurmJobs | None = None
        self._counters_lock = threading.Lock()
        self._written: dict[str, str] = {}
        self._unwritable: set[str] = set()

    def run(self) -> None:
        with ExitStack() as cleanup:
            if self._config.listen:
                url = cleanup.enter_context(serving(self._config.listen, self.metrics))
                self._notes.append(f"serving {url}")
            if self._refresher:
                thread = threading.Thread(target=self._refresher.run)
                thread.start()
                cleanup.callback(thread.join)
                cleanup.callback(self._refresher.stopping.set)
            self._watch(math.inf)
        self._publish()

    def run_once(self) -> bool:
        """Bench if it is due, watch for one interval, and publish.

        Return whether all of it worked.
        """
        if self._refresher:
            self._refresh_once(self._refresher)
        if self._watches or self._config.slurm:
            self._watch(self._config.interval)
        self._publish()
        if self._refresher and self._refresher.outcomes[Outcome.FAILED]:
            return False
        return not self._unwritable

    def ask_for_capture(self) -> None:
        """Have the recorder save what it holds. A signal handler may call this."""
        self._is_capture_wanted = True

    def metrics(self) -> str:
        with self._counters_lock:
            families = list(metrics.watch_families(self._watches))
            families += metrics.stall_families(self._watches, self._config.waits)
            families.append(metrics.device_family(self._tracer.device_totals))
            if self._recorder:
                families += metrics.recorder_families(self._recorder)
        if self._slurm_jobs:
            families.append(metrics.slurm_family(self._slurm_jobs.counts()))
        if self._refresher:
            families += metrics.refresher_families(self._refresher)
            if self._refresher.node:
                families += node_families([self._refresher.node], self._reference)
        return exposition([family for family in families if family.samples])

    def _refresh_once(self, refresher: Refresher) -> None:
        thread = threading.Thread(target=refresher.check)
        thread.start()
        while thread.is_alive():
            thread.join(_TICK_SECONDS)
            if self._should_stop():
                refresher.stopping.set()
        if refresher.outcomes[Outcome.DEFERRED]:
            self._notes.append("the profile is due, but the node is busy: try later, or raise max_busy")

    def _watch(self, seconds: float) -> None:
        scan_at = publish_at = collect_at = began = time.monotonic()
        if self._config.slurm:
            self._slurm_jobs = SlurmJobs(self._config.slurm, self._notes)
        try:
            while not self._should_stop() and (now := time.monotonic()) < began + seconds:
                with self._counters_lock:
                    if now >= scan_at:
                        gap = min(self._scan() / _SCAN_SHARE, _MAX_SCAN_GAP_SECONDS)
                        scan_at = now + max(self._config.scan_interval, gap)
                    self._tracer.poll()
                    self._pass_on_request()
                if self._slurm_jobs:
                    self._slurm_jobs.poll()
                if now >= publish_at:
                    self._publish_aside()
                    publish_at = now + self._config.interval
                if now >= collect_at:
                    gc.collect()
                    collect_at = now + _COLLECT_SECONDS
                time.sleep(_HURRIED_TICK_SECONDS if self._tracer.is_hurried else _TICK_SECONDS)
        finally:
            if self._slurm_jobs:
                self._slurm_jobs.close()
            with self._counters_lock:
                self._scan()
                self._pass_on_request()
                self._tracer.detach()
            if self._recorder:
                self._recorder.saver.close()
            if self._publisher:
                self._publisher.join()

    def _pass_on_request(self) -> None:
        if not self._is_capture_wanted:
            return
        self._is_capture_wanted = False
        if self._recorder:
            self._recorder.ask()
        else:
            self._notes.append("SIGUSR1 asks for a capture, but the settings have no [recorder]")

    def _scan(self) -> float:
        """Update the members of each watch, and return the CPU time that this took."""
        began = time.thread_time()
        processes = []
        if by_name := [watch.members for watch in self._watches if watch.config.process]:
            processes = self._candidates.list_for(by_name)
        for watch in self._watches:
            watch.scan(processes)
        self._tracer.follow_members()
        return time.thread_time() - began

    def _publish_aside(self) -> None:
        """Publish from another thread, since the disk that stalls may be the one that we write to."""
        if not (self._publisher and self._publisher.is_alive()):
            self._publisher = threading.Thread(target=self._publish)
            self._publisher.start()

    def _publish(self) -> None:
        if self._config.textfile:
            # The textfile's age shows that the agent is alive, so it is written even when
            # unchanged.
            self._write(self._config.textfile, self.metrics, even_unchanged=True)
        if self._config.nfd and self._refresher and self._refresher.node:
            labels = partial(feature_lines, self._refresher.node, self._reference)
            self._write(self._config.nfd, labels, even_unchanged=False)
        if self._config.nodes and self._refresher and (node := self._refresher.node):
            path = os.path.join(self._config.nodes, f"{quote(node.name, safe='')}.json")
            self._write(path, partial(_profile_text, node), even_unchanged=False)

    def _write(self, path: str, render: Callable[[], str], even_unchanged: bool) -> None:
        """A full disk must not end the agent, so a failure is noted once and tried again later."""
        try:
            text = render()
            if even_unchanged or self._written.get(path) != text or not os.path.exists(path):
                with atomic_write(path) as stream:
                    stream.write(text)
        except IoprofileError as error:
            if path not in self._unwritable:
                self._notes.append(str(error))
            self._unwritable.add(path)
        else:
            self._written[path] = text
            self._unwritable.discard(path)


def _profile_text(node: Node) -> str:
    stream = io.StringIO()
    write_profile(stream, node)
    return stream.getvalue()
