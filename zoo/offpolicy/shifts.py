"""Random shifts of pictures (arXiv 2004.13649), which keep a value function from memorising single frames."""

import torch
from torch import Tensor


def shifted(pictures: Tensor, channels_last: bool, max_shift: int) -> Tensor:
    """Move each of a batch by up to `max_shift` pixels each way, repeating its edges. A stack moves as one."""
    for axis in (-3, -2) if channels_last else (-2, -1):
        side = pictures.shape[axis]
        offsets = torch.randint(-max_shift, max_shift + 1, (len(pictures), 1), device=pictures.device)
        sources = (torch.arange(side, device=pictures.device) + offsets).clamp(0, side - 1)
        shape = [len(pictures)] + [1] * (pictures.ndim - 1)
        shape[axis] = side
        pictures = pictures.gather(axis, sources.view(shape).expand_as(pictures))
    return pictures
