"""GPUs and drivers on which this environment cannot work."""

from collections.abc import Iterator

from gpumatrix.conformance.common.facts import Facts, Framework
from gpumatrix.conformance.common.names import numbers, wheel_family
from gpumatrix.conformance.probe import rules
from gpumatrix.conformance.probe.outcomes import NAMES
from gpumatrix.diagnose import hardware
from gpumatrix.diagnose.faults.fault import Fault, RowChange, fault, listed, on_gpu, titled
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.remedy import Remedy
from gpumatrix.diagnose.requirements import cuda_needs


def find(facts: Facts, target: Target, remedy: Remedy) -> Iterator[Fault]:
    builds = {name: framework for name, framework in facts["frameworks"].items() if framework["cuda_build"]}
    gpus = {gpu.compute_capability: gpu.name for gpu in target.gpus if gpu.compute_capability}
    for capability, model in gpus.items():
        gpu = model if capability in model else f"{model} (compute capability {capability})"
        lacking = [name for name, build in builds.items() if route_to(build, capability) is None]
        for name in lacking:
            yield _no_code(facts, target, remedy, name, gpu)
        others = {name: build for name, build in builds.items() if name not in lacking}
        # Another torch brings another cuDNN with it.
        if "torch" not in lacking:
            yield from _below_cudnn(facts, remedy, others, capability, gpu)
            yield from _beyond_cudnn(facts, remedy, others, capability, gpu)
        yield from _dropped_by_driver(target, remedy, capability, gpu)
    if target.driver:
        yield from _old_driver(facts, target, target.driver, remedy, builds, gpus)


def route_to(build: Framework, capability: str) -> str | None:
    """A build that does not say what it holds gets the benefit of the doubt."""
    known = build["cubins"] or build["ptx"]
    return hardware.route(build["cubins"], build["ptx"], capability) if known else "unknown"


def _no_code(facts: Facts, target: Target, remedy: Remedy, name: str, gpu: str) -> Fault:
    build = facts["frameworks"][name]
    code = [f"sm_{arch}" for arch in build["cubins"]] + [f"compute_{arch} (PTX)" for arch in build["ptx"]]
    fix = _other_build(facts, target, remedy, name) or _other_build(facts, Target(target.gpus), remedy, name)
    nothing = f"No known release of {NAMES[name]} has code for this GPU: build it from source, or use another GPU"
    return fault(
        "gpu-unsupported",
        f"{titled(facts, name)} has no code for {gpu}: it would see the GPU, and fail at its first kernel.",
        fix or remedy.choose(f"# {nothing}", row=nothing),
        [f"{titled(facts, name)}, built with CUDA {build['cuda']}, holds {', '.join(code)}"],
        on_gpu([name]),
    )


def _other_build(facts: Facts, target: Target, remedy: Remedy, name: str) -> str | None:
    build = hardware.suitable_build(name, target)
    if build is None:
        return None
    requirement = f"torch=={build.version}" if name == "torch" else f"tensorflow[and-cuda]=={build.version}"
    # Another CUDA major's wheels would collide with the present ones.
    same_major = numbers(build.cuda)[:1] == numbers(facts["frameworks"][name]["cuda"] or "")[:1]
    stale = [] if same_major else [n.name for n in cuda_needs(facts, name).values() if n.name in facts["wheels"]]
    # torch before 2.3 was compiled for NumPy 1, and does not say so.
    numpy = ["numpy<2"] if name == "torch" and numbers(build.version) < (2, 3) else []
    return remedy.choose(
        remedy.uninstall(stale),
        remedy.install([requirement, *numpy]),
        row=f'Set in the row: {name}: "{build.version}"',
    )


def _below_cudnn(
    facts: Facts, remedy: Remedy, builds: dict[str, Framework], capability: str, gpu: str
) -> Iterator[Fault]:
    floors = {name: hardware.cudnn_floor(build["cudnn_loaded"] or "") for name, build in builds.items()}
    affected = [name for name, floor in floors.items() if floor and numbers(capability) < numbers(floor)]
    if not affected:
        return
    build = builds[affected[0]]
    limit = hardware.first_cudnn_without(capability)
    compiled = max(numbers(builds[name]["cudnn_compiled"] or "8")[:2] for name in affected)
    needed = ".".join(map(str, compiled))
    loaded = rules.loaded_library(build, "cudnn")
    owner = loaded["wheel"] if loaded else None
    wheel = owner if owner and wheel_family(owner) else f"nvidia-cudnn-cu{numbers(build['cuda'] or '12')[0]}"
    if compiled < numbers(limit):
        fix = remedy.choose(
            remedy.install([f"{wheel}>={needed},<{limit}"], "--no-deps"),
            row=f'Set in the row: cudnn: "{needed}"',
        )
    else:
        older = f"Use a release of {listed(NAMES[name] for name in affected)} built with cuDNN before {limit}"
        fix = remedy.choose(f"# {older}", row=older)
    yield fault(
        "gpu-unsupported",
        f"cuDNN {build['cudnn_loaded']} needs compute capability {floors[affected[0]]} or more,"
        f" so convolutions would fail on {gpu}.",
        fix,
        [f"{titled(facts, name)} loads cuDNN {builds[name]['cudnn_loaded']}" for name in affected]
        + [f"cuDNN {limit} dropped this architecture"],
        on_gpu(affected),
        RowChange(cudnn=needed) if compiled < numbers(limit) else None,
    )


