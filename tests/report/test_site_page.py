"""The site of the shipped atlas, in Chromium."""

import re
from functools import cache

import pytest
from playwright.sync_api import expect

from gpumatrix.conformance.driver_state import CUDA_ERRORS, NVML_ERRORS
from gpumatrix.evaluate.stored_results import whole_atlas
from gpumatrix.inventory.builds import facts_of_builds
from gpumatrix.nvidia.gpu_names import parse_gpu
from gpumatrix.nvidia.machine import Machine
from gpumatrix.report.site.cell_status import cells_of
from gpumatrix.results.merge import merge_results
from gpumatrix.rules import machine

pytestmark = pytest.mark.browser
DRIVER = "driver-unusable"
TRACEBACK = 'Traceback (most recent call last):\n  File "/v/site-packages/torch/__init__.py", line 409, in <module>\n'


@pytest.fixture(scope="module")
def atlas_cells():
    return cells_of(merge_results(whole_atlas()).rows)


def is_refused(result, target):
    return _are_refused(tuple(result.all_builds.items()), result.on, target)


@cache
def _are_refused(builds, platform, target):
    return any(machine.find(facts_of_builds(dict(builds), platform), target))


def square(page, down, across):
    page.get_by_role("columnheader", name=across, exact=True).first.wait_for()
    column = page.locator("#grid thead th").all_inner_texts().index(across)
    row = page.locator("#grid tbody tr").filter(has=page.get_by_role("rowheader", name=down, exact=True))
    return row.locator("td").nth(column).locator("a")


def test_of_the_repairs_for_an_older_gpu_a_square_shows_the_one_that_was_built(visit, atlas_site):
    page = visit(atlas_site)
    page.get_by_label("My GPU is").select_option("V100")
    expect(square(page, "none", "2.22.1")).to_have_text("✚")


def test_a_gpu_narrows_the_grid_and_the_address_shares_the_view(visit, atlas_site):
    page = visit(atlas_site)
    expect(square(page, "2.16.0", "none")).to_have_text("✔")
    page.get_by_label("My GPU is").select_option("GTX 1070")
    expect(square(page, "2.16.0", "none")).to_have_text("⊘")
    expect(square(page, "2.5.1", "2.18.1")).to_have_text("✚")
    square(page, "2.16.0", "none").click()
    expect(page.get_by_role("dialog")).to_contain_text("has no code for compute capability 6.1")

    shared = visit(atlas_site, page.url[page.url.index("#") :])
    expect(shared.get_by_role("dialog")).to_contain_text("Not for your machine")
    shared.keyboard.press("Escape")
    expect(shared.get_by_label("My GPU is")).to_have_value("GTX 1070")
    shared.wait_for_function("!location.hash.includes('cell=')")


@pytest.mark.parametrize(
    ("gpu", "driver"),
    [("6.1", "535.104"), ("6.1", "590"), ("12.0", "550"), ("9.0", "525"), ("8.6", "525.60"), ("", "470")],
)
def test_the_page_refuses_what_recommend_refuses(visit, atlas_site, atlas_cells, gpu, driver):
    page = visit(atlas_site)
    refused = page.evaluate(
        "machine => cells.filter(cell => refusalOf(cell, machine)).map(cell => cell.name)",
        {"capability": gpu, "driver": driver},
    )
    target = Machine((parse_gpu(gpu),) if gpu else (), driver)
    assert refused == [cell.name for cell in atlas_cells if cell.working and is_refused(cell.working, target)]
    assert refused


