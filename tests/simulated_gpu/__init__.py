"""A CUDA or MPS device, simulated on the CPU, that enforces the device's rules and counts the host's waits.

It has no kernels of its own, no autocast and no memory limit, so it says nothing of speed or of rounding.
"""

from simulated_gpu.device import SimulatedGpu as SimulatedGpu
from simulated_gpu.patches import simulate as simulate
