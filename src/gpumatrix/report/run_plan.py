"""Prints what a run is about to download and store, before it starts."""

from gpumatrix.errors import MachineError
from gpumatrix.evaluate.builder import Builder, cached_size
from gpumatrix.evaluate.hooks import Plan
from gpumatrix.model.lock import Package
from gpumatrix.report.terminal import print_table
from gpumatrix.system.progress import Progress
from gpumatrix.system.sizes import format_size


def show_plan(plan: Plan, progress: Progress) -> None:
    """Print the backend, the GPUs and the work for each row. Print nothing if this machine can build no row."""
    if plan.builder is None:
        return
    gpus = ", ".join(device.gpu.name for device in plan.hardware.devices)
    gpus = gpus or "none, so the best possible verdict is cpu-verified"
    progress.say(f"Backend: {plan.builder.backend.name}. GPUs: {gpus}.")
    for note in plan.hardware.notes:
        progress.say(note)
    _show_rows(plan, plan.builder, progress)


def _show_rows(plan: Plan, builder: Builder, progress: Progress) -> None:
    """Print each row's download size and disk use. A shared package or layer counts only for its first row."""
    jobs = {job.row.name: job for job in plan.pending}
    lines = []
    packages: dict[str, Package] = {}
    parts: dict[str, int] = {}
    for row in plan.rows:
        if result := plan.settled.get(row.name):
            lines.append([row.name, "reuse its result" if result.reused else f"nothing: {result.verdict}", "", ""])
            continue
        try:
            row_parts = builder.backend.parts(jobs[row.name])
            unbuilt = builder.unbuilt(jobs[row.name])
            missing = [package for package in builder.missing(jobs[row.name]) if package.sha256 not in packages]
        except MachineError:  # the row reports the error when it is built
            lines.append([row.name, "build, check", "?", "?"])
            continue
        download = sum(package.size for package in missing)
        disk = sum(map(cached_size, missing)) + sum(size for key, size in row_parts.items() if key not in parts)
        packages.update((package.sha256, package) for package in missing)
        parts.update(row_parts)
        sizes = [format_size(size) if size else "" for size in (download, disk)]
        sources = unbuilt[0].name if len(unbuilt) == 1 else f"{len(unbuilt)} packages"
        steps = [*([f"compile {sources}"] if unbuilt else []), *(["build"] if row_parts else []), "check"]
        lines.append([row.name, ", ".join(steps), *sizes])
    print_table(progress.console, ("Row", "To do", "Download", "Disk"), lines)
    if parts:
        needed = sum(map(cached_size, packages.values())) + sum(parts.values())
        download = sum(package.size for package in packages.values())
        summary = f"{format_size(download) if packages else 'Nothing'} to download; "
        summary += f"about {format_size(needed)} of disk is needed to keep every row, "
        summary += f"and there is room for {format_size(builder.space.room)} within --max-disk."
        if needed > builder.space.room:
            summary += " The least recently used files will be removed. A row that still does not fit is an error."
        progress.say(summary)
    progress.say("")
