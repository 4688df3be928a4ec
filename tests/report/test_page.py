import shutil
import subprocess

import pytest
from PIL import Image

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = "<script>document.title = 'run'</script><i>\"&"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


def opened(study, page):
    study.report(figures=True)
    page.goto((study.folder / "report.html").as_uri())
    return page


def style_of(locator, name):
    return locator.evaluate_all(f"all => all.map(one => getComputedStyle(one).{name})")


def test_the_page_works_offline_and_keeps_labels_as_text(invent, page):
    def outcome(s):
        if (s["attack"], s["defense"]) == ("fang", "fedavg"):
            return "failed"
        return {"final_accuracy": 0.8 if s["defense"] == "fedgram" else 0.2, "tpr": 1.0}

    study = invent(
        outcome,
        {"title": HOSTILE, "rows": ["label_column", "defense"]},
        description=HOSTILE,
        settings={"label_column": HOSTILE, "rounds": 2},
        grid={"attack": ["lie", "fang"], "defense": ["fedavg", "fedgram"]},
        figures={"f": {"title": HOSTILE}},
        inspect=[{"filter": {"attack": "lie", "defense": "fedgram"}}],
    )
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)

    opened(study, page)

    assert [asked for asked in requests if not asked.startswith("data:")] == [page.url]
    assert page.locator("script, i").count() == 1 and page.title() == "mine: Gauntlet report"
    assert page.locator("#answer tbody th span").first.inner_text() == HOSTILE
    assert page.locator("#statuses a").all_inner_texts() == ["3 done", "1 failed"]
    heat = page.locator(".heat td")
    assert heat.all_inner_texts() == [
        *("20.00\n(LIE) [1 failed]", "20.00", "failed"),
        *("80.00\n(LIE)", "80.00", "80.00"),
    ]
    assert len(set(style_of(heat, "backgroundColor"))) == 3
    assert page.locator(".charts polyline.s1").first.get_attribute("points") == "500,600 1000,200"
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)") == [True] * 2
    assert "Rejected 100.0% of the attackers' updates" in page.inner_text("#inspected")

    heat.nth(4).locator("button").click()
    assert "FedGraM, LIE" in page.inner_text("dialog[open]")
    assert page.locator("dialog[open] .plot .s0").get_attribute("points") == "500,600 1000,200"
    page.click("dialog[open] .note a")
    assert page.locator("#inspected h3:target").count() == 1
    assert page.locator("dialog[open]").count() == 0

    for failed in (heat.nth(0), page.locator("#answer td", has_text="failed")):
        failed.locator("button").click()
        said = page.inner_text("dialog[open]")
        assert "Failed after round 1 (out of memory): FedAvg, Fang" in said
        assert "snakemake --cores all --config study=mine.yaml" in said
        page.click("dialog[open] .close")

    with page.expect_download() as started:
        page.click("#answer a:text('CSV')")
    assert started.value.suggested_filename == "mine-table-t.csv"
    assert started.value.path().read_bytes() == (study.folder / "tables/t.csv").read_bytes()
    with page.expect_download() as started:
        page.click("#figures a:text('PDF')")
    assert started.value.path().read_bytes() == (study.folder / "figures/f.pdf").read_bytes()
    assert not complaints


ATTACKS = ["none", "lie", "fang", "min_max", "min_sum", "mpaf", "sign_flip", "label_flip", "ipm"]
ACCURACY = {"fedavg": 0.97, "median": 0.965, "krum": 0.88, "rfa": 0.95, "oracle": 0.97}


def wide_study(invent, defenses=tuple(ACCURACY)):
    def outcome(s):
        falls = {("fedavg", "mpaf"): 0.1, ("median", "fang"): 0.6, ("rfa", "lie"): 0.93}
        return falls.get((s["defense"], s["attack"]), ACCURACY[s["defense"]]) + s["seed"] / 500

    grid = {"attack": ATTACKS, "defense": list(defenses), "seed": [0, 1]}
    table = {"metric": ["final_accuracy", "best_accuracy"], "worst": True}
    return invent(outcome, table, settings={"rounds": 2}, grid=grid)


@pytest.mark.parametrize(
    ("defenses", "against"),
    [(["fedavg", "rfa"], "unattacked FedAvg"), (["rfa"], "its unattacked run")],
)
def test_without_an_oracle_a_heat_map_has_another_control(invent, defenses, against):
    study = wide_study(invent, defenses)
    study.report(figures=True)
    assert f"Points lost against {against}:" in (study.folder / "report.html").read_text()


def test_the_first_screen_has_the_verdict_and_the_table_and_the_keyboard_works(invent, page):
    opened(wide_study(invent), page)
    for width in (1300, 375):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        first = page.locator("#answer td").first.bounding_box()
        assert first["x"] + first["width"] <= width and first["y"] + first["height"] < 700
    assert page.locator("#answer th[scope=col]").first.inner_text() == "Worst case"
    assert "Of 4 defenses, RFA has the highest worst-case" in page.inner_text(".verdict")

    entry = page.locator(".heat td button:visible").last
    entry.focus()
    place = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    box = page.locator("dialog[open]").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 375
    page.keyboard.press("Escape")
    assert page.locator("dialog[open]").count() == 0
    assert entry.evaluate("one => one === document.activeElement")
    assert page.evaluate("scrollY") == place > 0

    names = page.locator(".wide .heat tbody th")
    page.locator(".wide .heat button:text('Worst case')").press("Enter")
    assert names.all_inner_texts() == ["Oracle", "RFA", "Krum", "Median", "FedAvg"]
    worst = page.locator(".wide .heat tbody th + td")
    shades = worst.evaluate_all("all => all.map(td => td.className)")
    assert shades == ["h0", "h2", "h3", "h5", "h5"]  # They lose 0, 4, 9, 37 and 87 points.
    page.keyboard.press("Enter")
    assert names.all_inner_texts() == ["FedAvg", "Median", "Krum", "RFA", "Oracle"]

    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        for name, expected in (("backgroundColor", is_light), ("color", not is_light)):
            (colour,) = style_of(page.locator("body"), name)
            assert (int(colour.removeprefix("rgb(").split(",")[0]) > 128) == expected


