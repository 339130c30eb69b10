"""Hooks that send a run's settings and numbers to Weights & Biases or to MLflow."""

from .to_mlflow import MLflow
from .to_wandb import WandB

__all__ = ["MLflow", "WandB"]
