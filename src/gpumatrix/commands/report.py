"""The `report` command, which publishes results as a static site or as a block in a README."""

from collections.abc import Sequence
from pathlib import Path

from gpumatrix.advise.recommend.ranking import rankings
from gpumatrix.errors import InputError
from gpumatrix.evaluate.stored_results import contributed_results, read_all, whole_atlas
from gpumatrix.model.result import Results, RowResult
from gpumatrix.report.markdown import markdown_summary
from gpumatrix.report.readme import refresh_block
from gpumatrix.report.site.publish import publish, require_publishable
from gpumatrix.report.site.site import Site
from gpumatrix.results import atlas
from gpumatrix.results.ageing import aged
from gpumatrix.results.atlas.published import PUBLISHED_FILE, published
from gpumatrix.results.compiler_grids import CompilerGrids
from gpumatrix.results.folder import held
from gpumatrix.results.merge import merge_in_order, merge_results
from gpumatrix.results.store import gc_paused, read_results, stored_results
from gpumatrix.system.file_kinds import site_file
from gpumatrix.system.ownership import is_ours, write_ours


@gc_paused()
def gather_results(files: Sequence[Path], *, with_atlas: bool) -> Results:
    if not files and not with_atlas:
        raise InputError("there is nothing to report", "Name a results.json, or give --atlas.")
    return merge_in_order([*read_all(files).rows, *(merge_results(whole_atlas()).rows if with_atlas else ())])


@gc_paused()
def publish_site(results: Results, folder: Path, title: str, *, with_atlas: bool) -> tuple[int, Sequence[RowResult]]:
    """Write a static website of `results` to `folder`, merged with the results that the folder already has.

    Return the number of results that came only from the folder, and the old results that were dropped.
    """
    with held(folder):
        stored, has_atlas = stored_results(folder), is_ours(folder / PUBLISHED_FILE, site_file(PUBLISHED_FILE))
        if with_atlas and has_atlas:
            stored = _without_atlas(stored, folder)
        shown, gone = aged(merge_in_order([*results.rows, *stored]) if stored else results)
        site = Site(shown.rows, list(rankings(shown.rows)))
        require_publishable(folder, with_atlas=with_atlas, site=site)
        if with_atlas or has_atlas:
            site.companions, site.draws = atlas.companions(), atlas.draws()
            site.compilers = CompilerGrids(atlas.compilers(), site.grid_gpus)
        if with_atlas:
            offered = [*atlas.shipped(), *atlas.shipped(atlas.OTHER_PLATFORMS), contributed_results()]
            write_ours(folder / PUBLISHED_FILE, published(offered), site_file(PUBLISHED_FILE), durable=False)
        publish(shown, site, folder, title)
    return max(0, len(shown.rows) - len(results.rows)), gone


def _without_atlas(stored: Sequence[RowResult], folder: Path) -> tuple[RowResult, ...]:
    """Drop the bundled results (the atlas) that a site published earlier, so that withdrawn rows do not linger."""
    earlier = {(row.name, row.lock_digest, row.when) for row in read_results(folder / PUBLISHED_FILE).rows}
    return tuple(
        row for row in stored if row.gpus or not (row.swept or (row.name, row.lock_digest, row.when) in earlier)
    )


def counts(results: Results) -> str:
    return Site(results.rows).headline


def refresh_readme(readme: Path, block: str, results: Results) -> Sequence[RowResult]:
    """Rewrite a marked block of a README from `results`. Return the results that were left out as too old."""
    shown, gone = aged(results)
    refresh_block(readme, block, counts(shown) if block == "counts" else markdown_summary(shown.rows))
    return gone