@pytest.mark.slow
def test_another_build_is_offered_from_the_release_notes_where_the_machine_rules_out_the_default(visit, atlas_site):
    page = visit(atlas_site, "#gpu=RTX 4090&driver=550", permissions=["clipboard-read", "clipboard-write"])
    for release, symbol in {"2.16.0": "⊘", "2.14.1": "◇", "2.10.0": "○"}.items():
        expect(square(page, release, "none")).to_have_text(symbol)
    expect(page.locator(".legend")).to_contain_text(
        "PyTorch's release notes list another (not tested)", use_inner_text=True
    )
    square(page, "2.13.0", "none").click()
    offer = page.get_by_role("dialog").locator("section").first
    expect(offer).to_contain_text("PyTorch release notes (not tested)")
    expect(offer).not_to_contain_text("verified")
    offer.get_by_role("button", name="Copy install command").click()
    assert page.evaluate("navigator.clipboard.readText()").startswith("pip install torch==2.13.0+cu126 ")

    page.keyboard.press("Escape")
    page.get_by_label("My driver is").fill("580")
    square(page, "2.13.0", "none").click()
    expect(page.get_by_role("dialog")).to_contain_text("cpu-verified")
    expect(page.get_by_role("dialog")).not_to_contain_text("Another build")


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "driver"), [("6.1", "535.104"), ("12.0", "570"), ("8.6", "470")])
def test_the_page_offers_the_builds_that_the_package_would(visit, atlas_site, atlas_cells, gpu, driver):
    offered = visit(atlas_site).evaluate(
        "machine => cells.filter(cell => statusOn(cell, machine).key === 'vendor')"
        ".map(cell => [cell.name, otherBuildFor(cell, machine)])",
        {"capability": gpu, "driver": driver},
    )
    target = Machine((parse_gpu(gpu),), driver)
    expected = []
    for cell in (cell for cell in atlas_cells if cell.other_builds and is_refused(cell.working, target)):
        serving = [at for at, other in enumerate(cell.other_builds) if not is_refused(other, target)]
        expected += [[cell.name, at] for at in serving[:1]]
    assert offered == expected != []


def test_a_cell_shows_its_evidence_and_copies_its_texts(visit, atlas_site):
    page = visit(atlas_site, "#cell=py3.11-torch2.5.1-tf2.18.1", permissions=["clipboard-read", "clipboard-write"])
    dialog = page.get_by_role("dialog")
    for words in ("pin-conflict", "With a repair: cpu-verified", "9.3.0.75", "no GPU", "casts:"):
        expect(dialog).to_contain_text(words)
    texts = {
        "install": "pip install --no-deps -r requirements.txt",
        "requirements.txt": "\nnvidia-cudnn-cu12==9.3.0.75\n",
        "lock": "--hash=sha256:",
        "Dockerfile": "FROM ",
        "command to": "--as-of",
    }
    for label, words in texts.items():
        dialog.get_by_role("button", name=f"Copy {label}").last.click()
        assert words in page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize(
    ("line", "code", "hit"),
    [
        ("libcusolver.so.11", "library-not-found", ("none", "2.21.0")),
        (
            "W0000 Could not load dynamic library 'libcusolver.so.11'; dlerror: no such file",
            "library-not-found",
            ("none", "2.21.0"),
        ),
        ("UserWarning: Failed to initialize NumPy: _ARRAY_API not found", "numpy-abi", ("2.2.2", "none")),
    ],
)
def test_a_pasted_error_finds_its_cells(visit, atlas_site, line, code, hit):
    page = visit(atlas_site)
    page.get_by_label("I got this error").fill(line)
    expect(page.locator("#found [data-code]").first).to_contain_text(code)
    expect(square(page, "2.8.0", "2.20.0")).to_have_text("·")
    expect(square(page, *hit)).not_to_have_text("·")
    page.locator("#found details").first.evaluate("details => details.open = true")
    page.locator("#found ul a").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(code)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("RuntimeError: CUDA error: no kernel image is\n   available for execution on the device", ["gpu-unsupported"]),
        (TRACEBACK + "ImportError: /v/_C.so: undefined symbol: _ZN3c104impl3cow", ["binary-mismatch"]),
        ("\x1b[31mNVIDIA-SMI has failed because it couldn\u2019t\x1b[0m communicate with the NVIDIA driver", [DRIVER]),
        ("ImportError: libcuda.so.1: cannot open shared object file", [DRIVER, "library-not-found"]),
        (
            "Segmentation fault\nLoaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0.",
            ["cudnn-too-old", "import-crash"],
        ),
        (
            "nvcc fatal   : Unsupported gpu architecture 'compute_120'\nninja: build stopped: subcommand failed.",
            ["toolchain-mismatch", "build-failed"],
        ),
        ("g++: error: unrecognized command-line option \u2018-std=c++20\u2019", ["toolchain-mismatch"]),
        ("OSError: CUDA_HOME environment variable is not set. Please set it", ["toolchain-missing"]),
        ("torch.cuda.is_available() returns False", ["cpu-only-build"]),
        (TRACEBACK + "KeyError: 'labels'", []),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", []),
    ],
)
def test_a_pasted_text_leads_to_its_causes_or_says_that_it_has_none(shared_page, text, codes):
    shared_page.get_by_label("I got this error").fill(text)
    shared_page.evaluate("showing")
    assert [one.get_attribute("data-code") for one in shared_page.locator("#found [data-code]").all()] == codes
    assert ("Nothing matches" in shared_page.inner_text("#found")) == (not codes)
    assert "q=" not in shared_page.url


