"""Hosts on a network of their own: Linux namespaces, joined by a bridge that has no way out.

Each host has its own network, mounts, processes and name. It lasts only while its first process can read from
this one, so the kernel removes everything even if this process is killed.
"""

import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

# These addresses are reserved for examples.
SUBNET = "192.0.2"
HOLD = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
)
TRIAL = (
    "ip link add name bridge type bridge; ip link add name near type veth peer name far; "
    "mount -t tmpfs tmpfs /mnt; mkdir /mnt/upper /mnt/work; "
    "mount -t overlay overlay -o lowerdir=/etc,upperdir=/mnt/upper,workdir=/mnt/work /etc"
)


def obstacle():
    """Why no network can be made on this machine, or None."""
    if missing := [name for name in ("unshare", "nsenter", "ip", "chroot") if not shutil.which(name)]:
        return f"{missing[0]} is not installed"
    trial = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "sh", "-ec", TRIAL]
    result = subprocess.run(trial, capture_output=True, text=True, check=False)
    return f"namespaces cannot be made: {result.stderr.strip()}" if result.returncode else None


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    pid: int
    # The host's root folder, as its own mount namespace sees it.
    root: Path

    def inside(self, *words):
        """The command that runs `words` in the host's namespaces, but not yet in its root."""
        spaces = ["--net", "--mount", "--uts", "--pid"]
        return [shutil.which("nsenter"), f"--target={self.pid}", *spaces, *map(str, words)]

    def command(self, *words):
        return self.inside(shutil.which("chroot"), self.root, *words)

    def path(self, name):
        """Where this process finds one of the host's files."""
        return Path(f"/proc/{self.pid}/root{self.root}{name}")

    def shell(self, script):
        subprocess.run(self.inside("sh", "-ec", script), check=True)

    def borrow(self, folder, at=""):
        """Show a folder to the host, read-only. What the host writes there, nobody else sees."""
        layer = f"{self.root}.layers{folder}"
        options = shlex.quote(f"lowerdir={folder},upperdir={layer}/.upper,workdir={layer}/.work")
        target = f"{self.root}{at or folder}"
        folders = shlex.join([f"{layer}/.upper", f"{layer}/.work", target])
        self.shell(f"mkdir -p {folders}; mount -t overlay overlay -o {options} {shlex.quote(target)}")


class Network:
    def __init__(self, stack, folder):
        self._stack = stack
        self._folder = folder
        self._names = []
        self._switch = self._hold()
        self._on_switch("ip link add name bridge type bridge; ip link set dev bridge up")

    def add(self, name, image=None):
        """Add a host whose root is a copy of `image`, or else has only this machine's programs."""
        self._names.append(name)
        host = Host(name, f"{SUBNET}.{len(self._names)}", self._hold(), self._folder / "root")
        self._on_switch(f"ip link add name {self._port(host)} type veth peer name eth0 netns {host.pid}")
        self.connect(host)
        root = shlex.quote(str(host.root))
        host.shell(
            f"hostname {name}; ip link set dev lo up; ip address add {host.address}/24 dev eth0; "
            f"ip link set dev eth0 up; ip route add default via {SUBNET}.254; "
            f"mount -t tmpfs tmpfs {shlex.quote(str(self._folder))}; mkdir {root}"
        )
        if image:
            host.borrow(image, at="/")
        else:
            for folder in map(Path, ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64")):
                if folder.is_symlink():
                    host.path(folder).symlink_to(folder.readlink())
                elif folder.exists():
                    host.borrow(folder)
        host.shell(
            f"cd {root}; mkdir -p tmp proc sys dev; chmod 1777 tmp; mount -t proc proc proc; "
            "mount -t sysfs -o ro sysfs sys; mount --rbind /dev dev; mount -t tmpfs tmpfs dev/shm"
        )
        host.path("/etc/resolv.conf").unlink(missing_ok=True)
        self.name(host, [host])
        return host

    def name(self, host, known, **aliases):
        """Tell a host the names of other hosts."""
        names = {each.name: each for each in known} | aliases
        lines = ["127.0.0.1 localhost", *(f"{each.address} {name}" for name, each in names.items())]
        host.path("/etc/hosts").write_text("\n".join(lines) + "\n")

    def cut_off(self, host):
        """Drop all of a host's packets. Neither it nor the others are told."""
        self._on_switch(f"ip link set dev {self._port(host)} nomaster")

    def connect(self, host):
        self._on_switch(f"ip link set dev {self._port(host)} master bridge up")

    def _port(self, host):
        return f"port{self._names.index(host.name)}"

    def _on_switch(self, script):
        subprocess.run(["nsenter", f"--target={self._switch}", "--net", "sh", "-ec", script], check=True)

    def _hold(self):
        """Make new namespaces, and return the process that keeps them. It also reaps their orphans."""
        spaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        command = ["unshare", *spaces, sys.executable, "-ISc", HOLD]
        holder = self._stack.enter_context(
            psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline()
        return holder.children()[0].pid


@contextmanager
def network(folder):
    """Each host mounts its own files on `folder`, which stays empty for everybody else."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        yield Network(stack, folder)