def _beyond_cudnn(
    facts: Facts, remedy: Remedy, builds: dict[str, Framework], capability: str, gpu: str
) -> Iterator[Fault]:
    first = hardware.first_cudnn(capability) or "0"
    loaded = {name: cudnn for name, build in builds.items() if (cudnn := build["cudnn_loaded"])}
    affected = {name: cudnn for name, cudnn in loaded.items() if numbers(cudnn) < numbers(first)}
    if not affected:
        return
    newer = f"Use a release of {listed(NAMES[name] for name in affected)} built with cuDNN {first}"
    yield fault(
        "gpu-unsupported",
        f"cuDNN {listed(affected.values())} has no code for {gpu}, which needs cuDNN {first} or later.",
        remedy.choose(f"# {newer}", row=newer),
        [f"{titled(facts, name)} loads cuDNN {cudnn}" for name, cudnn in affected.items()],
        on_gpu(affected),
    )


def _dropped_by_driver(target: Target, remedy: Remedy, capability: str, gpu: str) -> Iterator[Fault]:
    last = hardware.last_driver(capability)
    if target.driver and last and numbers(target.driver)[0] > int(last):
        yield fault(
            "gpu-unsupported",
            f"Driver {target.driver} no longer supports {gpu}.",
            _install_driver(remedy, last),
            [f"branch {last} is the last for compute capability {capability}"],
        )


def driver_floors(facts: Facts, name: str, gpus: dict[str, str]) -> dict[str, str | None]:
    """The drivers that a framework needs, each under its reason. `gpus` are names by compute capability."""
    build = facts["frameworks"][name]
    cuda = build["cuda"] or ""
    floors = {f"{titled(facts, name)}, built with CUDA {cuda},": hardware.driver_floor(cuda)}
    for capability, model in gpus.items():
        if route_to(build, capability) == "ptx":
            reason = f"{titled(facts, name)} reaches {model} only through CUDA {cuda}'s PTX, which"
            floors[reason] = hardware.driver_floor(cuda, for_ptx=True)
    return floors


def _old_driver(
    facts: Facts,
    target: Target,
    driver: str,
    remedy: Remedy,
    builds: dict[str, Framework],
    gpus: dict[str, str],
) -> Iterator[Fault]:
    floors: dict[str, str | None] = {}
    blocked = []
    for name in builds:
        own = driver_floors(facts, name, gpus)
        floors.update(own)
        blocked += [name for floor in own.values() if floor and not hardware.driver_reaches(driver, floor)]
    for_gpus = {model: hardware.first_driver(capability) for capability, model in gpus.items()}
    unmet = {
        who: floor for who, floor in (floors | for_gpus).items() if floor and not hardware.driver_reaches(driver, floor)
    }
    if not unmet:
        return
    needed = max(unmet.values(), key=numbers)
    # An older build is the cure that needs no administrator, but none helps a GPU that the driver predates.
    older = (
        [None] if unmet.keys() & for_gpus else [_other_build(facts, target, remedy, n) for n in dict.fromkeys(blocked)]
    )
    if all(older):
        joined = ("; " if remedy.is_row else " && ").join(filter(None, older))
        fix = remedy.choose(f"{joined}  # or update the driver to {needed}", row=f"{joined}, or update the driver")
    else:
        fix = _install_driver(remedy, needed.partition(".")[0])
    yield fault(
        "driver-too-old",
        f"Driver {driver} is too old: this needs {needed} or newer.",
        fix,
        [f"{who} needs driver {floor}" for who, floor in unmet.items()],
        on_gpu(blocked or builds),
    )


def _install_driver(remedy: Remedy, branch: str) -> str:
    return remedy.choose(
        f"sudo apt-get install nvidia-driver-{branch}  # Ubuntu's name for it, on the machine with the GPU",
        row=f"Run this row on a machine with driver branch {branch}",
    )
