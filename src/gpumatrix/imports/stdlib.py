"""Tells which modules and names the standard library has in each version of Python."""

import sys

PythonVersion = tuple[int, ...]


def _by_name(table: dict[PythonVersion, str]) -> dict[str, PythonVersion]:
    return {name: version for version, names in table.items() for name in names.split()}


_ABSTRACT_CLASSES = (
    "Awaitable Callable Collection Container Coroutine Generator Hashable ItemsView Iterable Iterator KeysView Mapping "
    "MappingView MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized ValuesView"
)
_ADDED = _by_name(
    {
        (3, 7): "contextvars dataclasses",
        (3, 9): "graphlib zoneinfo",
        (3, 11): "tomllib",
        (3, 14): "annotationlib compression concurrent.interpreters",
        (3, 15): "profiling",
    }
)
_REMOVED = _by_name(
    {
        (3, 0): "ConfigParser HTMLParser Queue StringIO Tkinter __builtin__ cPickle cStringIO httplib urllib2 urlparse",
        (3, 9): "dummy_threading _dummy_thread fractions.gcd",
        (3, 10): "formatter parser symbol " + " ".join(f"collections.{name}" for name in _ABSTRACT_CLASSES.split()),
        (3, 11): "binhex asyncio.coroutine inspect.getargspec inspect.formatargspec inspect.ArgSpec",
        (3, 12): "asynchat asyncore distutils imp smtpd configparser.SafeConfigParser pkgutil.ImpImporter",
        (3, 13): "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev pipes "
        "sndhdr spwd sunau telnetlib uu xdrlib",
        (3, 14): "ast.Bytes ast.Ellipsis ast.NameConstant ast.Num ast.Str pkgutil.find_loader pkgutil.get_loader",
    }
)
# Modules that are there without being listed as part of the library.
_UNLISTED = {"__main__", "test", "sitecustomize", "usercustomize"}


def has_module(name: str, python: PythonVersion) -> bool:
    if name in _ADDED or name in _REMOVED:
        return python >= _ADDED.get(name, ()) and not was_removed(name, python)
    return name in sys.stdlib_module_names or name in _UNLISTED


def is_withdrawn(name: str) -> bool:
    """Return whether a module used to come with Python, so that code imports it without requiring anything."""
    return name == "pkg_resources" or name in _REMOVED


def was_removed(name: str, python: PythonVersion) -> bool:
    return name in _REMOVED and python >= _REMOVED[name]
