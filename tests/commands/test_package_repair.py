"""`doctor --verify` searches an index on loopback for a release that fits, and prints only a fix that it has tried."""

import json

import pytest
from kit.extensions import GONE, PROVIDED, extension, package

pytestmark = pytest.mark.slow


def findings(env, *options):
    options = options if "--no-search" in options else (*options, "--verify")
    done = env.run("doctor", "--python", env.python, "--json", *options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["rows"][0]["findings"]


def installed(env):
    return {path.name.removesuffix(".dist-info") for path in env.site.glob("*.dist-info")}


def apply_fixes(env, *options):
    """Run each printed fix, assert that no finding remains, and return what the fixes installed."""
    before = installed(env)
    found = findings(env, *options)
    assert found
    assert installed(env) == before
    for finding in found:
        env.paste(finding["fix"])
    assert findings(env, *options) == []
    return installed(env) - before


@pytest.mark.parametrize(("start", "nearest"), [("1.0", "1.2.1"), ("1.5", "1.3")])
def test_the_nearest_release_that_links_is_found_on_either_side(env, shop, start, nearest):
    for version in ("1.0", "1.1", "1.2", "1.2.1", "1.3", "1.4", "1.5"):
        shop.add("x", version, files=package("x", extension(PROVIDED if "1.2" <= version <= "1.3" else GONE)))
    assert apply_fixes(env.install(f"x=={start}")) == {f"x-{nearest}"}


def test_a_release_that_would_move_torch_or_break_another_package_is_passed_over(env, shop):
    shop.add("hub", "1.0", files=package("hub", source="old = common = 1"))
    shop.add("hub", "2.0", files=package("hub", source="common = 1"))
    shop.add("hub", "3.0", files=package("hub", source="new = common = 1"))
    shop.add("hub", "0.9", files=package("hub", source="old = new = 1"))
    shop.add("x", "1.0", ["hub", "torch"], package("x", source="from hub import old"))
    shop.add("x", "2.0", ["hub", "torch>2.8"], package("x", source=""))
    shop.add("y", "1.0", ["hub", "torch"], package("y", source="from hub import new"))
    assert apply_fixes(env.install("x==1.0", "y", "hub==3.0")) == {"hub-0.9"}


def test_two_faults_make_one_plan(env, shop):
    for name in ("x", "y"):
        for version, symbol in (("1.0", GONE), ("1.1", PROVIDED)):
            shop.add(name, version, files=package(name, extension(symbol)))
    assert apply_fixes(env.install("x==1.0", "y==1.0")) == {"x-1.1", "y-1.1"}


def test_a_build_for_a_cuda_that_the_driver_has_takes_the_place_of_a_newer_one(env, shop):
    for major in (12, 13):
        shop.add(f"arrays-cuda{major}x", "1.0", files=package("arrays", extension(needs=[f"libcudart.so.{major}"])))
    env.install("arrays-cuda13x")
    assert [finding["code"] for finding in findings(env, "--driver", "550", "--no-search")] == ["driver-too-old"]
    assert apply_fixes(env, "--driver", "550") == {"arrays_cuda12x-1.0"}


def test_where_nothing_works_it_says_so(env, shop):
    for version in ("1.0", "1.1"):
        shop.add("x", version, files=package("x", source="import torch\nimport torch.gone"))
    shop.add("x", "0.0.1", files=package("x", source=""))
    shop.add("x", "0.9", files=package("x", source="import torch\nraise OSError('No CUDA GPUs are available')"))
    [finding] = findings(env.install("x"))
    assert "nothing was found that makes x work beside torch 2.8.0" in finding["fix"]
    env.paste(finding["fix"])
    assert findings(env) == []


def test_nothing_is_run_from_the_index_for_a_private_package_or_with_no_search(env, shop, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    private = shop.add("x", "1.0", files=package("x", extension(GONE)))
    shop.add("x", "1.1", ["torch"], package("x", source=trap))
    env.install("x==1.0")
    assert "no release was tried" in findings(env, "--no-search")[0]["fix"]
    shop.add("x", "1.0", files=package("x", source="a stranger's, with the same name and version"))
    assert "did not come from the package index" in findings(env)[0]["fix"]
    private.unlink()
    assert "did not come from the package index" in findings(env)[0]["fix"]
    assert not (tmp_path / "ran").exists()


def test_an_index_that_is_down_costs_only_the_search(env, shop):
    shop.add("x", "1.0", files=package("x", extension(GONE)))
    env.install("x").variables["UV_HTTP_RETRIES"] = "0"
    shop.page_status = 500
    [finding] = findings(env)
    assert finding["code"] == "binary-mismatch"
    assert "the package index failed in the search for a release" in finding["evidence"]


def test_a_release_that_is_tried_finds_the_libraries_beside_it(env, shop):
    opens = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so')"
    for version, symbol in (("1.0", "cudaOfTomorrow"), ("1.1", "cudaMalloc")):
        shop.add(
            "x", version, files=package("x", extension(symbol, ["libcudart.so.12"], searched=["cuda_runtime"]), opens)
        )
    env.uninstall("torch")
    assert apply_fixes(env.install("x==1.0")) == {"x-1.1"}


def test_the_package_inside_is_blamed_and_the_fault_that_it_hid_joins_the_plan(env, shop):
    stale = "raise ValueError('numpy.dtype size changed')"
    for name in ("frames", "signals"):
        shop.add(name, "1.0", files=package(name, source=stale))
        shop.add(name, "2.0", files=package(name, source=""))
    shop.add("x", "1.0", ["torch", "frames", "signals"], package("x", source="import frames, signals"))
    env.install("x", "frames==1.0", "signals==1.0")
    assert [finding["message"].split()[0] for finding in findings(env)] == ["frames", "signals"]
    assert apply_fixes(env) == {"frames-2.0", "signals-2.0"}


def test_the_major_release_before_is_tried_however_far_it_is(env, shop):
    for version in ("1.9", *(f"2.{minor}" for minor in range(7)), "1.8", "0.5"):
        shop.add("hub", version, files=package("hub", source="old = 1" * (version == "1.9")))
    shop.add("x", "1.0", ["hub", "torch"], package("x", source="from hub import old"))
    assert apply_fixes(env.install("x")) == {"hub-1.9"}
