"""The objects that `jit` runs on. The compiler is imported only once something is hot."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, TypeVar

from hotloop.adaptive.cache import HotPathDetector, JitCache
from hotloop.adaptive.config import JitConfig, RuntimeOptimizerConfig
from hotloop.adaptive.state import shared_state

if TYPE_CHECKING:
    from hotloop.adaptive.optimizer import AdaptiveOptimizer
    from hotloop.adaptive.runtime_optimizer import RuntimeOptimizer

T = TypeVar("T")


class Runtime:
    def __init__(self) -> None:
        self.state = shared_state()
        self.config, self.limits = JitConfig(), RuntimeOptimizerConfig()
        self.cache, self.detector = JitCache(self.config), HotPathDetector(self.config)

    @functools.cached_property
    def compiler(self) -> RuntimeOptimizer:
        from hotloop.adaptive.runtime_optimizer import RuntimeOptimizer

        return self._first("compiler", RuntimeOptimizer(self.limits))

    @functools.cached_property
    def optimizer(self) -> AdaptiveOptimizer:
        from hotloop.adaptive.optimizer import AdaptiveOptimizer

        optimizer = AdaptiveOptimizer(self.config)
        optimizer.hot_path_detector = self.detector
        return self._first("optimizer", optimizer)

    def _first(self, name: str, made: T) -> T:
        """Of threads that race to make something, all use the first one's."""
        first: T = vars(self).setdefault(name, made)
        return first

    @property
    def is_warm(self) -> bool:
        """Whether the compiler has been imported."""
        return "compiler" in vars(self)

    def wait(self) -> None:
        from hotloop.adaptive.budget import catch_up

        with self.state.tracing:
            for site in self.state.sites():
                for region in site.all_regions():
                    catch_up(self, region)
        self.state.helper.wait()
        self.state.alarms.flush()


_made: list[Runtime] = []  # Of racing threads, the first counts.


def runtime() -> Runtime:
    """The live `config`, `cache`, `optimizer` and `compiler`."""
    if not _made:
        _made.append(Runtime())
    return _made[0]


def configure(config: JitConfig | RuntimeOptimizerConfig) -> None:
    """Change the live settings. Loaded variants stay, as far as the new limits allow."""
    live = runtime()
    if isinstance(config, RuntimeOptimizerConfig):
        live.limits = config
        if live.is_warm:
            live.compiler.config = config
    elif isinstance(config, JitConfig):
        live.config = live.cache.config = live.detector.config = config
        if "optimizer" in vars(live):
            live.optimizer.config = config
        live.cache.trim()
    else:
        raise TypeError(f"configure takes a JitConfig or a RuntimeOptimizerConfig, not {config!r}")
    for site in live.state.sites():
        site.resize(live.config.profiling_window)
        site.changed()
