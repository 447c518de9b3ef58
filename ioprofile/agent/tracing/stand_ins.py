"""Lets one file stand for all that have its role and mount, which is all that metrics tell of it."""

from collections.abc import Iterable

from ioprofile.analysis.pivot import View, grouping_of_names
from ioprofile.analysis.roles import Roles

_REMEMBERED_FILES = 1 << 14


class StandIns:
    """A target may use thousands of new files a second. Their calls are added up before counting."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._mounts: set[str] | None = None
        self.set_mounts(())

    def set_mounts(self, points: Iterable[str]) -> None:
        """Files on the same mount of all these are on the same mount of each watch too."""
        mounts = set(points)
        if mounts != self._mounts:
            self._mounts = mounts
            self._mount_of = grouping_of_names(list(mounts), View(), "mount")
            self._by_place: dict[tuple[object, ...], str] = {}
            self._by_name: dict[str, str] = {}

    def of(self, filename: str) -> str:
        if filename not in self._by_name:
            if len(self._by_name) >= _REMEMBERED_FILES:
                self._by_name = {}
            place = self._roles.role_of(filename), self._mount_of(filename)
            self._by_name[filename] = self._by_place.setdefault(place, filename)
        return self._by_name[filename]
