"""Feature maps, seen also as one table of rows from which RoIs and anchors gather."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(eq=False)
class Features:
    maps: list[Tensor]  # L levels of (B, C, h, w), finest first
    strides: list[int]
    padded_size: tuple[int, int]  # height and width of the images that they came from

    @cached_property
    def rows(self) -> Tensor:
        """(cells, C): level by level, image by image, row by row."""
        levels = [level.permute(0, 2, 3, 1).flatten(0, 2) for level in self.maps]
        rows = torch.cat(levels) if len(levels) > 1 else levels[0]
        return rows if rows.is_cpu and rows.dtype == torch.bfloat16 else rows.float()

    @cached_property
    def layout(self) -> Tensor:
        """(L, 4) int64 for each level: its first row, height, width and stride."""
        layout, first_row = [], 0
        for level, stride in zip(self.maps, self.strides, strict=True):
            count, _, height, width = level.shape
            layout.append((first_row, height, width, stride))
            first_row += count * height * width
        return torch.tensor(layout).to(self.maps[0].device, non_blocking=True)

    def detached(self) -> "Features":
        return Features([level.detach() for level in self.maps], self.strides, self.padded_size)

    def patches(self, image: Tensor, cell: Tensor) -> Tensor:
        """(N, 3, 3, C) neighbourhoods, zero off the map. `cell` (N,) counts on across levels."""
        cells_in_level = self.layout[:, 1] * self.layout[:, 2]
        ends = cells_in_level.cumsum(dim=0)
        level = torch.bucketize(cell, ends, right=True)
        place = (cell - (ends - cells_in_level)[level])[:, None, None]
        first_row, height, width, _ = self.layout[level, :, None, None].unbind(dim=1)

        around = torch.arange(-1, 2, device=cell.device)
        y, x = place // width + around[:, None], place % width + around
        on_map = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        rows = (first_row + (image[:, None, None] * height + y) * width + x) * on_map
        gathered = self.rows.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return gathered * on_map[..., None]
