"""Driving the page in headless Chromium, which is kept from fetching or reporting anything of its own."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

QUIET = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium(profile):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for argument in [*QUIET, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root]:
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given the driver's path, Selenium never starts its manager, which downloads and reports.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def visit(browser, path, width=1280, height=900):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get("about:blank")
    requests(browser), browser.get_log("browser")
    browser.get(path.as_uri())


def requests(browser):
    """Since the last call."""
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
    return [url for url in urls if not url.startswith("data:")]


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
    )


def listed_rows(browser):
    """The chosen row and its precedents, counted from 0."""
    return [int(text.split()[-1].replace(",", "")) - 1 for text in texts(browser, "#precedents .source")]


def ring(browser):
    """Where the chosen row is in the map."""
    circle = browser.find_element(By.CSS_SELECTOR, "#links .chosen")
    return [float(circle.get_attribute(name)) for name in ("cx", "cy")]


def choose(browser, menu, index):
    Select(browser.find_element(By.ID, menu)).select_by_index(index)


def places(browser):
    return browser.execute_script(
        "return [...document.getElementById('marks').children].map((mark) => mark.getAttribute('transform'))"
    )


def hover(browser, index):
    mark = browser.find_element(By.CSS_SELECTOR, f"#marks path:nth-child({index + 1})")
    browser.execute_script("document.getElementById('plot').scrollIntoView()")
    return ActionChains(browser, duration=0).move_to_element(mark)


def assert_quiet(browser, path):
    assert requests(browser) == [path.as_uri()]
    assert browser.get_log("browser") == []