def test_sorting_beside_a_paper_keeps_groups_whole(invent, page, tmp_path):
    ours = {"fedavg": 0.5, "median": 0.9, "krum": 0.7}
    theirs = {"fedavg": 51, "median": 85, "krum": 60}
    lines = [f"{name},late_accuracy,{percent}" for name, percent in theirs.items()]
    (tmp_path / "paper.csv").write_text("\n".join(["defense,metric,percent", *lines]))
    study = invent(
        lambda s: {"accuracies": [ours[s["defense"]]] * 2, "final_accuracy": 0.3},
        {"metric": "late_accuracy", "published": True},
        published="paper.csv",
        grid={"attack": ATTACKS[:5], "defense": list(ours)},
    )
    table = opened(study, page).locator("#answer table").first

    def order():
        labels = [text.split() for text in table.locator("tbody th").all_inner_texts()]
        assert [label[-1] for label in labels[:9]] == ["ours", "paper", "difference"] * 3
        assert [label[0] for label in labels[9:]] == ["rank", "mean"]
        (names,) = {tuple(label[0] for label in labels[at:9:3]) for at in range(3)}
        return names

    assert page.inner_text(".verdict").startswith("Misses: 10 of the 15 compared")
    assert table.locator("td.miss").count() == 10 and order() == ("Krum", "Median", "FedAvg")
    table.locator("th button:text('LIE')").click()
    assert order() == ("Median", "Krum", "FedAvg")
    table.locator("th button:text('LIE')").click()
    assert order() == ("FedAvg", "Krum", "Median")


@pytest.fixture
def large(invent):
    """A study with 36 defenses, a table longer than a sheet, and one of 36 columns."""
    defenses = [{"name": "fedgram", "drop": (step + 1) / 100} for step in range(36)]
    grids = {
        "main": {"grid": {"attack": ATTACKS[1:3], "defense": defenses}},
        "wide": {"grid": {"attack": ATTACKS, "lr": [1, 2, 3, 4], "defense": ["krum"]}},
    }
    tables = {
        "long": {"grid": "main", "title": "The long one", "metric": ["final_accuracy", "tpr"]}
        | {"rows": ["metric", "defense"]},
        "wide": {"grid": "wide", "columns": ["defense", "lr", "attack"], "rows": "dataset"},
    }

    def outcome(s):
        share = s["parameters"].get("drop") or s["lr"] / 10 + ATTACKS.index(s["attack"]) / 1000
        return {"final_accuracy": 0.5 + share, "tpr": 0.5}

    return invent(outcome, settings={"rounds": 2}, grids=grids, tables=tables)


def test_a_large_study_stays_legible_on_screen_and_on_paper(large, page, tmp_path):
    curves = opened(large, page).locator(".curves").first
    drawn = curves.locator("figure").first.locator("polyline:not(.off)")
    assert curves.locator("input").count() == 36
    assert len(set(style_of(drawn, "stroke"))) == drawn.count() == 7
    assert "FedGraM (drop=0.36)" in drawn.all_text_contents(), "the best"
    curves.get_by_label("FedGraM (drop=0.02)").press("Space")
    assert "FedGraM (drop=0.02)" in drawn.all_text_contents() and drawn.count() == 8
    every = curves.locator(".key polyline")
    looks = zip(style_of(every, "stroke"), style_of(every, "strokeDasharray"), strict=True)
    assert len(set(looks)) == 36

    for width in (1300, 375):
        page.set_viewport_size({"width": width, "height": 600})
        for section in ("#answer", "#tables"):
            box = page.locator(f"{section} .wide")
            box.locator("td").last.scroll_into_view_if_needed()
            for label in (box.locator("th[scope=col]").last, box.locator("tbody th").last):
                place = label.bounding_box()
                assert -1 <= place["y"] < 600 and 0 <= place["x"] < width

    if not shutil.which("pdftotext"):
        pytest.skip("poppler is not installed")
    folded = page.locator("details:not([open])").count()
    page.emulate_media(color_scheme="dark")
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    assert page.locator("details:not([open])").count() == folded > 0
    command = ["pdftotext", "-layout", tmp_path / "page.pdf", "-"]
    sheets = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\f")
    assert all(word in sheets[1].split("FedGraM")[0] for word in ("The long one", "LIE", "Fang"))
    tables, overviews = "".join(sheets).split("Heat maps and curves")
    numbers = [f"{50 + 10 * lr + at / 10:.2f}" for lr in (1, 2, 3, 4) for at in range(9)]
    assert all(number in tables.split("More tables")[1] for number in numbers)
    assert all(number in overviews for number in numbers), "the folded heat maps"
    number = str(next(at for at, text in enumerate(sheets, 1) if "Points lost" in text))
    command = ["pdftoppm", "-r", "40", "-f", number, "-singlefile", "page.pdf", "sheet"]
    subprocess.run(command, cwd=tmp_path, check=True)
    colours = {colour for _, colour in Image.open(tmp_path / "sheet.ppm").getcolors(10**6)}
    assert {(255, 255, 255), (0x7F, 0, 0)} <= colours
