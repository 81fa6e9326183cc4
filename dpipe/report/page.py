"""The report as one HTML file, which loads nothing and runs only its own script."""

import base64
import hashlib
import os
from importlib import resources
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dpipe.errors import InputError, counted
from dpipe.location import LocalLocation, Location
from dpipe.output import whole_file
from dpipe.report import charts, headline, limits, monitoring, wording
from dpipe.report.contents import ReportContents, gather
from dpipe.report.maps.script import as_script, fitting
from dpipe.report.paper import findings
from dpipe.selection.intervals import Gain
from dpipe.version.record import report_key
from dpipe_storage.log import read_state
from dpipe_storage.store import Store


def write_report(
    store: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, *, version: int | None = None
) -> Path | str:
    """Write a version's report as one HTML file that works offline, and return its path or its URL.

    Args:
        store: The store's folder or URL.
        output: The path or URL of a `.html` file. The default is `NAME-report-vN.html` in the current folder.
        version: A version's number. The default is the served version.

    Examples:
        >>> dpipe.write_report("store", "report.html").name
        'report.html'
    """
    if output is not None and Location.at(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The output is {output}. Name a .html file.")
    contents = gather(Store.open(store), version)
    target = Location.at(output or f"{contents.name}-report-v{contents.info['version']}.html").absolute()
    with whole_file(target) as draft:
        draft.write_bytes(render(contents))
    return target.path if isinstance(target, LocalLocation) else target.address


def keep_report(location: str, version: int, *, renew: bool = False) -> str:
    """Put a version's report in the store, where it stays until that version is pruned, and give its URL."""
    store = Store.open(location)
    page = render(gather(store, version))
    key = report_key(read_state(store).versions[version - 1].published.record)
    if renew:
        store.remove(key)
    store.files.create(key, page)
    return f"{store.root}/{key}" if store.is_remote else store.path(key).as_uri()


def render(contents: ReportContents) -> bytes:
    """The map's points get the bytes that the rest of the page leaves."""
    style = _asset("page.css")
    script = _script(contents)
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template("page.html")

    def page(points: list[Markup]) -> bytes:
        text = template.render(
            vars(contents), style=style, script=script, policy=policy, points=Markup(",").join(points)
        )
        # A path may hold bytes that are no text.
        return text.encode(errors="replace")

    points = contents.drawing.points if contents.drawing else []
    return page(fitting(points, limits.PAGE_BYTES - len(page([]))))


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dpipe.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=wording,
        monitoring=monitoring,
        limits=limits,
        frame=charts,
        rules=findings,
        beats_baseline=headline.beats_baseline,
    )
    environment.filters.update(
        clipped=limits.clipped,
        counted=counted,
        script=as_script,
        number="{:,}".format,
        percent="{:.1%}".format,
        points=lambda gain: wording.signed(Gain(**gain)),
    )
    return environment


def _script(contents: ReportContents) -> Markup:
    """One module, since scripts inside a page cannot import each other."""
    names = ["controls.js"]
    if contents.icicle and contents.icicle.legends:
        names.append("groups.js")
    if contents.drawing:
        names += ["positions.js", "precedents.js", "map.js"]
    return Markup("\n").join(map(_asset, names))


def _asset(name: str) -> Markup:
    return Markup(resources.files("dpipe.report").joinpath("assets", name).read_text("utf-8"))


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
