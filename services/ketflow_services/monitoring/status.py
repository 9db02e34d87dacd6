"""What the pipeline's scores and the self-check say at one moment."""

from dataclasses import dataclass, field

from ketflow.data.values import Label
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.saved.live_scores import SavedEpisode, SavedJudgement
from ketflow_services.scoring.class_history import ClassWindow
from ketflow_services.scoring.classes import score_key
from ketflow_services.scoring.live import Scores
from ketflow_services.selfcheck.check import self_check
from ketflow_services.selfcheck.findings import Finding
from ketflow_services.selfcheck.recent import Recent


@dataclass(frozen=True)
class Status:
    findings: list[Finding] = field(default_factory=list)
    scores: Scores = field(default_factory=Scores)
    by_class: dict[Label, ClassWindow] = field(default_factory=dict)
    positive: Label | None = None
    judgement: SavedJudgement | None = None
    """None where this instance scores no labels."""
    episodes: list[SavedEpisode] = field(default_factory=list)
    n_alarms: int = 0
    n_unscored: int = 0
    """Events that are newer than any whose label has been scored."""

    @classmethod
    def of(cls, pipeline: Pipeline | None, recent: Recent) -> "Status":
        if pipeline is None:
            return cls()
        findings = self_check(pipeline, recent)
        if pipeline.role == "scorer":
            return cls(findings)
        scores = pipeline.scores
        with scores.lock:
            return cls(
                findings,
                by_class=scores.by_class(),
                positive=score_key(pipeline.model.positive),
                judgement=scores.judgement(),
                episodes=list(scores.verdicts.state.episodes),
                n_alarms=scores.verdicts.state.n_alarms,
                n_unscored=scores.n_unscored(),
            )
