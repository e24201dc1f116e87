"""Seeded random graphs, on which the engine must agree with ONNX Runtime."""

from harness.differential import elementwise, layers, microsoft, movement
from harness.differential.case import RECIPES, Case, join

__all__ = ["RECIPES", "Case", "elementwise", "join", "layers", "microsoft", "movement"]
