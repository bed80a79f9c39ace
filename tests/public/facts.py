"""Turns output into sets of one-line facts, worded so that an addition only ever adds lines."""

import json
import re

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def assert_kept(released, present):
    lost = sorted(set(released) - set(present))
    assert not lost, "true of the release, and no longer:\n" + "\n".join(lost)


def shape(value, path="$"):
    """A null pins its key and no type, since it says nothing of what the key holds elsewhere."""
    facts = {path} if value is None else {f"{path}: {_TYPES[type(value)]}", path}
    if isinstance(value, dict):
        return facts.union(*(shape(inner, f"{path}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        return facts.union(*(shape(inner, f"{path}[]") for inner in value))
    return facts


def values(value, path="$"):
    if isinstance(value, dict):
        return {f"{path} is an object"}.union(*(values(inner, f"{path}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        items = (values(inner, f"{path}[{place}]") for place, inner in enumerate(value))
        return {f"{path} has {len(value)} items"}.union(*items)
    return {f"{path} = {json.dumps(value)}"}


def schema(root, node=None, path="$"):
    """By where a key stands in a document, so that the schema's own definitions may be rearranged."""
    node = root if node is None else node
    if not isinstance(node, dict):
        return set()
    kinds = node.get("type", [])
    facts = {f"{path}: {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds)}
    facts |= {f"{path} may be {choice}" for choice in node.get("enum", ())}
    inside = [(inner, f"{path}.{key}") for key, inner in node.get("properties", {}).items()]
    inside += [(inner, path) for key in ("anyOf", "oneOf", "allOf") for inner in node.get(key, ())]
    inside += [
        (node[key], path + step) for key, step in (("items", "[]"), ("additionalProperties", ".*")) if key in node
    ]
    if "$ref" in node:
        inside.append((root["$defs"][node["$ref"].rpartition("/")[2]], path))
    return facts.union(*(schema(root, *each) for each in inside))


def in_order(what, items):
    """The released items stay a prefix."""
    return {f"{what} {place:02}: {item}" for place, item in enumerate(items, 1)}


def files(folder):
    return {f"writes {path.relative_to(folder).as_posix()}" for path in folder.rglob("*") if path.is_file()}


def entries(help_text):
    """The (term, description) pairs under a help page's headings, whatever those are called."""
    lists = re.split(r"^\w[\w ]*:$", help_text, maxsplit=1, flags=re.MULTILINE)[1]
    return re.findall(r"^  (\S+(?: \S+)*)(.*(?:\n {3,}.*)*)", lists, re.MULTILINE)


def options(help_text):
    facts = set()
    for term, description in entries(help_text):
        flags = re.findall(r"(?:^|, | / )(--?[\w-]+)", term)
        # Without its spaces, because a line may be wrapped anywhere.
        notes = ";".join(re.findall(r"\[(.*?)\]", "".join(description.split()))).split(";")
        choices = re.findall(r"[\w-]+(?=\|)|(?<=\|)[\w-]+", term)
        traits = [f"may be {choice}" for choice in choices]
        if not flags:
            facts |= {f"an argument {trait}" for trait in traits}
        traits += [note for note in notes if note.startswith(("default:", "envvar:"))]
        traits.append("is a switch" if term.split()[-1].startswith("-") else "takes a value")
        facts |= {f"{flag} {trait}" for flag in flags for trait in traits}
        facts |= {f"{flag} is {other}" for flag in flags for other in flags if flag < other}
    if not any(term.startswith("-") and "required]" in text for term, text in entries(help_text)):
        facts.add("needs no option")
    return facts


def arguments(help_text):
    """How many a command takes, up to three. Their names are only help."""
    usage = help_text.partition("\n\n")[0].partition("[OPTIONS]")[2]
    words = re.findall(r"\[.*?\]\S*|\S+", usage)
    least = sum(not word.startswith("[") for word in words)
    most = 3 if "..." in usage else len(words)
    return {f"takes {count} arguments" for count in range(least, most + 1)}
