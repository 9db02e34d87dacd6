"""Everything that a classifier has learned, and its conversion to and from the saved record."""

from dataclasses import dataclass
from typing import Self

from ketflow.data.blocks import BlockFiller
from ketflow.data.classes import Classes
from ketflow.data.values import class_key
from ketflow.learning.decision import RecentProbabilities, window_size
from ketflow.learning.learner import Learner
from ketflow.learning.noise_fit import NoiseFit
from ketflow.learning.paper.learner import PaperLearner
from ketflow.learning.parameters import Parameters, Recipe
from ketflow.learning.reuploading.learner import ReuploadingLearner
from ketflow.saved.container import recast, require
from ketflow.saved.model import (
    SavedBackend,
    SavedModel,
    SavedNoiseFit,
    SavedParameters,
    SavedRecentProbabilities,
)
from ketflow.saved.rows import SavedBlocks

RECIPES: dict[Recipe, type[Learner]] = {"default": ReuploadingLearner, "paper": PaperLearner}


@dataclass
class ModelState:
    parameters: Parameters
    blocks: BlockFiller
    learner: Learner
    recent: RecentProbabilities
    n_blocks: int = 0
    version: int = 0
    n_drifts: int = 0
    n_failures: int = 0
    drift_pending: bool = False
    """An alarm that no training has answered yet."""
    noise: NoiseFit | None = None
    """To the last noisy backend that it trained for. It applies only there."""
    saved_backend: SavedBackend | None = None
    """What it ran on, if it was loaded."""

    @classmethod
    def start(cls, parameters: Parameters) -> Self:
        learner = RECIPES[parameters.recipe].start(parameters)
        recent = RecentProbabilities.empty(parameters.flag_share)
        return cls(parameters, BlockFiller.empty(parameters.block_size), learner, recent)

    @classmethod
    def from_record(cls, record: SavedModel) -> Self:
        parameters = recast(record.parameters, Parameters)
        recipe, blocks = RECIPES[parameters.recipe], recast(record.blocks, BlockFiller)
        require(isinstance(record.learner, recipe.record), "its weights are another recipe's")
        require(blocks.labelled.capacity == parameters.block_size, "a block has another size")
        require(record.n_blocks >= 0, "a count is out of range")
        learner = recast(record.learner, recipe)
        learner.check(parameters, len(blocks.classes.labels))
        recent = recast(record.recent, RecentProbabilities)
        require(
            len(recent.values) == window_size(parameters.flag_share), "a window has another size"
        )
        noise = recast(record.noise, NoiseFit) if record.noise else None
        if noise:
            n_observables = len(learner.circuit(parameters).observables)
            require(noise.sums.shape[1] == n_observables, "the fit to noise is another circuit's")
        counts = record.n_blocks, record.version, record.n_drifts, record.n_failures
        rest = record.drift_pending, noise, record.backend
        return cls(parameters, blocks, learner, recent, *counts, *rest)

    @property
    def n_learned(self) -> int:
        return self.n_blocks * self.parameters.block_size + len(self.blocks.labels)

    def to_record(self, backend: SavedBackend) -> SavedModel:
        return SavedModel(
            recast(self.parameters, SavedParameters),
            backend,
            recast(self.blocks, SavedBlocks),
            recast(self.learner, self.learner.record),
            recast(self.recent, SavedRecentProbabilities),
            *(self.n_blocks, self.version, self.n_drifts, self.n_failures, self.drift_pending),
            recast(self.noise, SavedNoiseFit) if self.noise else None,
        )

    def take_recent(self, source: Parameters, recent: RecentProbabilities) -> None:
        """In place of its own, if there are any and they are of the class that it flags."""
        own, theirs, share = self.parameters.positive, source.positive, self.parameters.flag_share
        is_same = own is not None and theirs is not None and class_key(own) == class_key(theirs)
        if is_same and recent.n_seen:
            self.recent = recent.copy() if share == source.flag_share else recent.for_share(share)

    def for_serving(self) -> Self:
        """A copy with the same predictions, without what only learning needs."""
        blocks = BlockFiller.empty(self.parameters.block_size)
        blocks.classes = Classes([*self.blocks.classes.labels])
        parts = blocks, self.learner.for_serving(self.parameters), self.recent.copy()
        return type(self)(
            self.parameters, *parts, version=self.version, n_drifts=self.n_drifts, noise=self.noise
        )
