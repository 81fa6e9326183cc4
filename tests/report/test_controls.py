"""The map and the groups in a browser: Back, reload, the keyboard and finding a value."""

import re

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import dpipe
from tests.living import copy_of
from tests.multiscale.running import groups_here
from tests.report.browser import assert_quiet, choose, hover, listed_rows, places, ring, texts, visit
from tests.report.pages import contents_of, points_in

pytestmark = pytest.mark.slow

ARROWS = {Keys.RIGHT: (1, 0), Keys.DOWN: (0, 1), Keys.LEFT: (-1, 0), Keys.UP: (0, -1)}


@pytest.fixture(scope="module")
def report(store, tmp_path_factory):
    """Of three components and two parts, with groups."""
    folder = tmp_path_factory.mktemp("controls")
    copy = copy_of(store, folder)
    groups_here(copy, depth=2)
    return dpipe.write_report(copy, folder / "report.html")


def controls(browser):
    return browser.execute_script(
        "return Object.fromEntries([...document.querySelectorAll('select, input')]"
        ".map((control) => [control.id, control.value]))"
    )


def drawing(browser):
    return browser.execute_script(
        "return ['marks', 'map-legend', 'level-shown', 'icicle', 'precedents']"
        ".map((id) => document.getElementById(id).innerHTML)"
    )


def leave_and_come_back(browser):
    browser.get("about:blank")
    browser.back()


def come_back_to_a_page_that_was_not_kept(browser):
    # A page that listens for this is loaded afresh, and not taken from the browser's memory.
    browser.execute_script("window.kept = true; window.addEventListener('unload', () => {})")
    leave_and_come_back(browser)
    assert browser.execute_script("return window.kept") is None


def reload(browser):
    browser.refresh()


def follow_a_link_and_reload(browser):
    browser.find_element(By.LINK_TEXT, "Versions").click()
    browser.refresh()


@pytest.mark.parametrize(
    "interrupt",
    [leave_and_come_back, come_back_to_a_page_that_was_not_kept, reload, follow_a_link_and_reload],
)
def test_the_controls_and_the_drawing_are_as_they_were_left(browser, report, interrupt):
    visit(browser, report)
    defaults = controls(browser)
    for menu in ("part", "value", "view", "component"):
        choose(browser, menu, 1)
    choose(browser, "group-part", 1 - int(defaults["group-part"]))
    browser.find_element(By.ID, "level").send_keys(Keys.END if defaults["level"] == "0" else Keys.HOME)
    browser.find_element(By.ID, "plot").send_keys(Keys.RIGHT, Keys.ENTER)
    left = (controls(browser), drawing(browser))
    assert all(left[0][name] != value for name, value in defaults.items())
    interrupt(browser)
    assert (controls(browser), drawing(browser)) == left


@pytest.mark.parametrize("interrupt", [leave_and_come_back, reload])
def test_a_column_and_one_of_its_ranges_stay_chosen(browser, report, table, interrupt):
    visit(browser, report, 390)
    Select(browser.find_element(By.ID, "part")).select_by_visible_text("x1")
    choose(browser, "value", 8)
    left = (controls(browser), drawing(browser))
    interrupt(browser)
    assert (controls(browser), drawing(browser)) == left
    row = listed_rows(browser)[0]
    assert table.x1[row] > table.x1.quantile(0.87)
    assert texts(browser, "#precedents .value")[0] == str(table.x1[row])
    assert texts(browser, "#precedents b")[1] == "Neighbour 1"
    assert texts(browser, "#value option")[1:] == texts(browser, "#map-legend li")


def test_another_component_keeps_the_other_choices(browser, report):
    visit(browser, report)
    choose(browser, "part", 1)
    choose(browser, "view", 1)
    before = controls(browser)
    choose(browser, "component", 1)
    assert controls(browser) == before | {"component": "1"}


def test_an_arrow_moves_to_the_nearest_row_in_its_direction(browser, report):
    visit(browser, report)
    plot = browser.find_element(By.ID, "plot")
    marks = np.array([re.search(r"\((.*?)\)", each)[1].split(",") for each in places(browser)], float)
    moved = set()
    for key in [*ARROWS, *reversed(ARROWS)] * 2:
        offsets = marks - ring(browser)
        ahead = offsets @ ARROWS[key]
        distances = np.linalg.norm(offsets, axis=1)
        in_cone = (ahead > 0.5) & (ahead >= distances / np.sqrt(2))
        plot.send_keys(key)
        if in_cone.any():
            assert ring(browser) == pytest.approx(marks[in_cone][distances[in_cone].argmin()])
            moved.add(key)
    assert moved == set(ARROWS)

    start = ring(browser)[0]
    plot.send_keys(Keys.SHIFT, Keys.RIGHT if start < marks[:, 0].mean() else Keys.LEFT)
    assert abs(ring(browser)[0] - start) > 40
    assert_quiet(browser, report)


def test_enter_holds_a_row_and_escape_lets_it_go(browser, report):
    visit(browser, report)
    plot = browser.find_element(By.ID, "plot")
    hover(browser, 3).perform()
    plot.send_keys(Keys.ENTER)
    held = listed_rows(browser)
    hover(browser, 40).perform()
    assert listed_rows(browser) == held and texts(browser, "#precedents b")[0] == "This row (held)"
    plot.send_keys(Keys.ESCAPE)
    hover(browser, 41).perform()
    assert listed_rows(browser) != held


def test_the_keyboard_opens_a_precedent_beside_the_row(browser, report, table):
    visit(browser, report)
    browser.find_element(By.ID, "plot").send_keys(Keys.ENTER)
    for key in (Keys.TAB, Keys.TAB, Keys.ENTER):
        browser.switch_to.active_element.send_keys(key)
    row, precedent = listed_rows(browser)[:2]
    assert f"x0{table.x0[row]}{table.x0[precedent]}" in texts(browser, "#precedents [open] tr")


def test_every_value_can_be_found_in_whichever_component_it_is(browser, lettered, tmp_path):
    path = dpipe.write_report(lettered, tmp_path / "report.html")
    visit(browser, path)
    values = contents_of(lettered).version.schema.parts[0].values
    drawn = [point["action"][0] for point in points_in(path.read_text())]
    assert sorted(texts(browser, "#value option")[1:]) == sorted(values)
    components = set()
    for value in ("A", "Z", "rare 9", values[-1]):
        Select(browser.find_element(By.ID, "value")).select_by_visible_text(value)
        assert len(texts(browser, "#marks :not(.dimmed)")) == drawn.count(value)
        assert texts(browser, "#precedents .value")[0] == value
        components.add(controls(browser)["component"])
    assert len(components) == 2

    entry = browser.find_element(By.CSS_SELECTOR, "#map-legend button")
    name = entry.text
    entry.click()
    assert texts(browser, "#value :checked") == [name]
    assert_quiet(browser, path)
