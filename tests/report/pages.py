"""Reading a report without a browser."""

import html
import json
import re

from dpipe.report.contents import gather
from dpipe.report.page import render
from dpipe_storage.store import Store


def contents_of(store, version=None):
    return gather(Store.open(store), version)


def page_of(store, version=None):
    return render(contents_of(store, version)).decode()


def text_of(page):
    page = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def points_in(page):
    return json.loads(re.search(r'id="map-points">(.*?)</script>', page)[1])
