"""The container instances of an ECS cluster, as nodes."""

from typing import Any

from ioprofile.node.profile import Node, Score
from ioprofile.plan.jobs import Job
from ioprofile.schedulers.base import LiveNodes, SchedulerError
from ioprofile.schedulers.ecs_api import EcsApi
from ioprofile.schedulers.ecs_jobs import MIB, UNITS_PER_CPU

_MOST_DESCRIBED = 100


def live_nodes(cluster: str | None = None) -> LiveNodes:
    """A node is named by its container instance's ID. All that runs on it counts as one job."""
    api, cluster = EcsApi(), cluster or "default"
    arns = list(api.listed("list_container_instances", "containerInstanceArns", cluster=cluster))
    instances = []
    for first in range(0, len(arns), _MOST_DESCRIBED):
        some = arns[first : first + _MOST_DESCRIBED]
        instances += api.call("describe_container_instances", cluster=cluster, containerInstances=some)[
            "containerInstances"
        ]
    live = LiveNodes([], [], [])
    for instance in sorted(instances, key=lambda each: str(each["containerInstanceArn"])):
        name = instance["containerInstanceArn"].rpartition("/")[2]
        if instance["status"] != "ACTIVE" or not instance.get("agentConnected"):
            state = "not connected" if instance["status"] == "ACTIVE" else instance["status"]
            live.notes.append(f"container instance {name} is left out: it is {state}")
        else:
            _add(live, name, instance)
    if not live.nodes:
        raise SchedulerError(f"the ECS cluster {cluster!r} has no active container instance: check its name and region")
    if any(node.scores for node in live.nodes):
        live.notes.append("ECS attributes give only relative CPU and memory speeds, so I/O is not planned")
    return live


def _add(live: LiveNodes, name: str, instance: dict[str, Any]) -> None:
    capacity, reserved = _resources(instance["registeredResources"])
    free, taken = _resources(instance["remainingResources"])  # its ports are those in use, not those left
    live.nodes.append(Node(name, capacity, _scores(instance), reserved_ports=frozenset(reserved)))
    used = {key: max(0, amount - free.get(key, 0)) for key, amount in capacity.items()}
    busy = any(used.values()) or instance.get("runningTasksCount") or instance.get("pendingTasksCount")
    if busy or taken - reserved:
        gpus = {"res:gpu": used["res:gpu"]} if used.get("res:gpu") else {}
        job = Job(f"tasks on {name}", cpus=used.get("cpus"), memory=used.get("memory"), resources=gpus, node=name)
        live.running.append(job._replace(ports=tuple(sorted(taken - reserved))))


def _resources(listed: list[dict[str, Any]]) -> tuple[dict[str, float], set[str]]:
    amounts: dict[str, float] = {}
    ports: set[str] = set()
    for each in listed:
        items = each.get("stringSetValue") or ()
        if each["name"] == "CPU":
            amounts["cpus"] = each["integerValue"] / UNITS_PER_CPU
        elif each["name"] == "MEMORY":
            amounts["memory"] = each["integerValue"] * MIB
        elif each["name"] == "GPU":
            amounts["res:gpu"] = len(items)
        elif each["name"] in ("PORTS", "PORTS_UDP"):
            ports.update(f"{port}/{'tcp' if each['name'] == 'PORTS' else 'udp'}" for port in items)
    return amounts, ports


def _scores(instance: dict[str, Any]) -> dict[str, Score]:
    """Not the disk's factors: the packer would take a ratio for bytes or operations a second."""
    attributes = {each["name"]: each.get("value") or "" for each in instance.get("attributes", ())}
    percents = {key: attributes.get(f"ioprofile.factor_{key}_percent", "") for key in ("cpu", "memory")}
    return {
        f"{key}_score": Score(100 / int(percent), "times the reference", "ECS attribute")
        for key, percent in percents.items()
        if percent.isdecimal() and int(percent)
    }
