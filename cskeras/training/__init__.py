"""Recipes, and the call of `model.fit` that turns one into a preset."""

from cskeras.training.objectives import psnr, root_mean_squared_error
from cskeras.training.recipes import RECIPES, Recipe
from cskeras.training.run import train

__all__ = ["RECIPES", "Recipe", "psnr", "root_mean_squared_error", "train"]
