"""The processor that code is generated for, as plain data."""

from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Target:
    """An LLVM triple, CPU name and feature list, such as `+avx2,+fma,-avx512f`.

    The properties read `features` alone, so it should spell out what `cpu` implies.
    """

    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        """The full width of a SIMD register."""
        if self.has("avx512f"):
            return 64
        return 32 if self.has("avx") or self.has("avx2") else 16

    @property
    def has_fma(self) -> bool:
        """Whether `llvm.fma` is one instruction rather than a library call."""
        return self.is_arm or self.has("fma") or self.has("avx512f")

    @property
    def has_masks(self) -> bool:
        """Whether loads and stores of any width can leave lanes out at no cost."""
        return self.has("avx512bw") and self.has("avx512vl")

    @property
    def masks_slow_streams(self) -> bool:
        """Whether a long row takes much longer under a mask, as it does on AMD's processors."""
        return self.has("sse4a")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@cache
def host_target() -> Target:
    """The processor that this process runs on."""
    from llvmlite import binding  # Slow to import, and a `Target` is useful without it.

    return Target(
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten(),
    )
