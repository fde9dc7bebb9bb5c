"""Drives the report in Chromium, at a desktop's width and a phone's. Run `cargo build` first."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

IXBUILD = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")) / "debug/ixbuild"
MARKUP = "<img src=x></script><a href=y>"

SERVE = """\
ms=$(( (10 + CONC * 4 / GPUS_USED) * $(cat cost) / 100 ))
echo "{\\"latency_ms\\": $ms, \\"tokens_per_second\\": $((CONC * 100000 / ms)), \\"peak_mb\\": 1234.${CONC}1}" >result.json
"""
THREE_KEYS = f"""\
b200:
  bench: serve
  scenarios: {{ matrix: [{{ conc: [1, 2, 4, 8], gpus-used: [1, 2] }}] }}
  exclude: [{{ conc: 8, gpus-used: 2, skip: too large }}]
gb200:
  bench: serve
  note: '{MARKUP}'
  scenarios: {{ matrix: [{{ conc: [1, 2, 4, 8], gpus-used: 4 }}] }}
parse:
  bench: parse
  scenarios: {{ matrix: [{{ python: ["3.9", "3.10", "3.11"] }}] }}
"""


def sweep(folder, files, *steps):
    """Commits the files, runs each step in bash, and gives the address of the report."""
    files = {"configs/ixbuild.yaml": "command: bash $BENCH.sh\noutputs: ['result.*']\n", **files}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    commit = "git add -A && git -c user.name=A -c user.email=a@example.test commit -qm"
    script = ["git init -q -b main", f"{commit} First", "ixbuild run -j 2", *(step.replace("COMMIT", commit) for step in steps)]
    path = f"{IXBUILD.parent}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", "\n".join([*script, "ixbuild report --out report.html"])], cwd=folder,
                          env={"PATH": path, "HOME": str(folder)}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    parse = f'printf \'case,ms\\n"{MARKUP}",5\\na_benchmark_with_a_long_name,%s\\n\' "${{PYTHON#3.}}" >result.csv\n'
    files = {"configs/all-master.yaml": THREE_KEYS, "serve.sh": SERVE, "parse.sh": parse, "cost": "100"}
    steps = ["echo 150 >cost; COMMIT 'Slow down'; ixbuild run", "git switch -qc topic; echo 200 >cost; ixbuild run"]
    return sweep(tmp_path_factory.mktemp("small"), files, *steps)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    keys = "".join(f"key{number}: {{ bench: rows, scale: {number + 1}, scenarios: {{ matrix: [{{ tp: 1 }}] }} }}\n" for number in range(200))
    rows = "{ echo conc,ms; for conc in {1..10}; do echo $conc,$((conc * SCALE)).5; done; } >result.csv\n"
    return sweep(tmp_path_factory.mktemp("large"), {"configs/all-master.yaml": keys, "rows.sh": rows})


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, address):
        self.browser.get("about:blank")
        self.browser.get(address)
        return self.drawn()

    def drawn(self):
        """Waits for the charts, and gives the milliseconds since the page was asked for."""
        return int(WebDriverWait(self.browser, 60, 0.05).until(lambda _: self.value("document.body.dataset.drawn")))

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def one(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(it => !it.closest('[hidden]')).map(it => it.textContent)"
        return self.browser.execute_script(script, selector)

    def click(self, selector):
        self.one(selector).click()
        self.drawn()

    def pick(self, name, value):
        Select(self.one(f"#pick-{name}")).select_by_value(value)
        self.drawn()

    def lines(self):
        """The values of each line that is not from before the change."""
        traces = self.value("document.getElementById('chart').data")
        return {trace["name"]: list(zip(trace["x"], trace["y"])) for trace in traces if trace["opacity"] != 0.4}

    def point_at_a_dot(self):
        dot = self.one("#chart .point")
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", dot)
        return ActionChains(self.browser).move_to_element(dot)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync",
             "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as browser:
        yield browser


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
def page(browser, request):
    size = {"width": request.param, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    yield (page := Page(browser))
    assert page.value("document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []


def test_it_opens_with_a_line_for_each_benchmark_and_names_what_it_cannot_plot(page, small):
    page.open(small)
    assert page.texts("#overview td:first-child")[:2] == ["b200", "gb200"]
    assert page.value("new Set([...document.querySelectorAll('#overview tbody tr')].map(row => row.offsetHeight)).size") == 1
    assert "worse" in page.texts("#overview td.Worse")[0]
    assert any("too large" in text and "skipped" in text for text in page.texts("details tr"))
    assert page.texts("#chart .ytitle, #chart .xtitle") == ["Concurrency", "Latency (ms)"]
    assert list(page.lines()) == ["b200, gpus-used 1", "b200, gpus-used 2", "gb200"]


def test_a_dot_gives_its_job_and_then_its_history(page, small):
    page.open(small + "#line=gb200")
    page.point_at_a_dot().perform()
    label = WebDriverWait(page.browser, 10).until(lambda _: page.texts("#chart .hovertext"))[0]
    assert "gb200/" in label and "Latency (ms): " in label and "1 sample" in label
    page.point_at_a_dot().click().perform()
    WebDriverWait(page.browser, 10).until(lambda _: len(page.texts("#timeline .legendtext")) == 1)
    assert "Slow down" in page.texts("#steps td")


def test_pickers_the_legend_and_the_filter_live_in_the_address(page, small):
    page.open(small)
    page.pick("x", "latency_ms")
    page.pick("y", "tokens_per_second")
    assert page.lines()["gb200"] == [(22, 4545), (24, 8333), (28, 14285), (36, 22222)] == page.lines()["frontier"]
    page.pick("y-per", "param.gpus-used")
    page.one("#filter").send_keys("b200")
    page.drawn()
    assert page.texts("#overview td:first-child") == ["b200"]
    page.click("#legend button:nth-child(2)")
    page.click("[id='param.conc'] summary")
    page.click("[id='param.conc=2']")
    view = page.lines()
    assert view["b200, gpus-used 2"] == [(28, 3571)] and len(view) == 2
    page.open(page.browser.current_url)
    assert page.lines() == view


def test_versions_are_labels_and_text_stays_text(page, small):
    page.open(small)
    page.click("#overview a[data-key=parse]")
    page.pick("x", "param.python")
    assert page.texts("#chart .xtick") == ["3.9", "3.10", "3.11"]
    page.open(small + "#filter=parse&x=param.row")
    assert MARKUP in "".join(page.texts("#chart .ytick"))
    assert page.texts("img, [href=y], svg a") == []


def test_tables_sort_by_number_and_tell_close_values_apart(page, small):
    page.open(small + "#y=peak_mb&line=gb200")
    page.click("#values summary")
    WebDriverWait(page.browser, 10).until(lambda _: page.texts("#values th"))
    for _ in range(2):
        page.click("#values th:nth-child(4) button")
    assert page.texts("#values td:nth-child(4)")[::2] == ["1234.81", "1234.41", "1234.21", "1234.11"]


def test_it_follows_a_dark_theme(page, small):
    backgrounds = []
    for scheme in ("dark", "light"):
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        page.open(small)
        backgrounds.append(page.value("[document.body, document.querySelector('#chart svg')].map(it => getComputedStyle(it).backgroundColor)"))
    assert backgrounds == [["rgb(20, 24, 31)"] * 2, ["rgb(255, 255, 255)"] * 2]


def test_two_hundred_keys_share_one_chart_and_differ_in_style(page, large):
    print(f"2,000 points were drawn after {page.open(large)} ms")
    assert len(page.texts("#overview tbody tr")) == 200 and len(page.texts("#chart .point")) == 2000
    styles = page.value("document.getElementById('chart').data.map(({line, marker}) => line.color + line.dash + marker.symbol[0])")
    assert len(set(styles)) == 200
    page.click("#overview a[data-key=key10]")
    assert page.lines() == {"key10": [(conc, conc * 11 + 0.5) for conc in range(1, 11)]}
