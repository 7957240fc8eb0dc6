"""Import a project's modules as they are, with stand-ins for the packages that they only show with.

The hot functions need nothing but NumPy and SciPy. Their modules also import plotting, image and
data-set packages, which would be measured in their place, or have to be installed for nothing.
"""

import ast
import importlib
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

ABSENT = """matplotlib matplotlib.pyplot matplotlib.cm matplotlib.colors mpl_toolkits
    mpl_toolkits.mplot3d cv2 progressbar terminaltables sklearn sklearn.datasets""".split()
SLOW_PACKAGES = ("numpy_ml.utils",)  # Their `__init__` imports what no case needs.


class WindowClosed(Exception):
    """Ends an animation, as its user would."""


class Window:
    """Takes any call of a plotting library, and keeps a copy of the arrays that it is shown."""

    def __init__(self) -> None:
        self.shown: list[np.ndarray] = []
        self.frames, self.last_frame = 0, 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "Window":
        self.shown += [np.array(arg) for arg in args if isinstance(arg, np.ndarray)]
        return self

    def pause(self, seconds: float) -> None:
        self.frames += 1
        if self.frames == self.last_frame:
            raise WindowClosed

    def reopen(self) -> None:
        self.shown, self.frames = [], 0


class Checkout:
    """One project's folder. Loading from it changes `sys.modules`, so use a process for each."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.window = folder, Window()
        for name in ABSENT:
            parent, _, child = name.rpartition(".")
            module = sys.modules[name] = ModuleType(name)
            module.__spec__ = ModuleSpec(name, None)
            module.__getattr__ = self.window.__getattr__
            module.pause = self.window.pause
            if parent:
                setattr(sys.modules[parent], child, module)
        vars(np).update(int=int)  # NumPy 1.24 dropped this alias.

    def close_window_after(self, frames: int) -> None:
        self.window.last_frame = frames

    def load(
        self, name: str, under: str = "", *, alone: bool = False, definitions_only: bool = False
    ) -> ModuleType:
        """Import a module.

        alone: skip the `__init__` of its packages, which import all of the project.
        definitions_only: skip the calls with which a script starts itself.
        """
        root = self.folder / under
        sys.path.insert(0, str(root))
        if definitions_only:
            path, module = root / f"{name}.py", ModuleType(name)
            tree = ast.parse(path.read_bytes())
            tree.body = [node for node in tree.body if not isinstance(node, ast.Expr)]
            module.__file__, sys.modules[name] = str(path), module
            exec(compile(tree, path, "exec"), vars(module))
        if alone:
            parts = name.split(".")
            packages = [".".join(parts[:count]) for count in range(1, len(parts))]
            for package in (*packages, *(p for p in SLOW_PACKAGES if p.startswith(parts[0]))):
                module = sys.modules[package] = ModuleType(package)
                module.__path__ = [str(root.joinpath(*package.split(".")))]
                if parent := package.rpartition(".")[0]:
                    setattr(sys.modules[parent], package.rpartition(".")[2], module)
        return importlib.import_module(name)

    def modules(self) -> list[ModuleType]:
        """Those of the project that are loaded."""
        files = [(module, vars(module).get("__file__")) for module in list(sys.modules.values())]
        return [module for module, file in files if file and self.folder in Path(file).parents]
