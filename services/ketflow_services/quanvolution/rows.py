"""Pooled features as the classifier takes them: one row of named columns per image."""

import polars as pl

from ketflow.quanvolution.pooling import feature_names
from ketflow_services.quanvolution.task import Part, Task


def feature_frame(task: Task, part: Part) -> pl.DataFrame:
    names = feature_names(task.bank.fingerprint, task.shape)
    return pl.from_numpy(part.features.reshape(len(part.ids), len(names)), names, orient="row")
