import json

import pytest
from selenium.webdriver.common.by import By

from support import CAT, DOG, coco_document, write_image, write_text

HTML_NAME = "<script>document.title='ran'</script>$^$"


@pytest.fixture(params=["check", "evaluate"])
def report(request, tmp_path, cli):
    name = "a&amp;'b.jpg"
    write_image(tmp_path / "data" / name, boxes=[CAT[1]])
    document = coco_document({name: [(HTML_NAME, CAT[1])] * 2}, [HTML_NAME, "dog"])
    write_text(tmp_path / "data/instances.json", json.dumps(document))
    annotations = coco_document({name: [CAT, DOG]})["annotations"]
    results = [annotation | {"score": 0.9} for annotation in annotations]
    result_files = [write_text(tmp_path / "results.json", json.dumps(results))]
    inputs = [*(result_files if request.param == "evaluate" else []), tmp_path / "data"]
    assert cli(request.param, *inputs, "--report", tmp_path / "report.html")[0] == 0
    return tmp_path / "report.html"


def test_a_report_holds_no_script_and_no_link(report):
    text = report.read_text(encoding="utf-8")
    assert "<script" not in text
    assert text.count('src="') == text.count('src="data:image/') >= 3


@pytest.mark.slow
def test_a_browser_shows_names_as_text_and_every_image(browser, report):
    browser.get(report.as_uri())
    text = browser.find_element(By.TAG_NAME, "body").text
    assert browser.title.startswith(("Check of", "Evaluation of"))
    assert HTML_NAME in text
    assert "a&amp;'b.jpg" in text
    assert "duplicate-box (1)" in text or "Likely labelling gaps (1)" in text
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert min(widths) > 0
    assert browser.get_log("browser") == []