# What CUDA 12.8's runtime calls each error, and how it describes it.
CUDA_TEXTS = {
    34: ("cudaErrorStubLibrary", "CUDA driver is a stub library"),
    102: ("cudaErrorDeviceNotLicensed", "device doesn't have valid Grid license"),
    214: ("cudaErrorECCUncorrectable", "uncorrectable ECC error encountered"),
    304: ("cudaErrorOperatingSystem", "OS call failed or operation not supported on this OS"),
    802: ("cudaErrorSystemNotReady", "system not yet initialized"),
    803: ("cudaErrorSystemDriverMismatch", "system has unsupported display driver / cuda driver combination"),
    804: ("cudaErrorCompatNotSupportedOnDevice", "forward compatibility was attempted on non supported HW"),
    805: ("cudaErrorMpsConnectionFailed", "MPS client failed to connect to the MPS control daemon or the MPS server"),
    806: ("cudaErrorMpsRpcFailure", "the remote procedural call between the MPS server and the MPS client failed"),
    807: ("cudaErrorMpsServerNotReady", "MPS server is not ready to accept new MPS client requests"),
    808: ("cudaErrorMpsMaxClientsReached", "the hardware resources required to create MPS client have been exhausted"),
    809: (
        "cudaErrorMpsMaxConnectionsReached",
        "the hardware resources required to support device connections have been exhausted",
    ),
    810: ("cudaErrorMpsClientTerminated", "the MPS client has been terminated by the server"),
    999: ("cudaErrorUnknown", "unknown error"),
}
NVML_TEXTS = {
    4: "Insufficient Permissions",
    9: "Driver Not Loaded",
    15: "GPU is lost",
    18: "Driver/library version mismatch",
    999: "Unknown Error",
}
TORCH_START = (
    "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices()"
    " that might have already set an error? Error"
)


def first_advice(page, text):
    return page.evaluate("async text => (await causesOf(text))[0]?.advice ?? ''", text)


@pytest.mark.parametrize("text", ["CUDA unknown error", "RuntimeError: CUDA unknown error", "CUDA_ERROR_UNKNOWN: x"])
def test_cudas_unknown_error_leads_to_the_cure_that_doctor_gives(shared_page, text):
    shared_page.get_by_label("I got this error").fill(text)
    shared_page.evaluate("showing")
    assert "modprobe -r nvidia_uvm" in shared_page.inner_text("#found")


