"""How old `recommend` says that its data is, and a newer atlas from a site."""

import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kit.project import Project
from kit.results import result

from gpumatrix.advise.recommend.atlas_source import atlas_sources
from gpumatrix.errors import InputError, MachineError
from gpumatrix.model.platforms import LINUX, WINDOWS
from gpumatrix.model.result import Build, Results
from gpumatrix.results.atlas.published import published

ASK = ("recommend", "--offline", "--gpu", "T4", "--torch", "latest")


def publish(folder, day):
    builds = {"torch": Build(version="9.0.0", cuda="12.8", cudnn_loaded="9.10", cubins=("75",))}
    row = result("predicted-ok", python="3.11", torch="9.0.0", pins={"torch": "9.0.0"}, builds=builds)
    row = row.changed(lock=row.lock.model_validate({**row.lock.model_dump(), "as_of": day}))
    (folder / "atlas.json").write_text(published([Results(rows=(row,))]))


@pytest.fixture
def site(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_it_gives_its_datas_age_and_answers_from_a_newer_site(tmp_path, site):
    project = Project(tmp_path)
    assert re.search(r"up to [\d-]{10} \((today|\d+ days? ago)\)\. --atlas SITE loads newer", project.run(*ASK).stdout)
    publish(tmp_path, "2999-01-01")
    document = json.loads(project.run(*ASK, "--atlas", site, "--json").stdout)
    assert document["atlas"] == {"as_of": "2999-01-01", "age_days": 0, "site": site}
    assert document["rows"][0]["install"] == "pip install torch==9.0.0 numpy"


@pytest.mark.parametrize("ending", ["/", "/index.html#gpu=T4", "/#gpu=T4", "/atlas.json"])
def test_any_of_the_sites_addresses_will_do(tmp_path, site, ending):
    publish(tmp_path, "2999-01-01")
    assert atlas_sources([LINUX], site + ending, print)[LINUX].as_of.year == 2999


def test_an_older_atlas_and_one_without_the_platform_are_skipped_with_a_message(tmp_path):
    publish(tmp_path, "2020-01-01")
    said = []
    assert [source.site for source in atlas_sources([LINUX, WINDOWS], str(tmp_path), said.append).values()] == [
        None,
        None,
    ]
    assert ("older" in said[0], "nothing for Windows" in said[1]) == (True, True)


def test_a_place_that_holds_no_atlas_is_named(tmp_path, site):
    with pytest.raises(MachineError, match="404"):
        atlas_sources([LINUX], site, print)
    with pytest.raises(InputError, match="nor a URL that starts with"):
        atlas_sources([LINUX], "example.org/site", print)
    (tmp_path / "atlas.json").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match=f"^{site}/atlas.json"):
        atlas_sources([LINUX], site, print)


def test_a_damaged_atlas_is_named_with_advice_about_atlases(tmp_path):
    (tmp_path / "atlas.json").write_text('{"format_version": 1, "rows": [')
    with pytest.raises(InputError, match=r"(?s)atlas\.json.*report --atlas"):
        atlas_sources([LINUX], str(tmp_path), print)


@pytest.mark.parametrize(("version", "status"), [("2.55", 2), ("2.7.0", 1)])
def test_a_release_that_does_not_exist_is_bad_input_and_an_older_patch_is_not(tmp_path, version, status):
    done = Project(tmp_path).run(*ASK[:-1], version, status=status)
    assert ("is not a known release" in done.stderr) == (status == 2)


@pytest.mark.parametrize(("gpu", "driver"), [("Tesla K80", "470"), ("GTX 1070 Ti", "418")])
def test_an_old_machine_has_an_answer_for_torch_and_for_tensorflow(tmp_path, gpu, driver):
    done = Project(tmp_path).run("recommend", "--offline", "--gpu", gpu, "--driver", driver, "--json")
    answers = {tuple(answer["frameworks"]): answer["stacks"][0]["row"] for answer in json.loads(done.stdout)["answers"]}
    assert answers[("torch",)]
    assert answers[("tensorflow",)]
