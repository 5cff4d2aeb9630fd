"""Speed and memory, as every run records them."""

import resource
import sys
import time
from collections.abc import Callable
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from terratrain.task import Batch, Descend
from terratrain.training.backend import World

# Dense 16-bit FLOP/s from the makers' data sheets. The first name that matches counts.
_DATA_SHEETS = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H200 NVL": 835e12}
_DATA_SHEETS |= {"H100": 989e12, "H200": 989e12, "A100": 312e12}


def flops_per_sample(update: Descend, sample: Batch) -> int:
    """The matrix products of one forward and backward pass, with attention counted in full.

    Recomputation, padding, validation and the optimizer do not count.
    """
    parameters = [p for p in update.network.parameters() if p.requires_grad]
    buffers = [(buffer, buffer.clone()) for buffer in update.network.buffers()]
    fused = torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled
    # The counter cannot see inside fused kernels.
    torch.backends.mkldnn.enabled = torch.backends.cudnn.enabled = False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            update.loss(sample).sum().backward(inputs=parameters)
    finally:
        torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled = fused
    update.network.zero_grad()
    for buffer, before in buffers:
        buffer.copy_(before)
    return counter.get_total_flops()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The data sheet's rate where we know it, and else that of a large product."""
    known = [rate for name, rate in _DATA_SHEETS.items() if name in device_name(device)]
    if known and dtype != torch.float32:
        return known[0]
    if device.type == "cuda":
        return _product_rate(device, dtype, 4096, time.perf_counter)
    if not torch.cpu._is_avx512_bf16_supported():
        dtype = torch.float32  # anything lower is emulated
    # One thread, on its own clock: a busy machine must not lower the peak and flatter the run.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    rate = _product_rate(device, dtype, 512, time.thread_time)
    torch.set_num_threads(threads)
    return rate * threads


@cache
def _product_rate(
    device: torch.device, dtype: torch.dtype, size: int, clock: Callable[[], float]
) -> float:
    matrix = torch.linspace(-1, 1, size * size, device=device).view(size, size).to(dtype)
    seconds = []
    for _ in range(3):
        started = clock()
        for _ in range(3):
            product = matrix @ matrix
        product[0, 0].item()
        seconds.append(clock() - started)
    return 3 * 2 * size**3 / max(min(seconds), 1e-6)


class Meter:
    """Averages over the training steps so far, less the first ones, which warm up."""

    def __init__(self, batch_size: int, flops: int, peak: float, world: World) -> None:
        self.batch_size, self.flops, self.peak, self.world = batch_size, flops, peak, world
        self.steps, self.seconds, self.cpu_seconds, self.waited = 0, 0.0, 0.0, 0.0
        self._intervals = 0
        if world.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()

    def add(self, steps: int, seconds: float, cpu_seconds: float, waited: float) -> None:
        self._intervals += 1
        if self._intervals == 2:
            self.steps, self.seconds, self.cpu_seconds, self.waited = 0, 0.0, 0.0, 0.0
        self.steps += steps
        self.seconds += seconds
        self.cpu_seconds += cpu_seconds
        self.waited += waited

    @property
    def step_seconds(self) -> float:
        return self.seconds / self.steps

    def read(self, step: int) -> dict[str, float]:
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        figures = {
            "step_seconds": self.step_seconds,
            "step_cpu_seconds": self.cpu_seconds / self.steps,
            "memory_gb": resident / (2**30 if sys.platform == "darwin" else 2**20),
        }
        if self.world.device.type == "cuda":
            figures["gpu_memory_gb"] = torch.cuda.max_memory_allocated() / 2**30
        if self.flops:
            speed = self.steps * self.batch_size / self.seconds
            figures |= {
                "flops_per_step": self.flops * self.batch_size,
                "flops": self.flops * self.batch_size * step,
                "samples_per_second": speed,
                "data_wait": self.waited / self.seconds,
                "mfu": speed * self.flops / (self.peak * self.world.size),
            }
        return figures
