import torch

from m3kernels.views import view_extent


def test_the_extent_of_a_view_includes_its_gaps():
    pool = torch.empty(2, 10, 16)
    assert view_extent(pool.transpose(0, 1)) == 320
    assert view_extent(pool[:, :3].transpose(0, 1)) == 1 + 2 * 16 + 160 + 15
    assert view_extent(pool[:, :0]) == 0
