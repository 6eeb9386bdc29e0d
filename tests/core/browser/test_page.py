"""The page in Chromium."""

import sys

import pytest
from selenium.webdriver import ActionChains, Keys

import zoo
from support import small, wait_until


@pytest.fixture(scope="module")
def gallery():
    with zoo.enjoy() as page:
        yield page.url


def find(browser, selector):
    return browser.find_element("css selector", selector)


def texts(browser, selector):
    return browser.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)


def step(browser):
    return int(find(browser, "#step").text or 0)


def choose(browser, url, words):
    browser.get(url)
    wait_until(lambda: texts(browser, ".card"))
    find(browser, "#filter").send_keys(words)
    assert len(texts(browser, ".card")) == 1
    find(browser, ".card").click()


def fits(browser):
    return browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_a_model_plays_and_can_be_paused_stepped_and_taken_over(browser, gallery):
    choose(browser, gallery, "acrobot epo")
    wait_until(lambda: step(browser) > 3)
    find(browser, "#play").click()
    paused = step(browser)
    find(browser, "#back").click()
    find(browser, "#back").click()
    assert step(browser) == paused - 2
    find(browser, "#forward").click()
    wait_until(lambda: step(browser) == paused - 1)
    assert len(texts(browser, ".bar")) == 3 and find(browser, "#value").text

    find(browser, "#take-over").click()
    assert len(texts(browser, "#pad button")) == 3
    wait_until(lambda: step(browser) > paused + 2)
    find(browser, "#views button:nth-child(2)").click()
    wait_until(lambda: len(texts(browser, "#screens figcaption")) == 4)
    assert not find(browser, "#message").is_displayed()
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(one => one.name)")
    assert all(address.startswith(gallery) for address in fetched)


def test_the_keys_move_in_a_world_that_waits(browser, gallery):
    choose(browser, gallery, "CliffWalking-v1")
    wait_until(lambda: step(browser) > 0)
    find(browser, "#take-over").click()
    find(browser, "#again").click()
    wait_until(lambda: step(browser) == 0 and find(browser, "#status").text == "")
    ActionChains(browser).send_keys(Keys.ARROW_RIGHT).perform()  # Over the cliff, where the model never goes.
    wait_until(lambda: find(browser, "#return").text == "-100")


def test_a_visitor_plays_a_game_at_a_phones_width(browser, gallery):
    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(gallery)
    wait_until(lambda: texts(browser, ".card"))
    assert fits(browser)
    choose(browser, gallery, "tictactoe")
    wait_until(lambda: texts(browser, "#views button"))
    find(browser, "#views button:nth-child(2)").click()
    wait_until(lambda: find(browser, "#status").text.startswith("you against the model"))
    assert fits(browser) and len(texts(browser, "#pad button:enabled")) == 9
    find(browser, "#pad button:enabled").click()
    wait_until(lambda: len(texts(browser, "#pad button:enabled")) == 7)
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_run_in_progress_shows_and_its_name_stays_text(browser, gallery):
    name = "&lt;b&gt;" if sys.platform == "win32" else "&lt;b&gt; <img src=x>"  # Windows has no < in names.
    seen = []

    def look(cycle):
        browser.get(gallery)
        wait_until(lambda: texts(browser, ".card"))
        seen.extend(texts(browser, "#runs .card"))

    small("ppo", "CartPole-v1", steps=200, num_envs=4).train(out=f"runs/{name}", callback=look)
    assert any("training" in card and name in card for card in seen), seen
    assert not texts(browser, "img[src=x]")
