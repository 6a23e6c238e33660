"""Settings that are each valid, but not together."""

from splatwise.core.errors import InputError
from splatwise.training.config import TrainConfig
from splatwise.training.recipes import RECIPES


def check_together(config: TrainConfig) -> None:
    """Refuse a setting that needs another. Apart, since a file may leave the other to a flag."""
    flat, has_budget = config.model == "2dgs", RECIPES[config.strategy].has_budget
    budgeted = " or ".join(name for name, recipe in RECIPES.items() if recipe.has_budget)
    has_masks = config.masks or config.auto_masks or config.isolate
    for name, given, needed, met in [
        ("antialiased", config.antialiased, "the model 3dgs", not flat),
        ("quality", config.quality != "standard", f"the strategy {budgeted}", has_budget),
        ("lr.shN", config.lr.shN, "an sh_degree above 0", config.sh_degree),
        ("lr.exposure", config.lr.exposure, "exposure", config.exposure),
        ("lr.poses", config.lr.poses, "refine_poses", config.refine_poses),
        ("mask_mode", config.mask_mode != "ignore", "masks", has_masks),
        ("depth_kind", config.depth_kind != "auto", "depth", config.depth),
        ("depth_weight", config.depth_weight, "depth", config.depth),
        ("eval_steps", config.eval_steps, "eval", config.eval),
    ]:
        if given and not met:
            raise InputError(f"{name} has no effect without {needed}")
    if config.isolate and config.background not in ("random", TrainConfig.background):
        raise InputError("background has no effect with isolate, which leaves nothing behind")
