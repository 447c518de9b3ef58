"""Finds the block device that a path means, and the devices above and below it."""

import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ioprofile.errors import CaptureError
from ioprofile.system.mountinfo import Mount
from ioprofile.system.process import mounts_of


@dataclass(frozen=True)
class Device:
    """A disk, a partition, or a volume of the device mapper or of md."""

    name: str  # the kernel's name, as in /proc/diskstats
    major: int
    minor: int

    @staticmethod
    def at(path: str) -> "Device":
        """Find a device by its node, by its name, or by any path on its file system."""
        if "/" not in path and not os.path.lexists(path) and os.path.isfile(f"/sys/class/block/{path}/dev"):
            major, minor = Path("/sys/class/block", path, "dev").read_text().split(":")
            return Device(path, int(major), int(minor))
        try:
            found = os.stat(path)
        except OSError as error:
            raise CaptureError(
                f"cannot find {path!r} ({error.strerror})", "give a device, such as /dev/sda, or a path on it"
            ) from error
        number = found.st_rdev if stat.S_ISBLK(found.st_mode) else found.st_dev
        if device := Device.numbered(number) or _mounted_from(path):
            return device
        raise CaptureError(
            f"{path!r} is on no block device, as with tmpfs, NFS or an overlay", "give a device that `lsblk` lists"
        )

    @staticmethod
    def numbered(number: int) -> "Device | None":
        """The device with this st_dev, if there is one."""
        major, minor = os.major(number), os.minor(number)
        folder = Path(f"/sys/dev/block/{major}:{minor}")
        if not folder.exists():
            return None
        return Device(folder.resolve().name, major, minor)

    @staticmethod
    def of_mount(mount: Mount) -> "Device | None":
        """Only /sys and /dev are read, so a file system that hangs cannot hang us."""
        if device := Device.numbered(mount.device):
            return device
        # Btrfs has a device number of its own, so its device is the source of the mount.
        if not (mount.source.startswith("/dev/") and os.path.exists(mount.source)):
            return None
        node = os.stat(mount.source)
        return Device.numbered(node.st_rdev) if stat.S_ISBLK(node.st_mode) else None

    @property
    def folder(self) -> Path:
        """Its folder in sysfs."""
        return Path(f"/sys/dev/block/{self.major}:{self.minor}")

    @property
    def label(self) -> str:
        """The name that people know it by, such as a logical volume's name instead of dm-3."""
        return _text(self.folder / "dm/name") or self.name

    @property
    def number(self) -> int:
        return os.makedev(self.major, self.minor)

    @property
    def disk(self) -> "Device":
        """The whole disk, if this is a partition, and otherwise the device itself."""
        if (self.folder / "partition").exists():
            return _described_in(self.folder / "..") or self
        return self

    @property
    def has_queue(self) -> bool:
        """Whether its driver takes requests from a queue. LVM and md take each bio as it comes."""
        return (self.disk.folder / "mq").exists()

    def below(self) -> "list[Device]":
        """Every device that its requests pass to, such as its disk or a volume's members."""
        return _closure(self, _next_below)

    def above(self) -> "list[Device]":
        """Every device whose requests come down to this one."""
        return _closure(self, _next_above)


def devices_under(path: str) -> list[Device]:
    """The device that a path means, or all devices of the btrfs file system that it is on."""
    device = Device.at(path)
    if not os.path.exists(path) or stat.S_ISBLK(os.stat(path).st_mode):
        return [device]
    return btrfs_members(device) or [device]


def btrfs_members(device: Device) -> list[Device]:
    """The devices of the mounted btrfs file system that this one is part of, if there is one."""
    for member in Path("/sys/fs/btrfs").glob(f"*/devices/{device.name}"):
        return _all_described_in(member.parent.iterdir())
    return []


def disks_under(devices: Iterable[Device]) -> list[Device]:
    """Return the whole disks under these devices, each once, since that is where I/O competes."""
    disks: list[Device] = []
    for device in devices:
        below = _next_below(device)
        if below and not _hides_owners(device):
            disks += disks_under(below)
        else:
            disks.append(device)
    return list(dict.fromkeys(disks))


def _hides_owners(device: Device) -> bool:
    """Whether kernel threads pass its requests down in a form that tells nothing of their files."""
    is_encrypted = _text(device.folder / "dm/uuid").startswith("CRYPT-")
    has_parity = _text(device.folder / "md/level") in ("raid4", "raid5", "raid6")
    is_multipath = device.has_queue and (device.folder / "dm").exists()
    return is_encrypted or has_parity or is_multipath


def _next_below(device: Device) -> list[Device]:
    if device.disk != device:
        return [device.disk]
    return _all_described_in(device.folder.glob("slaves/*"))


def _next_above(device: Device) -> list[Device]:
    partitions = [mark.parent for mark in device.folder.glob(f"{device.name}*/partition")]
    return _all_described_in([*partitions, *device.folder.glob("holders/*")])


def _closure(device: Device, neighbours_of: Callable[[Device], list[Device]]) -> list[Device]:
    found = []
    for neighbour in neighbours_of(device):
        found += [neighbour, *_closure(neighbour, neighbours_of)]
    return list(dict.fromkeys(found))


def _all_described_in(folders: Iterable[Path]) -> list[Device]:
    return [device for folder in sorted(folders) if (device := _described_in(folder))]


def _described_in(folder: Path) -> Device | None:
    major, _, minor = _text(folder / "dev").partition(":")
    if not minor:
        return None
    return Device(folder.resolve().name, int(major), int(minor))


def _text(path: Path) -> str:
    """Return the text of a sysfs file, or an empty string if the file or the device is gone."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _mounted_from(path: str) -> Device | None:
    """Find the device by the path's mount, since a file on btrfs has a device number of its own."""
    descriptor = os.open(path, os.O_PATH)
    try:
        words = Path(f"/proc/self/fdinfo/{descriptor}").read_text().split()
        number = int(words[words.index("mnt_id:") + 1])
        for mount in mounts_of():
            if mount.id == number:
                return Device.of_mount(mount)
    finally:
        os.close(descriptor)
    return None
