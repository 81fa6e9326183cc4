"""The containers of deploy/compose.yaml and deploy/kubernetes.yaml, run as hosts of a network."""

import re
import shlex
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.hosts.image import PROJECT
from tests.servers import running, wait_for

RESTARTS = {
    "unless-stopped": "while :; do {}; sleep 5; done",
    "Always": "while :; do {}; sleep 5; done",
    "on-failure": "until {}; do sleep 10; done",
    "Never": "{}",
}


@dataclass(frozen=True)
class Container:
    name: str
    command: list[str]
    variables: dict[str, str]
    restart: str
    replicas: int = 1
    # By the place where it is mounted: a folder of this machine, or the name of a volume.
    volumes: dict[str, str] = field(default_factory=dict)
    empty_folders: tuple[str, ...] = ()
    health: list[str] | None = None
    after_healthy: tuple[str, ...] = ()


def compose_containers(shell):
    """`shell` holds the variables with which `docker compose` would be called, with every profile."""

    def substitute(found):
        name, kind, default = found.groups()
        assert name in shell or kind == "-", default
        return shell.get(name, default)

    text = re.sub(r"\$\{(\w+):([-?])([^}]*)\}", substitute, (PROJECT / "deploy/compose.yaml").read_text())
    for name, service in yaml.safe_load(text)["services"].items():
        variables = {key: value or shell.get(key) for key, value in service["environment"].items()}
        awaited = service.get("depends_on", {})
        yield Container(
            name,
            shlex.split(service["command"]),
            {key: value for key, value in variables.items() if value is not None},
            service["restart"],
            service.get("scale", 1),
            dict(reversed(volume.split(":")) for volume in service["volumes"]),
            health=service["healthcheck"]["test"][1:] if "healthcheck" in service else None,
            after_healthy=tuple(awaited) if isinstance(awaited, dict) else (),
        )


def kubernetes_containers(secrets):
    """A pod goes by the name of the Service that selects it, if any does."""
    objects = list(yaml.safe_load_all((PROJECT / "deploy/kubernetes.yaml").read_text()))
    services = [each for each in objects if each["kind"] == "Service"]
    for each in (each for each in objects if each["kind"] in ("Deployment", "CronJob")):
        pod = each["spec"].get("jobTemplate", each)["spec"]["template"]
        [container] = pod["spec"]["containers"]
        labels = pod["metadata"]["labels"].items()
        named = next((service for service in services if service["spec"]["selector"].items() <= labels), each)
        variables = {}
        for source in container.get("envFrom", ()):
            variables |= secrets[source["secretRef"]["name"]]
        variables |= {entry["name"]: entry["value"] for entry in container.get("env", ())}
        yield Container(
            named["metadata"]["name"],
            [_expanded(word, variables) for word in container["args"]],
            variables,
            pod["spec"].get("restartPolicy", "Always"),
            each["spec"].get("replicas", 1),
            empty_folders=tuple(mount["mountPath"] for mount in container.get("volumeMounts", ())),
        )


def _expanded(word, variables):
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), word)


class Engine:
    """What Docker or Kubernetes does for these containers. It enforces no limit and publishes no port."""

    def __init__(self, stack, network, image, folder, containers):
        self._stack = stack
        self._image = image
        self._folder = folder
        self.containers = {container.name: container for container in containers}
        self.hosts = {
            name: [network.add(f"{name}-{number}", image.root) for number in range(container.replicas)]
            for name, container in self.containers.items()
        }
        for name, hosts in self.hosts.items():
            for host in hosts:
                network.name(host, [host], **{name: hosts[0] for name, hosts in self.hosts.items()})
                self._mount(self.containers[name], host)

    def start(self, name):
        container = self.containers[name]
        for other in container.after_healthy:
            self.await_health(other)
        script = RESTARTS[container.restart].format(shlex.join(container.command))
        processes = []
        for host in self.hosts[name]:
            log = self._stack.enter_context((self._folder / f"{host.name}.log").open("ab"))
            command = running(
                *self._command(host, "sh", "-c", script), env=self._variables(name), stdout=log, stderr=log
            )
            processes.append(self._stack.enter_context(command))
        return processes

    def run(self, name, *words):
        """Run a further command in a container, as `docker exec` does."""
        command = self._command(self.hosts[name][0], *words)
        return subprocess.run(
            command, env=self._variables(name), capture_output=True, text=True, timeout=1800, check=False
        )

    def await_health(self, name):
        wait_for(lambda: not self.run(name, *self.containers[name].health).returncode or time.sleep(10))

    def _command(self, host, *words):
        return host.inside(*self._image.command(words, host.root))

    def _variables(self, name):
        return self._image.variables | self.containers[name].variables

    def _mount(self, container, host):
        for place in container.empty_folders:
            host.path(place).mkdir()
            host.path(place).chmod(0o777)
        for place, volume in container.volumes.items():
            source = self._folder / volume
            if not Path(volume).is_absolute() and not source.exists():
                # A new volume starts as a copy of the image's folder, with its owner.
                subprocess.run(["cp", "-a", f"{self._image.root}{place}", source], check=True)
            host.path(place).mkdir(exist_ok=True)
            host.shell(shlex.join(["mount", "--bind", str(source), f"{host.root}{place}"]))