def test_the_search_finds_every_driver_error_that_doctor_knows(shared_page):
    cures = {f"{TORCH_START} 2: out of memory": CUDA_ERRORS[2][1]}
    cures["failed call to cuInit: CUDA_ERROR_OUT_OF_MEMORY: out of memory"] = CUDA_ERRORS[2][1]
    cures["cupy.cuda.runtime.CUDARuntimeError: cudaErrorNoDevice: no CUDA-capable device is detected"] = "GPU"
    for number in CUDA_ERRORS.keys() - {2, 100}:
        name, description = CUDA_TEXTS[number]
        texts = (f"{TORCH_START} {number}: {description}", f"RuntimeError: CUDA error: {description}", f"got {name}")
        cures |= dict.fromkeys(texts, CUDA_ERRORS[number][1])
    for number, (_, cure) in CUDA_ERRORS.items():
        cures[f"driver-unusable: … (cuInit returned {number})."] = cure
    for number, (_, cure) in NVML_ERRORS.items():
        cures[f"Failed to initialize NVML: {NVML_TEXTS[number]}"] = cure
        cures[f"driver-unusable: … (nvmlInit returned {number})."] = cure
    assert [text for text, cure in cures.items() if cure not in first_advice(shared_page, text)] == []
    for full in ("out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "RuntimeError: CUDA error: out of memory"):
        assert "ulimit" not in first_advice(shared_page, full)


def test_a_line_that_only_looks_like_an_error_is_told_apart_and_hides_no_cause(shared_page):
    noise = "E cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN\n"
    for text, causes in ((noise, 0), (noise + "Cannot dlopen some GPU libraries.", 1)):
        shared_page.get_by_label("I got this error").fill(text)
        shared_page.evaluate("showing")
        assert shared_page.inner_text("#found").count("is harmless") == 1
        assert shared_page.locator("#found [data-code]").count() == causes


def test_a_question_with_no_answer_links_to_the_release_that_says_why(visit, atlas_site):
    page = visit(atlas_site)
    page.get_by_label("My GPU is").select_option("GH200")
    page.get_by_label("I want").select_option("tensorflow")
    page.locator("#answer").get_by_role("link", name="TensorFlow").click()
    expect(page.locator("main")).to_contain_text("cpu-only-build")


def test_a_cause_that_only_other_grids_show_leaves_this_one_whole(shared_page):
    shared_page.get_by_label("I got this error").fill("ImportError: libcudnn.so.8: cannot open shared object file")
    shared_page.evaluate("showing")
    assert shared_page.locator("#grid a:not(.absent)").count()


def test_a_framework_has_grids_by_cuda_by_cudnn_and_by_gpu(visit, atlas_site):
    page, working, failing = visit(atlas_site), re.compile("[✔○]"), re.compile("[✖△]")
    page.get_by_label("On Python").select_option("3.12")  # which no step is on
    page.get_by_role("button", name="torch by CUDA").click()
    expect(square(page, "2.8.0", "12.6")).to_have_text(working)
    expect(square(page, "2.8.0", "12.5")).to_have_text(failing)
    page.get_by_role("button", name="TensorFlow by cuDNN").click()
    expect(page.locator("#grid caption")).to_contain_text("TensorFlow down")
    square(page, "2.18.1", "9.2").click()
    expect(page.get_by_role("dialog")).to_contain_text("cudnn-too-old")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="torch by GPU").click()
    expect(page.get_by_label("2.16.0, 12.0: ")).to_have_text(working)
    page.get_by_label("2.16.0, 7.0: not for this machine").click()
    expect(page.get_by_role("dialog")).to_contain_text("no code for compute capability 7.0")


def test_nothing_is_said_to_work_on_a_machine_that_nothing_ran_on(visit, atlas_site):
    page = visit(atlas_site, "#gpu=T4&driver=580")
    expect(page.locator("#status")).to_contain_text("None ran on a GPU like yours")
    expect(page.locator("#answer")).to_contain_text("It has not been run on a GPU like yours")
    assert not re.search(r"works? on (this|your)", page.inner_text("main"))


def test_each_pair_of_frameworks_has_its_grid(visit, atlas_site):
    page = visit(atlas_site)
    expect(page.get_by_role("button", name="torch and TensorFlow")).to_have_attribute("aria-pressed", "true")
    expect(square(page, "none", "none")).to_have_count(0)
    page.get_by_role("button", name="torch and JAX").click()
    expect(page.locator("#grid caption")).to_have_text("torch down, JAX across")
    square(page, "none", "0.10.2").click()
    expect(page.get_by_role("dialog")).to_contain_text("jax[cuda12]==0.10.2")


def test_other_axes_and_the_keyboard(visit, atlas_site):
    page = visit(atlas_site, "#rows=python&columns=cuda")
    expect(page.locator("#grid caption")).to_have_text("Python down, CUDA across")
    square(page, "3.12", "12.8").focus()
    page.keyboard.press("ArrowDown")
    expect(square(page, "3.11", "12.8")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#evidence-title")).to_contain_text("py3.11")


def test_a_phone_needs_no_sideways_scrolling_and_dark_is_dark(visit, atlas_site):
    page = visit(atlas_site, viewport={"width": 390, "height": 800}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_compilers_square_shows_its_reason_on_a_phone_without_scripts(visit, atlas_site):
    page = visit(atlas_site, viewport={"width": 390, "height": 800}, java_script_enabled=False)
    page.get_by_role("link", name="nvcc by gcc").click()
    reason = page.get_by_text("nvcc 12.3 accepts gcc up to 12, not gcc 14.")
    expect(reason).to_be_hidden()
    page.get_by_label("nvcc 12.3 with gcc 14: predicted to fail").click()
    expect(reason).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_without_scripts_a_square_leads_to_its_reason(visit, atlas_site):
    page = visit(atlas_site, java_script_enabled=False)
    square(page, "none", "2.21.0").click()
    expect(page.locator("tr:target")).to_contain_text("libcusolver.so.11")
