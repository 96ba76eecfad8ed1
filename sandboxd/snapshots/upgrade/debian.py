"""Debian's packages, versions and dependencies, as chapters 5 and 7 of its policy manual define them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from .records import field, paragraphs

RELATION = re.compile(r"\s*+([^\s:(]++)[^(]*+(?:\(\s*+([<=>]++)\s*+([^\s)]++))?")
ORDERS = {"<<": (-1,), "<=": (-1, 0), "<": (-1, 0), "=": (0,), ">=": (0, 1), ">": (0, 1), ">>": (1,)}


class Relation(NamedTuple):
    name: str
    operator: str | None
    version: str | None

    def accepts(self, version: str | None) -> bool:
        if not (self.operator and self.version):
            return True
        return version is not None and compare_versions(version, self.version) in ORDERS.get(
            self.operator, ()
        )


@dataclass
class Package:
    """One record of dpkg's status file."""

    text: str

    def __post_init__(self) -> None:
        self.name, self.version = field(self.text, "Package"), field(self.text, "Version")
        self.architecture, status = field(self.text, "Architecture"), field(self.text, "Status")
        self.is_installed = not status.endswith(("not-installed", "config-files"))
        self.is_on_hold = status.startswith("hold")

    @property
    def info_name(self) -> str:
        """How the names of its files in dpkg's `info` directory begin."""
        return f"{self.name}:{self.architecture}" if field(self.text, "Multi-Arch") == "same" else self.name

    @cached_property
    def names(self) -> dict[str, str | None]:
        """Its own name and the names that it provides, each with its version."""
        return {group[0].name: group[0].version for group in self._relations("Provides")} | {
            self.name: self.version
        }

    @cached_property
    def needs(self) -> list[list[Relation]]:
        """Groups of relations, of each of which one must hold."""
        return self._relations("Depends") + self._relations("Pre-Depends")

    @cached_property
    def excludes(self) -> list[Relation]:
        return [group[0] for name in ("Breaks", "Conflicts") for group in self._relations(name)]

    def _relations(self, name: str) -> list[list[Relation]]:
        groups = (map(RELATION.match, group.split("|")) for group in field(self.text, name).split(","))
        return list(
            filter(None, ([Relation(*match.groups()) for match in group if match] for group in groups))
        )


Packages = dict[str, Package]
"""By name. A package of a foreign architecture has that after a colon."""


def parse_status(text: str) -> Packages:
    packages = list(map(Package, paragraphs(text, "Package", "Architecture").values()))
    native = {"all", *(package.architecture for package in packages if package.name == "dpkg")}
    return {p.name if p.architecture in native else f"{p.name}:{p.architecture}": p for p in packages}


def violations(packages: Packages, check_time: Callable[[], None]) -> Iterator[tuple[str, frozenset[str]]]:
    """Yield each broken relation: the key of the package that has it, and the names that it is about."""
    installed = {key: package for key, package in packages.items() if package.is_installed}
    providers = defaultdict(list)
    for package in installed.values():
        for name in package.names:
            providers[name].append(package)

    def matching(relation: Relation) -> Iterator[Package]:
        check_time()
        return (other for other in providers[relation.name] if relation.accepts(other.names[relation.name]))

    for key, package in installed.items():
        for group in package.needs:
            if not any(any(matching(relation)) for relation in group):
                yield key, frozenset(relation.name for relation in group)
        for relation in package.excludes:
            if any(other.name != package.name for other in matching(relation)):
                yield key, frozenset([relation.name])
        twin = installed.get(package.name)  # a library must have one version for all architectures
        if twin and twin.version != package.version:
            yield key, frozenset([package.name])


def compare_versions(left: str, right: str) -> int:
    """Return -1, 0 or 1 if the left version is lower than, equal to or higher than the right one."""
    for own, other in zip(_parts(left), _parts(right), strict=True):
        for first, second in zip_longest(_segments(own), _segments(other), fillvalue=([0], 0, "")):
            if first != second:
                return -1 if first < second else 1
    return 0


def _parts(version: str) -> tuple[str, str, str]:
    """Split a version into its epoch, its upstream version and its revision."""
    epoch, rest = version.split(":", 1) if ":" in version else ("", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "")
    return epoch, upstream, revision


def _segments(part: str) -> Iterator[tuple[list[int], int, str]]:
    """Yield a sort key for each run of other characters and the number after it.

    A tilde sorts before the end of the run, and letters sort before all other characters.
    """
    for text, digits in re.findall(r"([^0-9]*)([0-9]*)", part):
        weights = [-1 if char == "~" else ord(char) + (0 if char.isalpha() else 256) for char in text]
        yield [*weights, 0], len(number := digits.lstrip("0")), number
