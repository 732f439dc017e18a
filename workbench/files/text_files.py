"""Reading text files line by line, with errors that name the file."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from workbench.errors import WorkbenchError
from workbench.json_values.codec import MAX_PAYLOAD_BYTES


def numbered_lines(
    path: Path, keep_blank: bool = False, encoding: str | None = None, errors: str = "strict"
) -> Iterator[tuple[int, str]]:
    """Yield each line of a file, plain or gzipped, with its number. `encoding` is the setting of a CSV file."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    number = 0
    try:
        file: IO[str]
        with opener(path, "rt", encoding=encoding or "utf-8-sig", errors=errors, newline="") as file:
            while line := file.readline(2 * MAX_PAYLOAD_BYTES):
                number += 1
                if len(line) == 2 * MAX_PAYLOAD_BYTES:
                    raise WorkbenchError(f"{path}:{number}: the line is longer than {MAX_PAYLOAD_BYTES >> 19} MiB.")
                if keep_blank or not line.isspace():
                    yield number, line.removeprefix("\ufeff") if number == 1 else line
    except FileNotFoundError:
        raise WorkbenchError(f"There is no file {path}. Check its name.") from None
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    except LookupError:
        raise WorkbenchError(f"[csv]: there is no encoding '{encoding}'.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise WorkbenchError(f"{path} cannot be read after line {number}: {error}.") from None


def _wrong_encoding(path: Path, encoding: str | None) -> WorkbenchError:
    setting = "" if encoding is None else ', or set `encoding` under [csv], as to "cp1252" or "utf-16"'
    return WorkbenchError(f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8{setting}.")
