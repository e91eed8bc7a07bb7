import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright
from sklearn.neighbors import KNeighborsClassifier

from dagefast import DAGE, AutoLabeler, PGLearn, report
from dagefast.ops.inputs import as_rows
from dagefast.report.page import _PLOT_STYLE
from dagefast.report.plots import embed_in_plane, plot_column_effects
from tests.command import QUICK, dagefast, record
from tests.samples import clusters, digits, hide_labels
from tests.tools import need

HOSTILE = '<script>document.title="ran"</script><img src=x>$\\frac{ 日本'
pytestmark = pytest.mark.filterwarnings("ignore:.*(are unreached|no better than labels alone)")


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def look_at(browser, path):
    """The page, once it is known to fetch nothing and to show every picture."""
    page, requests = browser.new_page(viewport={"width": 420, "height": 800}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.resolve().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
    return page


@pytest.mark.browser
def test_users_text_stays_text(browser, tmp_path):
    x, truth = clusters([0, 1], spread=0.2)
    y = hide_labels(truth, 10)
    y[flipped := np.flatnonzero(y == 0)[0]] = 1
    frame = pd.DataFrame(x, columns=[HOSTILE, "b", "c"])
    frame.assign(note=HOSTILE, kind=np.array([HOSTILE, "_b", ""])[y]).to_csv(
        tmp_path / "t.csv", index=False
    )
    dagefast("train", tmp_path / "t.csv", "--label", "kind", "--out", tmp_path, *QUICK)
    page = look_at(browser, tmp_path / "report.html")
    assert page.locator("script").count() == 0
    assert page.locator("img").count() == page.locator("figure").count() == 5
    sections = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert sections[:4] + sections[-1:] == [
        "verdict",
        "classes",
        "confusions",
        "examples",
        "method",
    ]
    assert "Always answering" in page.locator("#verdict").inner_text()
    assert HOSTILE in page.locator("#uncertain").inner_text()
    assert page.locator("#suspects td").first.inner_text() == str(flipped)
    assert page.locator("#next tr").count() == 21
    assert (
        page.locator("#accuracy b").inner_text() == f"{record(tmp_path)['trust']['accuracy']:.0%}"
    )


@pytest.mark.browser
def test_images_get_thumbnails(browser, samples):
    dagefast("train", "pictures", "--out", "run", "--method", "dage", "--set", "steps=5")
    assert look_at(browser, samples / "run/report.html").locator("#uncertain img").count() == 18


def test_the_plots_and_the_page_come_from_python_too(tmp_path):
    x, _, y = digits(120)
    images = x.reshape(-1, 8, 8)
    model = AutoLabeler(time_limit=1e-9, random_state=0).fit(images, y)
    assert isinstance(figure := report.plot_classes(model), Figure)
    assert sum(bar.get_width() for bar in figure.axes[0].patches) == 120
    report.write_report(model, images, tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count('class="thumbnail"') >= 40
    with pytest.raises(ValueError, match="no estimate"):
        report.plot_accuracy(PGLearn(time_limit=1e-9, random_state=0).fit(x, y))
    with pytest.raises(ValueError, match="no feature weights"):
        report.plot_feature_weights(DAGE(steps=2, random_state=0).fit(x, y))


def test_the_page_lays_a_plot_out_as_savefig_does(tmp_path):
    x, _, y = digits(120)
    model = PGLearn(time_limit=1e-9, random_state=0).fit(x, y)
    report.write_report(model, x, tmp_path / "r.html")
    shown = re.findall(r'svg\+xml;base64,([^"]+)', (tmp_path / "r.html").read_text())
    with rc_context(_PLOT_STYLE):
        figure = report.plot_classes(model)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    assert file.getvalue() in map(base64.b64decode, shown)


def test_the_map_keeps_neighbours_together():
    x, truth, _ = digits(600)
    places = embed_in_plane(as_rows(np.float32(x), "x"))
    assert (
        KNeighborsClassifier().fit(places[::2], truth[::2]).score(places[1::2], truth[1::2]) > 0.85
    )


@pytest.mark.browser
def test_texts_are_readable_and_a_class_with_few_labels_gets_no_percentage(browser, tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(150) % 3
    words = np.array([["bill", "fee", "pay"], ["door", "box", "late"], ["login", "mail", "code"]])
    texts = [f"{' '.join(rng.choice(words[code], 20))} {i}" for i, code in enumerate(truth)]
    table = pd.DataFrame(rng.normal(size=(150, 6)), columns=list("abcdef")).assign(note=texts)
    y = hide_labels(truth, 12)
    y[np.flatnonzero(y == 2)[3:]] = -1
    report.write_report(AutoLabeler(random_state=0).fit(table, y), table, tmp_path / "r.html")
    page = look_at(browser, tmp_path / "r.html")
    assert page.locator("#examples td.text").first.bounding_box()["width"] > 280
    recalls = page.locator("#classes td:last-child").all_inner_texts()
    assert sorted("%" in cell for cell in recalls) == [False, True, True]
    assert any("of 3 (too few to tell)" in cell for cell in recalls)


def test_the_chart_of_columns_is_of_the_whole_model_by_the_users_names():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 3)) * [1, 10, 100], columns=["a", "b", "c"])
    table["plan"] = rng.choice(["free", "team", "pro"], 400)
    y = hide_labels(np.int64(table.plan == "free"), 25)
    model = AutoLabeler(random_state=0).fit(table, y)
    (axes,) = plot_column_effects(model, model.encode(table)).axes
    assert [label.get_text() for label in axes.get_yticklabels()][:1] == ["plan"]
    assert axes.patches[0].get_width() > 0.5


def test_the_chart_of_a_lone_text_has_the_words_that_tell_the_classes():
    rng, telling = np.random.default_rng(0), ["refund", "parcel"]
    truth, fillers = rng.integers(2, size=300), ["the", "my", "please", "today", "order", "help"]
    texts = [" ".join([*rng.choice(fillers, 4), telling[code]]) for code in truth]
    model = AutoLabeler(random_state=0).fit(texts, hide_labels(truth, 15))
    figure = plot_column_effects(model, model.encode(texts))
    assert figure.get_suptitle() == "The words that count most"
    assert {label.get_text() for label in figure.axes[0].get_yticklabels()[:2]} == set(telling)
