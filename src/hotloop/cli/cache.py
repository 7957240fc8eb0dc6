"""`hotloop cache`: look at the store, or empty it."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from dataclasses import asdict
from typing import Any

from hotloop.adaptive.store import Store, StoreInfo

EXAMPLES = "  hotloop cache info\n  hotloop cache info --json\n  hotloop cache clear"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=("info", "clear"), help="say what it holds, or delete all"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def as_json(info: StoreInfo) -> dict[str, Any]:
    return asdict(info) | {"path": str(info.path)}


def _entries(info: StoreInfo) -> int:
    return info.code_entries + info.record_entries


def _counted(entries: int) -> str:
    return "1 entry" if entries == 1 else f"{entries:,} entries"


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:,.1f} KiB"


def run(arguments: argparse.Namespace) -> int:
    logging.getLogger("hotloop").addFilter(lambda record: "corrupt" in record.getMessage())
    store, clears = Store(), arguments.action == "clear"
    info = before = store.info()
    if clears:
        store.clear()
        info = store.info()
    removed = _entries(before) - _entries(info)
    failed = clears and bool(info.problem) and not removed
    if arguments.json:
        print(json.dumps(as_json(info) | ({"removed": removed} if clears else {}), indent=2))
    elif failed:
        print(f"hotloop: cannot clear {info.path}: {info.problem}", file=sys.stderr)
    elif clears:
        print(f"Removed {_counted(removed)} from {info.path}")
    else:
        print(f"Store:    {info.path}")
        print(f"Code:     {_counted(info.code_entries)}, {size(info.code_bytes)}")
        print(f"Records:  {_counted(info.record_entries)}, {size(info.record_bytes)}")
        print(f"Limit:    {size(info.max_bytes)}")
        if info.problem:
            print(f"Problem:  {info.problem}")
    return int(failed)
