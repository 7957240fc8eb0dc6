"""An array's flags, read without side effects. Cheap to import."""

from __future__ import annotations

from typing import Any

_WRITEABLE = 0x400


def is_writeable(array: Any) -> bool:
    """As `flags.writeable`, which warns for what `np.broadcast_arrays` gives, and CuPy lacks."""
    flags = array.flags
    if hasattr(flags, "num"):
        return bool(flags.num & _WRITEABLE)
    return bool(getattr(flags, "writeable", True))
