"""Where the kernel cannot stop side effects, what is known to act unseen is refused until the user vouches for it.

Other libraries in C load freely, and the verdict says that the guard is weaker.
"""

import sys
from typing import Any

from workbench.guard import kernel
from workbench.guard.user_code import add_fault, callers, current_scope
from workbench.results.findings import Code, is_standard_file, is_users_file

UNGUARDED_CODE = Code(
    "unguarded-code",
    "The project runs a program, or a client or code of its own in C, and this system cannot stop their side effects.",
    "Run `wb` on Linux. If you are sure that they send and write nothing, set `native_code_is_safe = true`.",
)
# These reach the network or files from C, with no call in Python that could be blocked. Database drivers have one.
_CLIENTS_IN_C = {"aerospike", "confluent_kafka", "couchbase", "curl_cffi", "duckdb", "grpc", "ibm_db", "ldap", "pycurl"}
_CLIENTS_IN_C |= {"pylibmc", "pymqi", "uvloop", "winloop", "zmq"}


def require_kernel(what: str) -> None:
    """Raise a fault if user code does this where the kernel cannot guard it."""
    if kernel.state.confined is False and (scope := current_scope()) and not scope.trusts_native:
        message = f"The project {what}, whose side effects cannot be stopped here."
        raise add_fault(scope.context, UNGUARDED_CODE, message)


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Refuse clients that are written in C, and C code that the project itself loads."""
    if event == "import" and arguments[1] and current_scope():  # only an extension module comes with its file
        package = arguments[0].partition(".")[0]
        is_own = package not in sys.stdlib_module_names and is_users_file(str(arguments[1]))
        if is_own or package.lstrip("_") in _CLIENTS_IN_C:
            require_kernel(f"loads {package.lstrip('_')}")
    elif event in ("ctypes.dlopen", "ctypes.dlsym") and current_scope() and _is_called_by_the_user():
        require_kernel("calls C through ctypes")


def _is_called_by_the_user() -> bool:
    for frame in callers():
        if not is_standard_file(frame.f_code.co_filename):
            return is_users_file(frame.f_code.co_filename)
        if frame.f_code.co_name == "<module>":  # ctypes loads a library when it is imported
            return False
    return False
