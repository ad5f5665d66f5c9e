"""Keras layers, independent of the models that are built from them."""

from cskeras.layers.attention import WindowAttention
from cskeras.layers.convolution import ConvBlock, ReflectConv
from cskeras.layers.refinement import Refinement
from cskeras.layers.resampling import BicubicUpsampling, PixelShuffle
from cskeras.layers.transformer import TransformerLayer, TransformerStage

__all__ = [
    "BicubicUpsampling",
    "ConvBlock",
    "PixelShuffle",
    "Refinement",
    "ReflectConv",
    "TransformerLayer",
    "TransformerStage",
    "WindowAttention",
]
