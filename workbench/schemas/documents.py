"""A schema file's text to JSON values."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from workbench.libraries import needing

# YAML 1.2's scalars. PyYAML has 1.1's, where `NO` is false, `12:30` is 750, `010` is 8 and `1e3` is text.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+\.?[0-9]*)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


def read_text(file: Path, errors: str = "strict") -> str:
    """Read a schema file, which may be in UTF-8, UTF-16 or UTF-32."""
    return file.read_text(json.detect_encoding(file.read_bytes()), errors)


def parse(file: Path) -> Any:
    """Parse a JSON or YAML file. Raises ValueError or SyntaxError, with a `lineno` where that is known."""
    content = read_text(file)
    if file.resolve().suffix.lower() not in (".yaml", ".yml") and file.suffix.lower() not in (".yaml", ".yml"):
        return json.loads(content, object_pairs_hook=_object)
    with needing(f"The YAML file {file}", "yaml"):
        import yaml

    try:
        return json.loads(json.dumps(yaml.load(content, _yaml_loader())))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        raise SyntaxError(getattr(error, "problem", str(error)), (None, line, None, None)) from None
    except TypeError as error:  # an explicit tag, such as `!!set`
        raise ValueError(error) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers keep the last of two equal keys, which would drop a rule in silence."""
    kept = dict(pairs)
    if len(kept) == len(pairs):
        return kept
    for key, value in pairs:
        if repr(value) != repr(kept[key]) and key not in ("description", "title", "$comment"):
            raise ValueError(f"'{key}' is there twice in one object, with different values")
    return kept


@cache
def _yaml_loader() -> Any:
    import yaml

    class SchemaLoader(yaml.SafeLoader):
        yaml_implicit_resolvers = {}  # noqa: RUF012

        def compose_mapping_node(self, anchor: Any) -> Any:
            node = super().compose_mapping_node(anchor)
            _object([(str(key.value), value) for key, value in node.value])
            return node

    for name, pattern in _SCALARS.items():
        SchemaLoader.add_implicit_resolver(f"tag:yaml.org,2002:{name}", re.compile(f"(?:{pattern})$"), None)
    SchemaLoader.add_constructor(
        "tag:yaml.org,2002:int", lambda _, node: int(node.value, 16 if "x" in node.value else 10)
    )
    return SchemaLoader


def write_json(file: Path, document: Any) -> None:
    """Write a schema file, in a folder that may be new."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")
