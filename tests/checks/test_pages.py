import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from support import CAT, DOG, coco_document, write_image, write_text

NASTY = "<script>document.title='ran'</script>$^$"
QUIET = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
    *("disable-background-networking", "disable-component-update"),
)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        stop = pytest.fail if os.environ.get("ROIKIT_REQUIRE_SHARED") else pytest.skip
        stop("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*QUIET, "no-sandbox") if as_root else QUIET:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture(params=["check", "evaluate"])
def page(request, tmp_path, cli):
    name = "a&amp;'b.jpg"
    write_image(tmp_path / "data" / name, boxes=[CAT[1]])
    document = coco_document({name: [(NASTY, CAT[1])] * 2}, [NASTY, "dog"])
    write_text(tmp_path / "data/instances.json", json.dumps(document))
    results = [own | {"score": 0.9} for own in coco_document({name: [CAT, DOG]})["annotations"]]
    scored = [write_text(tmp_path / "found.json", json.dumps(results))]
    inputs = [*(scored if request.param == "evaluate" else []), tmp_path / "data"]
    assert cli(request.param, *inputs, "--report", tmp_path / "page.html")[0] == 0
    return tmp_path / "page.html"


def test_a_page_holds_no_script_and_no_link(page):
    text = page.read_text(encoding="utf-8")
    assert "<script" not in text
    assert text.count('src="') == text.count('src="data:image/') >= 3


@pytest.mark.slow
def test_a_browser_shows_names_as_text_and_every_picture(browser, page):
    browser.get(page.as_uri())
    text = browser.find_element(By.TAG_NAME, "body").text
    assert browser.title.startswith(("Check of", "Evaluation of"))
    assert NASTY in text
    assert "a&amp;'b.jpg" in text
    assert "duplicate-box (1)" in text or "Likely labelling gaps (1)" in text
    widths = browser.execute_script("return [...document.images].map(own => own.naturalWidth)")
    assert min(widths) > 0
    assert browser.get_log("browser") == []
