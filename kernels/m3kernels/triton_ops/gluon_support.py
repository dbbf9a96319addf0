"""What the Gluon kernels share."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy

# Triton 3.6, the oldest supported version, has the second name of each pair.
sync_warps = getattr(gl, "barrier", None) or gl.thread_barrier  # those of the caller's partition
copy_to_shared_async = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared


@gluon.constexpr_function
def get_quad_layout(warps):
    """[16 * warps, 4]: the rows of an MMA's accumulator, with one column for each of the four threads of a row."""
    lane_bases = [[0, 1], [0, 2], [1, 0], [2, 0], [4, 0]]
    warp_bases = [[16 << bit, 0] for bit in range(warps.bit_length() - 1)]
    return gl.DistributedLinearLayout([[8, 0]], lane_bases, warp_bases, [], [16 * warps, 4])
