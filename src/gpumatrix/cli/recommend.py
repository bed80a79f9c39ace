from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options, questions
from gpumatrix.errors import ExitStatus, InputError
from gpumatrix.model.platforms import LINUX

_MORE = "--with PACKAGE adds a matching torchvision or other package. --format writes a file for your tool."
_DETAILS = "Name a framework (--torch latest) or add --verbose to see alternatives and reasons."
_NONE_KNOWN = (
    "No known result matches these options. The data covers the newest patch of each release, and recent pairs."
    " Use `gpumatrix predict` for other versions."
)
_NONE_KNOWN_THERE = (
    "No known result matches these options. For this platform, the data covers only one framework at a time."
    " Use `gpumatrix predict --platform` for other versions and combinations."
)
_WSL2 = " For pairs of frameworks, use --platform wsl2. WSL2 runs the Linux builds."


@questions.with_version_options("python", "cuda")
def recommend(
    versions: questions.Versions,
    context: typer.Context,
    gpu: questions.GpuName = None,
    driver: questions.Driver = None,
    machines: questions.Machines = None,
    platform: questions.PlatformName = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(
            "--results",
            metavar="PATH",
            help="Also choose from the results in this file or folder. May be repeated.",
        ),
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, metavar="N", help="Offer N sets of versions for each framework or combination.")
    ] = 3,
    companions: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="PACKAGE",
            help="Add the newest working release of this package, with the framework it needs. May be repeated.",
        ),
    ] = None,
    tool: questions.Format = None,
    offline: Annotated[
        bool,
        typer.Option(
            "--offline", help="Contact no package index. PyTorch's other builds are then taken from its release notes."
        ),
    ] = False,
    site: Annotated[
        str | None,
        typer.Option(
            "--atlas",
            metavar="SITE",
            envvar="GPUMATRIX_ATLAS",
            help="Use the data of the published site at this URL or folder, unless the built-in data is newer.",
        ),
    ] = None,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Recommend what to install on this machine, or on the machines that you name.

    With no framework named, it prints the best stack for each. Name one framework to see its alternatives, or several
    to install them together. `latest` means the newest version that works.

    Only --with and --atlas require the network. If it is available, PyTorch's index is searched for other CUDA builds,
    and --format poetry or uv looks up which Python versions the stack supports.
    """
    from gpumatrix.advise.recommend.atlas_source import atlas_sources
    from gpumatrix.advise.recommend.companions import read_companions
    from gpumatrix.commands.recommend import Question, machines_asked
    from gpumatrix.frameworks import FRAMEWORKS
    from gpumatrix.nvidia.fleet import by_platform, parse_target
    from gpumatrix.nvidia.gpu_names import is_jetson
    from gpumatrix.report.recommendation import describe, summarize
    from gpumatrix.report.recommendation_files import answer_file, more_json, offered_json
    from gpumatrix.rules.machine import describe_jetson
    from gpumatrix.system.console import printable
    from gpumatrix.system.progress import Progress

    questions.require_one_output(tool, as_json=as_json)
    if offline and companions:
        raise InputError("--with needs to read wheels from the package index", "Leave out --offline, or --with.")
    target, progress = machines_asked(parse_target(gpu, driver, machines), options.say), Progress()
    parts, wanted = by_platform(platform, target), read_companions(companions or ())
    if tool and len(parts) > 1:
        raise InputError(
            "--format writes one file, but these machines include both x86-64 and Arm processors",
            "Run the command once for each kind of processor.",
        )
    if target.gpus and all(map(is_jetson, target.gpus)) and not as_json:
        options.say(printable(describe_jetson(target.gpus[0].name)))
        raise typer.Exit(ExitStatus.FAULT)
    has_framework = any(versions.get(name) for name in FRAMEWORKS)
    has_count = (origin := context.get_parameter_source("count")) and origin.name != "DEFAULT"
    is_brief = not (verbose or wanted or has_framework or has_count)
    if wanted and not (has_framework or has_count):  # each alternative means reading another set of large wheels
        count = 1
    answers, works, sources = [], True, atlas_sources(parts, site, options.say)
    for on, part in parts.items():
        with progress.shown():
            found = Question(part, versions, wanted, results or (), count, offline, progress, sources[on], on).answers()
        where = f", on {on.title}" if on != LINUX or len(parts) > 1 else ""
        hint = "" if part.gpus else " No GPU was found; use --gpu to name one."
        typer.echo(printable(f"For {part.description}{where}.{hint}"), err=as_json or bool(tool))
        if not found:
            wsl2 = _WSL2 if on.is_windows else ""
            typer.echo(_NONE_KNOWN if on == LINUX else _NONE_KNOWN_THERE + wsl2, err=True)
        elif not (as_json or tool):
            texts = [summarize(found)] if is_brief else [describe(answer, verbose=verbose) for answer in found]
            print(printable("\n\n".join(texts)))
        answers += found
        works &= any(answer.supports_all for answer in found)
    oldest = min(sources.values(), key=lambda source: source.as_of)
    typer.echo(printable(oldest.describe()), err=as_json or bool(tool))
    if as_json:
        options.print_rows(offered_json(answers), **more_json(answers), atlas=oldest.json)
    elif tool and answers and answers[0].supports_all:
        text = answer_file(answers[0], tool.value, options.say)
        works = text is not None
        print(text or "", end="")
    elif tool:
        works = False
        options.say(printable("".join(describe(answer, verbose=verbose) for answer in answers[:1])))
    elif answers:
        print(_DETAILS if is_brief else _MORE)
    raise typer.Exit(ExitStatus.AS_EXPECTED if works else ExitStatus.FAULT)
