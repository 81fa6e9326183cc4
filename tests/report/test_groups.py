"""The section on groups."""

import re
from dataclasses import replace

from dpipe.extensions.groups.hierarchy import Group, Trait, Usual, depth_of
from dpipe.extensions.groups.options import MOST_DEPTH
from dpipe.report import limits
from dpipe.report.icicle import draw_icicle
from dpipe.report.page import keep_report, render
from dpipe.space.schema import Part
from tests.living import copy_of
from tests.multiscale.running import groups_here
from tests.report.pages import contents_of, page_of, text_of


def test_the_section_appears_once_the_version_has_groups(store, tmp_path):
    store = copy_of(store, tmp_path)
    keep_report(str(store), 1)
    assert 'id="groups"' not in page_of(store)
    tree = groups_here(store, depth=3).tree
    keep_report(str(store), 1, renew=True)
    page = next(store.glob("reports/*.html")).read_text()
    rows = dict(re.findall(r'<tr id="group-(\d+)">(.*?)</tr>', page, re.DOTALL))
    assert list(map(int, rows)) == list(tree)
    trait, usual = tree[2].features[0], tree[2].actions[0]
    assert f"{trait.feature} {trait.here} ({trait.sibling})" in text_of(rows["2"])
    assert f"{usual.part}: {usual.value}" in text_of(rows["2"])
    starts = {block.group.number: block.start for block in contents_of(store).icicle.blocks}
    assert (starts[2], starts[3], starts[7]) == (0, tree[2].size, tree[1].size - tree[7].size)


def test_the_largest_tree_of_long_markup_stays_text_and_within_the_bound(store, tmp_path):
    store = copy_of(store, tmp_path)
    groups_here(store, depth=1)
    contents, word = contents_of(store), "<img src=x>" + '"' * 5000
    traits, actions = (Trait(word, word, word, 1.0),) * 3, (Usual(word, word, 1.0, 1),) * 50
    groups = [Group(n, depth_of(n), 1, 1.0, traits, actions, None) for n in range(1, 2 << MOST_DEPTH)]
    hierarchy = replace(contents.hierarchy, groups=tuple(groups))
    parts = [Part(word, (word,), 1.0)] * 50
    page = render(replace(contents, hierarchy=hierarchy, icicle=draw_icicle(hierarchy, parts)))
    assert b"<img" not in page
    assert len(page) < limits.PAGE_BYTES / 2
