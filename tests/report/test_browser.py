"""The page in headless Chromium."""

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import dpipe
from tests.living import fit_here
from tests.report.browser import assert_quiet, hover, listed_rows, places, texts, visit
from tests.report.pages import contents_of, points_in
from tests.tables import frame_of

pytestmark = pytest.mark.slow

HOSTILE = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "{{ 7*7 }} {% raw %}",
    "\"'><svg onload=window.ran=1><!--",
]


@pytest.fixture(scope="module")
def report(store, tmp_path_factory):
    return dpipe.write_report(store, tmp_path_factory.mktemp("page") / "report.html")


def test_the_slider_moves_the_marks_and_hovering_lists_the_true_precedents(browser, report, store, table):
    visit(browser, report)
    contents, slider = contents_of(store), browser.find_element(By.ID, "level")
    points, first = points_in(report.read_text()), contents.drawing.description["components"][0]["label"]
    drawn = [point["row"] - 1 for point in points if point["component"] == first]
    assert texts(browser, "#drawn") == [str(len(drawn))] and len(places(browser)) == len(drawn)

    seen, hovered = [], set()
    for key, level in [(Keys.HOME, 1), (Keys.RIGHT, 8), (Keys.END, 64)]:
        slider.send_keys(key)
        assert texts(browser, "#level-shown") == [str(level)] and places(browser) not in seen
        seen.append(places(browser))
        coordinates = dpipe.open(store).map(contents.pairs.epsilon, level, raw=True)[:]
        for index in (3, 40):
            hover(browser, index).perform()
            row, *precedents = listed_rows(browser)
            hovered.add(row)
            apart = np.linalg.norm(coordinates - coordinates[row], axis=1)
            voters = [other for other in drawn if other != row and table.action.notna()[other]]
            np.testing.assert_allclose(apart[precedents], np.sort(apart[voters])[:5], atol=1e-5 * apart.max())
            assert str(table.x0[row]) in texts(browser, "#precedents details:first-child td")
    assert len(hovered) > 1
    assert_quiet(browser, report)


def test_a_click_holds_a_row_and_the_menus_redraw(browser, report, table):
    visit(browser, report)
    hover(browser, 3).click().perform()
    held = listed_rows(browser)[0]
    hover(browser, 40).perform()
    assert listed_rows(browser)[0] == held

    Select(browser.find_element(By.ID, "part")).select_by_visible_text("gear")
    assert listed_rows(browser)[0] == held
    assert "none" in texts(browser, "#map-legend li") and table.gear[listed_rows(browser)[1:]].notna().all()
    before = places(browser)
    Select(browser.find_element(By.ID, "view")).select_by_index(1)
    assert places(browser) != before
    Select(browser.find_element(By.ID, "component")).select_by_index(1)
    assert table.weather[held] not in set(table.weather[listed_rows(browser)])
    assert_quiet(browser, report)


def test_the_page_refuses_a_script_that_is_not_its_own(browser, report, tmp_path):
    (path := tmp_path / "altered.html").write_text(
        report.read_text().replace("<footer>", "<script>window.ran=1</script><footer>")
    )
    visit(browser, path)
    assert browser.execute_script("return window.ran") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


@pytest.mark.parametrize("width", [360, 700, 1280])
def test_nothing_is_wider_than_the_window(browser, report, width):
    visit(browser, report, width)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def test_users_text_stays_text(browser, tmp_path):
    random = np.random.default_rng(0)
    points, (feature, action, group, word) = random.random((200, 2)), HOSTILE
    columns = {
        action: np.array(HOSTILE)[(4 * points[:, 0] + random.random(200)).astype(int) % 4],
        feature: points[:, 0],
        group: np.arange(200) // 2,
        word: np.array(HOSTILE)[random.integers(4, size=200)],
    }
    source = tmp_path / f"{HOSTILE[1]} {{{{ 7 }}}}.csv"
    frame_of(points[:, 1], **columns).to_csv(source, index=False)
    store = fit_here(tmp_path / HOSTILE[3], str(source), (action,), group=group, method="auto", guide=False)
    visit(browser, path := dpipe.write_report(store, tmp_path / "report.html"), 360)
    hover(browser, 3).perform()

    assert browser.execute_script("return window.ran") is None
    assert len(texts(browser, "script")) == 3 and not texts(browser, "img, [onload], [onerror]")
    assert texts(browser, "h1") == [HOSTILE[3]] and browser.title.startswith(HOSTILE[3])
    assert sorted(texts(browser, "#map-legend li")) == sorted(HOSTILE)
    assert sorted(texts(browser, "#value option")[1:]) == sorted(HOSTILE)
    assert sorted(texts(browser, ".matrix tbody th bdi")) == sorted(HOSTILE)
    assert {feature, action, word} <= set(texts(browser, "#precedents tbody th"))
    assert feature in texts(browser, ".weights bdi") and group in texts(browser, "#method .basis")[0]
    cells = texts(browser, "#precedents details:first-child td")
    assert source.name in texts(browser, "#precedents .source bdi")
    assert sum(cell in HOSTILE for cell in cells) == 2
    Select(browser.find_element(By.ID, "part")).select_by_visible_text(word)
    assert sorted(texts(browser, "#map-legend li")) == sorted(HOSTILE)
    assert set(HOSTILE) <= set(texts(browser, "#part option")) and not texts(browser, "img, [onload]")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert_quiet(browser, path)
