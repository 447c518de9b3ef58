"""Each eBPF program is built three times, as collectors/bpf.h explains. This picks the build."""

from ioprofile.collectors.ebpf import libbpf


def object_file(stem: str, casts: bool = False) -> str:
    """Return the file of a program. `casts` says that the kernel has bpf_rdonly_cast."""
    if libbpf.is_version_0():
        return f"{stem}.libbpf0.bpf.o"
    return f"{stem}.casting.bpf.o" if casts else f"{stem}.bpf.o"
