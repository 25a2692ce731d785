"""`pm.scope`: a prefix for the names that a part of a model makes."""

import contextlib
import contextvars

from pymcx.contexts import setting
from pymcx.errors import ModelError, user_line

_prefix = contextvars.ContextVar("prefix", default="")
current_prefix = _prefix.get


def prefixed(prefix: str) -> contextlib.AbstractContextManager[None]:
    """Makes `prefix` the whole of the current one."""
    return setting(_prefix, prefix)


def scope(prefix: str) -> contextlib.AbstractContextManager[None]:
    """Prefixes every name that is made inside the `with` block, so that a component can be used twice.

    `name="slope"` becomes `"north_slope"` in `with pm.scope("north"):`. That holds for variables, `pm.Constant` and
    `pm.Dim`. A text in `dims=` stays as it is, so that components can share an axis. Scopes can be nested.

    Args:
        prefix: The text to put before each name, with an underscore between.
    """
    if not isinstance(prefix, str) or not prefix:
        raise ModelError(f'pm.scope takes a text, as in `with pm.scope("north"):`, not {prefix!r}.', user_line())
    return prefixed(f"{current_prefix()}{prefix}_")
