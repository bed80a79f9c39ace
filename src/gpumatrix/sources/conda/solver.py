"""Solves conda match specs with rattler, for a target platform and machine that need not be this one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel

from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.model.conda import CONDA_FORGE, CondaPackage
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.sources.conda.channels import Channels, ChannelUnavailable
from gpumatrix.sources.conda.repodata import Repodata, has_secret, new_gateway, subdirs_of
from gpumatrix.sources.conda.specs import match_spec, parse_spec, with_channel
from gpumatrix.sources.conda.virtual import for_solver, virtual_packages
from gpumatrix.system.cache import WHEEL_FACTS
from gpumatrix.system.download import hash_and_size, remote_size
from gpumatrix.system.index_settings import ca_bundle
from gpumatrix.system.once import Once
from gpumatrix.system.secrets import redact
from gpumatrix.system.value_cache import ValueCache

if TYPE_CHECKING:
    from rattler import Gateway, MatchSpec, RepoDataRecord

_SOLVE_TIME = timedelta(minutes=5)


@dataclass(frozen=True)
class Request:
    """What to solve, and for which machine."""

    specs: Sequence[str]
    channels: Sequence[str] = (CONDA_FORGE,)  # names or URLs, from the highest priority
    platform: Platform = LINUX
    virtual: Mapping[str, str] | None = None  # see virtual.py; None for a machine with no NVIDIA driver
    as_of: date | None = None
    locked: Sequence[CondaPackage] = ()  # these builds are kept where the specs allow it
    constraints: Sequence[str] = ()  # match specs that apply only if their package is installed
    priority: str | None = None  # strict, flexible or disabled; None for the user's setting
    adds_pip: bool = False  # Python brings pip with it, as it does with conda and mamba but not with pixi


@dataclass(frozen=True)
class Solution:
    """The packages of an environment, each after the packages that it depends on."""

    packages: tuple[CondaPackage, ...]
    depends: Mapping[str, tuple[str, ...]]  # each package's match specs, by its name
    addresses: Mapping[CondaPackage, str] = field(repr=False)

    def address(self, package: CondaPackage) -> str:
        return self.addresses[package]


class AvailableBuild(NamedTuple):
    """One build of a package that a channel offers."""

    version: str
    build: str
    depends: tuple[str, ...]


class _Hash(BaseModel):
    sha256: str


class CondaConflict(Exception):
    """No set of packages satisfies a request."""

    def __init__(self, reason: str, packages: Sequence[str], unmatched: Sequence[str], unknown: Sequence[str]) -> None:
        super().__init__(reason)
        self.reason = reason  # the solver's explanation, which has several lines
        self.packages = tuple(packages)  # the names of the requested packages that it mentions
        self.unmatched = tuple(unmatched)  # the specs that match no build in the channels, as they were given
        self.unknown = tuple(unknown)  # the requested names of which the channels have no build at all


class CondaSolver:
    """Solves requests, from any number of threads. It fetches each channel's index once."""

    def __init__(self) -> None:
        self._gateways: Once[Gateway] = Once()

    @cached_property
    def channels(self) -> Channels:
        return Channels()

    def solve(self, request: Request) -> Solution:
        """Return the packages for a request. Raise CondaConflict if there are none, or else ChannelUnavailable."""
        from rattler import PackageRecord, solve
        from rattler.exceptions import SolverError

        named = [parse_spec(text).channel for text in (*request.specs, *request.constraints)]
        repodata = self.repodata([*request.channels, *filter(None, named)])
        hashes = {package.sha256 for package in request.locked}
        known = repodata.records([package.name for package in request.locked], request.platform) if hashes else []
        virtual = virtual_packages(request.platform, None) if request.virtual is None else request.virtual
        options: dict[str, Any] = {
            "specs": [self._spec(text) for text in request.specs],
            "constraints": [self._spec(text) for text in request.constraints],
            "platforms": subdirs_of(request.platform),
            "virtual_packages": for_solver(virtual),
            "locked_packages": [record for record in known if (record.sha256 or b"").hex() in hashes],
            "channel_priority": self._priority(request.priority),
            "exclude_newer": _end_of(request.as_of),
            "timestamp_policy": "allow-missing",  # only the oldest packages have no date
            "add_pip_as_python_dependency": request.adds_pip,
            "channel_relations": "disabled",
            "timeout": _SOLVE_TIME,
        }
        started = datetime.now()
        try:
            records = repodata.run(lambda: solve(repodata.sources, gateway=repodata.gateway, **options))
        except SolverError as error:
            if datetime.now() - started >= _SOLVE_TIME:
                raise MachineError(
                    f"the conda solver found no answer in {_SOLVE_TIME.seconds} s", "Pin more of the packages."
                ) from None
            raise self._conflict(str(error), request, repodata) from None
        by_name = {record.name.normalized: record for record in records}
        ordered = PackageRecord.sort_topologically([by_name[name] for name in sorted(by_name)])
        return solution_of([by_name[record.name.normalized] for record in ordered], repodata)

    def builds(
        self, spec: str, channels: Sequence[str], platform: Platform, as_of: date | None = None
    ) -> list[AvailableBuild]:
        """List the builds that match a spec, such as a bare name, from the newest to the oldest."""
        repodata = self.repodata([*channels, *filter(None, [parse_spec(spec).channel])])
        records = self._matching(spec, repodata, platform, as_of)
        records.sort(key=lambda record: (record.version, record.build_number), reverse=True)
        builds = (AvailableBuild(str(record.version), str(record.build), tuple(record.depends)) for record in records)
        return list(dict.fromkeys(builds))

    def repodata(self, channels: Sequence[str]) -> Repodata:
        """Open the indexes of these channels. Raise ChannelUnavailable if any of them does not respond."""
        if unavailable := self.channels.unavailable(channels):
            raise ChannelUnavailable([self.channels.name_of(text) for text in unavailable])
        members = (channel for text in channels for channel in self.channels.find(text))
        names = {address: channel.name for channel in members if (address := self.channels.responding_address(channel))}
        private, bundle = frozenset(filter(has_secret, names)), self.channels.settings.ca_bundle or ca_bundle()
        return Repodata(names, self._gateways.get(private, lambda: new_gateway(private, bundle)))

    def _spec(self, text: str) -> "MatchSpec":
        """Parse a spec for the solver, which knows a channel by the address at which its index was found."""
        if not (channel := parse_spec(text).channel):
            return match_spec(text)
        return with_channel(text, self.repodata([channel]).sources[0])

    def _matching(
        self, spec: str, repodata: Repodata, platform: Platform, as_of: date | None
    ) -> list["RepoDataRecord"]:
        parsed, wanted = parse_spec(spec), with_channel(spec, None)
        sources = self.repodata([parsed.channel]).sources if parsed.channel else repodata.sources
        return [
            record
            for record in repodata.records([parsed.name], platform)
            if record.channel in sources and wanted.matches(record)
            if not (as_of and record.timestamp and record.timestamp.date() > as_of)
        ]

    def _priority(self, asked: str | None) -> Any:
        from rattler import ChannelPriority

        setting = asked or self.channels.settings.channel_priority
        if setting == "disabled":
            return ChannelPriority.VersionFirst
        return ChannelPriority.Strict if setting == "strict" else ChannelPriority.Flexible

    def _conflict(self, explanation: str, request: Request, repodata: Repodata) -> CondaConflict:
        reason = redact(repodata.without_addresses(explanation)).removeprefix("Cannot solve the request because of: ")
        names = {text: parse_spec(text).name for text in request.specs if not text.startswith("__")}
        unmatched = [text for text in names if not self._matching(text, repodata, request.platform, request.as_of)]
        unknown = [names[text] for text in unmatched if not repodata.records([names[text]], request.platform)]
        words = {word.rpartition("::")[2].partition("[")[0].rstrip(",.") for word in reason.split()}
        return CondaConflict(reason.strip(), [name for name in names.values() if name in words], unmatched, unknown)


def solution_of(records: Sequence["RepoDataRecord"], repodata: Repodata) -> Solution:
    """Convert rattler's records to packages. A file for which the index gives no SHA-256 is downloaded to get one."""
    addresses = {}
    for record in records:
        address = repodata.address(record)
        sha256 = record.sha256.hex() if record.sha256 else _sha256_at(address, record.md5)
        addresses[repodata.package(record, sha256, record.size or remote_size(address) or 0)] = address
    return Solution(tuple(addresses), {record.name.normalized: tuple(record.depends) for record in records}, addresses)


def _sha256_at(address: str, md5: bytes | None) -> str:
    """Download a file to find its SHA-256. The answer is cached if the file's MD5 is known, which identifies it."""
    hashes, key = ValueCache(f"{WHEEL_FACTS}/conda-hashes", _Hash), digest_of(address, (md5 or b"").hex())
    if known := hashes.get(key):
        return known.sha256
    sha256, _ = hash_and_size(address)
    if md5:
        hashes.put(key, _Hash(sha256=sha256))
    return sha256


def _end_of(day: date | None) -> datetime | None:
    return datetime.combine(day, time.max) if day else None
