"""What can be seen in a browser, on a phone and on a laptop."""

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import dpipe
from dpipe.report import limits
from tests.report.browser import assert_quiet, choose, texts, visit
from tests.report.pages import contents_of

pytestmark = pytest.mark.slow

SCREENS = [(390, 700), (1280, 800)]
UNREADABLE = """
document.querySelectorAll("details").forEach((each) => { each.open = true; });
const faults = [];
const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
for (let node; (node = walker.nextNode()); ) {
  for (const word of node.parentElement.checkVisibility() ? node.data.matchAll(/[A-Za-z]+/g) : []) {
    const range = new Range();
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    const boxes = [...range.getClientRects()];
    if (new Set(boxes.map((box) => box.top)).size > 1) faults.push(`broken: ${word}`);
    if (boxes.some((box) => box.left < 0 || box.right > document.documentElement.clientWidth)) {
      faults.push(`cut off: ${word}`);
    }
  }
}
for (const each of document.querySelectorAll("html, .scroll")) {
  if (each.scrollWidth > each.clientWidth) faults.push(`scrolls: ${each.textContent.slice(0, 60)}`);
}
return faults;
"""


@pytest.fixture(scope="module")
def report(grouped, tmp_path_factory):
    return dpipe.write_report(grouped, tmp_path_factory.mktemp("layout") / "report.html")


def in_view(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((each) => each.getBoundingClientRect())"
        ".map((box) => box.height > 0 && box.top >= 0 && box.bottom <= innerHeight)",
        selector,
    )


def colours(browser, selector):
    """Each name in these elements, with the colour of the symbol before it."""
    pairs = browser.execute_script(
        "return [...document.querySelectorAll(`${arguments[0]} .symbol + bdi`)]"
        ".map((name) => [name.textContent, getComputedStyle(name.previousSibling.firstChild).fill])",
        selector,
    )
    return set(map(tuple, pairs))


@pytest.mark.parametrize("screen", SCREENS)
def test_the_first_screen_says_how_good_the_decisions_are(browser, report, grouped, screen):
    visit(browser, report, *screen)
    scores = contents_of(grouped).info["held_out"]
    assert in_view(browser, "#verdict h2, #verdict .lead") == [True] * 4
    how_often, against, trust = texts(browser, "#verdict .lead")
    assert f"all 8 parts of the action right in {scores['exact_match']:.1%}" in how_often
    assert f"{scores['majority_score']:.1%}" in against
    assert "between {:.1%} and {:.1%}".format(*scores["interval"]) in trust


@pytest.mark.parametrize("width", [390, 700, 1280])
def test_no_word_is_broken_or_cut_off(browser, report, width):
    visit(browser, report, width)
    # The demo's longest value, so that the precedents have it.
    choose(browser, "part", 7)
    Select(browser.find_element(By.ID, "value")).select_by_visible_text("CaptureInsurgent")
    assert browser.execute_script(UNREADABLE) == []


@pytest.mark.parametrize("name", ["graded", "unlabelled"])
def test_amounts_and_texts_fit_a_phone_in_every_colouring(browser, name, request, tmp_path):
    path = dpipe.write_report(request.getfixturevalue(name), tmp_path / "report.html")
    visit(browser, path, 390, 700)
    assert all(in_view(browser, "#verdict h2, #verdict .lead"))
    for index in range(len(texts(browser, "#part option"))):
        choose(browser, "part", index)
        on_map = colours(browser, "#map-legend")
        assert len({fill for _, fill in on_map}) == len(on_map) > 1
        assert browser.execute_script(UNREADABLE) == []
    assert_quiet(browser, path)


@pytest.mark.parametrize("screen", SCREENS)
def test_picking_a_row_shows_its_precedents(browser, report, screen):
    visit(browser, report, *screen)
    # Only the top of the map is on the screen.
    browser.execute_script("scrollBy(0, plot.getBoundingClientRect().top - innerHeight + 100)")
    actions = ActionChains(browser, duration=0)
    actions.w3c_actions.pointer_action.move_to_location(200, screen[1] - 50).click()
    actions.perform()
    assert in_view(browser, "#plot, #precedents summary") == [True] * 7


def test_groups_list_every_part_and_take_the_colours_of_any(browser, report, grouped):
    visit(browser, report)
    groups = contents_of(grouped).hierarchy.groups
    assert len(texts(browser, "#group-1 td:last-child div")) == len(groups[0].actions) == 8
    for index in range(8):
        choose(browser, "group-part", index)
        fills = browser.execute_script(
            "return [...document.querySelectorAll('#icicle rect')].map((each) => getComputedStyle(each).fill)"
        )
        expected = {(group.actions[index].value, fill) for group, fill in zip(groups, fills, strict=True)}
        assert colours(browser, "#groups .legend:not([hidden])") == expected
    assert_quiet(browser, report)


def test_a_value_has_one_colour_in_every_section(browser, report):
    visit(browser, report)
    for index in range(8):
        choose(browser, "part", index)
        choose(browser, "group-part", index)
        sections = ["#groups .legend:not([hidden])", "#precedents", f".parts > :nth-child({index + 1})"]
        if index == 0:
            sections.append("#neighborhood")
        on_map = colours(browser, "#map-legend")
        for section in sections:
            assert set() < colours(browser, section) <= on_map, section


def test_each_common_value_has_a_colour_of_its_own(browser, lettered, tmp_path):
    visit(browser, dpipe.write_report(lettered, tmp_path / "report.html"), 390)
    fills = [fill for _, fill in colours(browser, "#map-legend")]
    # One more, for all the rarer values.
    assert len(set(fills)) == len(fills) == limits.COLOURS + 1
    assert browser.find_element(By.CSS_SELECTOR, ".mistakes li").is_displayed()
    assert browser.execute_script(UNREADABLE) == []
