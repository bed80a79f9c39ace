"""The site's first load and its filters, in Chromium, with 500 and 5,000 cells. The cells are made up."""

import shutil
import statistics
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Browser, sync_playwright

from gpumatrix.model.result import Results
from gpumatrix.report.site.publish import publish
from gpumatrix.results import atlas

# From the event to the frame that shows its effect.
TIMED_FILTER = """async ([name, value]) => {
  const field = document.getElementById("filters").elements[name];
  const started = performance.now();
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - started;
}"""
FILTERS = [("gpu", "GTX 1070"), ("driver", "470"), ("python", "3.11"), ("q", "libcusolver.so.11")]


def made_up(torches: int, tensorflows: int, pythons: int) -> Results:
    """The atlas's own results, under other names and versions."""
    real = atlas.shipped(atlas.PREDICTIONS)[0].rows
    rows = []
    for number in range(torches * tensorflows * pythons):
        versions = {
            "torch": f"2.{number % torches}",
            "tensorflow": f"2.{number // torches % tensorflows}",
            "python": f"3.{11 + number // torches // tensorflows}",
        }
        like = real[number % len(real)]
        rows.append(like.model_copy(update={"name": f"cell-{number}", "installed": like.installed | versions}))
    return Results(rows=tuple(rows))


def measure(browser: Browser, site: Path) -> tuple[int, float]:
    """The bytes of the first load, and the slowest filter's median time."""
    page, loaded = browser.new_page(), []
    page.on("request", lambda request: loaded.append(Path(urlsplit(request.url).path)))
    page.goto((site / "index.html").as_uri(), wait_until="networkidle")
    size = sum(file.stat().st_size for file in loaded if file.is_file())
    page.evaluate("loadData('search').then(() => null)")  # the first search also fetches its texts
    medians = [
        statistics.median(page.evaluate(TIMED_FILTER, [name, text]) for _ in range(5) for text in (value, ""))
        for name, value in FILTERS
    ]
    return size, max(medians)


def main() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for shape in ((10, 10, 5), (40, 25, 5), (100, 50, 1)):
            with tempfile.TemporaryDirectory(prefix="gpumatrix-bench-") as name:
                results = made_up(*shape)
                publish(results, Path(name), "Made-up results")
                size, milliseconds = measure(browser, Path(name))
            squares = shape[0] * shape[1]
            print(f"{len(results.rows)} cells in {squares} squares: {size / 1e6:.2f} MB, {milliseconds:.0f} ms")


if __name__ == "__main__":
    main()
