"""Where the kernel cannot stop side effects, code that Python cannot watch is refused until the user vouches for it."""

import sys
import sysconfig
from typing import Any

from workbench.findings import Code
from workbench.guard import kernel
from workbench.guard.user_code import add_fault, callers, current_scope, module_of

UNGUARDED_CODE = Code(
    "unguarded-code",
    "The project loads a C library or runs a program, and this system's kernel cannot stop their side effects.",
    "Run `wb` on Linux. If you are sure that they send and write nothing, set `native_code_is_safe = true`.",
)
# These compute, and have no client of their own.
_HARMLESS = frozenset(
    """_cffi_backend _time_machine attr cbor2 charset_normalizer cryptography dateutil greenlet hypothesis jsonschema_rs
    markupsafe msgpack msgspec numpy orjson pandas pendulum pydantic pydantic_core regex rpds sqlalchemy tomli ujson
    uuid_utils wrapt yaml""".split()  # noqa: SIM905
)
_STANDARD_LIBRARY = sysconfig.get_path("platstdlib", vars={"platbase": sys.base_exec_prefix})


def require_kernel(what: str) -> None:
    """Raise a fault if user code does this where the kernel cannot guard it."""
    if kernel.state.confined is False and (scope := current_scope()) and not scope.trusts_native:
        raise add_fault(
            scope.context, UNGUARDED_CODE, f"The project {what}, whose side effects cannot be stopped here."
        )


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Refuse to load C code that is not known to be harmless."""
    if event == "import" and arguments[1]:  # only an extension module comes with its file
        package, file = arguments[0].partition(".")[0], str(arguments[1])
        if package not in _HARMLESS and (not file.startswith(_STANDARD_LIBRARY) or "-packages" in file):
            require_kernel(f"loads {package}")
    elif event == "ctypes.dlopen":
        packages = (module_of(it).partition(".")[0] for it in callers())
        caller = next((it for it in packages if it != "ctypes"), "")
        if caller not in (*_HARMLESS, "importlib", "_frozen_importlib", ""):  # ctypes loads one when it is imported
            require_kernel("loads a library through ctypes")
