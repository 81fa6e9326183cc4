"""The steps of deploy/Dockerfile, run without Docker in a clean Debian root.

The root stands in for the base image: a minimal Debian, with a copy of this machine's Python in /usr/local.
"""

import os
import re
import shlex
import shutil
import ssl
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
PATH = "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
# What the python:slim images add to Debian.
PACKAGES = "ca-certificates,netbase,tzdata,libexpat1,libffi8,libreadline8,libsqlite3-0,libssl3"
# A build reaches Debian and PyPI in the way that this machine does.
BORROWED_FILES = ("/etc/hosts", "/etc/resolv.conf")
BORROWED_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "PIP_INDEX_URL")


@dataclass
class Image:
    root: Path
    user: str = "0"
    folder: str = "/"
    variables: dict[str, str] = field(default_factory=lambda: {"PATH": PATH, "LANG": "C.UTF-8"})

    def command(self, words, root=None):
        """The command that runs `words` as the image's user, in its root or in a container's copy of it."""
        accounts = [line.split(":") for line in (self.root / "etc/passwd").read_text().splitlines()]
        group, home = next((each[3], each[5]) for each in accounts if each[2] == self.user)
        chroot = [shutil.which("chroot"), f"--userspec={self.user}:{group}", root or self.root]
        return [*chroot, "/usr/bin/env", f"--chdir={self.folder}", f"HOME={home}", *words]

    def run(self, script):
        variables = {name: os.environ[name] for name in BORROWED_VARIABLES if name in os.environ}
        variables |= self.variables | {"PIP_CERT": "/run/certificates"}
        for name in BORROWED_FILES:
            shutil.copyfile(name, self.root / name[1:])
        shutil.copyfile(ssl.get_default_verify_paths().cafile, self.root / "run/certificates")
        apart = [shutil.which("unshare"), "--pid", "--fork", "--kill-child", f"--mount-proc={self.root}/proc"]
        subprocess.run([*apart, *self.command(["sh", "-c", script])], env=variables, check=True)

    def copy(self, *sources, target):
        place = self.root / target.lstrip("/")
        (place if target.endswith("/") else place.parent).mkdir(parents=True, exist_ok=True)
        for source in (PROJECT / name for name in sources):
            if source.is_dir():
                shutil.rmtree(place, ignore_errors=True)
                shutil.copytree(source, place, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, place)


def build(root, *, is_built=False):
    """Run the Dockerfile's steps. If `is_built`, only read its user, folder and variables."""
    image = Image(root)
    text = (PROJECT / "deploy/Dockerfile").read_text().replace("\\\n", " ")
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        words = shlex.split(rest)
        match instruction:
            case "USER":
                image.user = rest
            case "WORKDIR":
                image.folder = rest
            case "ENV":
                image.variables |= dict(word.split("=", 1) for word in words)
            case "FROM" | "COPY" | "RUN" if is_built:
                pass
            case "FROM":
                _make_base(image, "python" + re.fullmatch(r"python:([\d.]+)-slim", rest)[1])
            case "COPY":
                image.copy(*words[:-1], target=words[-1])
            case "RUN":
                image.run(rest)
            case _:
                assert instruction == "CMD", f"{instruction} is not supported here"
    return image


def _make_base(image, python):
    where = [python, "-c", "import sys; print(sys.base_prefix)"]
    prefix = Path(subprocess.check_output(where, text=True).strip())
    suite = re.search(r"VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text())[1]
    shutil.rmtree(image.root, ignore_errors=True)
    bootstrap = ["debootstrap", "--variant=minbase", f"--include={PACKAGES}", suite, image.root]
    subprocess.run(["unshare", "--mount", *bootstrap], check=True)
    local = image.root / "usr/local"
    unused = shutil.ignore_patterns("site-packages", "test")
    shutil.copytree(prefix / "lib" / python, local / "lib" / python, ignore=unused)
    for library in (prefix / "lib").glob(f"lib{python}.so*"):
        shutil.copy(library, local / "lib")
    shutil.copy(prefix / "bin" / python, local / "bin")
    (local / "bin/python").symlink_to(python)
    image.run("ldconfig && python -m ensurepip --default-pip")
