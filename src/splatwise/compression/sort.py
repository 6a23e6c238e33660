"""Ordering Gaussians so that neighbouring pixels are alike."""

from collections.abc import Mapping

from torch import Tensor

from splatwise.core.morton import morton_order


def sort_splats(splats: Mapping[str, Tensor], verbose: bool = True) -> dict[str, Tensor]:
    """Every table in the order of a Z curve through "means".

    The curve fills an image row by row. Folding it along a second curve through the image makes
    PNG files about 5% larger.
    """
    if verbose:
        print(f"Sorting {len(splats['means']):,} Gaussians by position.")
    order = morton_order(splats["means"])
    return {name: table[order] for name, table in splats.items()}
