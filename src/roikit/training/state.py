"""A run's position. Only the training loop changes it, through these methods."""

from dataclasses import dataclass


@dataclass
class TrainState:
    """Field names are keys in checkpoints. `step` is all the state that the data stream has."""

    step: int = 0
    seconds: float = 0.0
    stage: int = 0
    stage_start: int = 0  # the step at which this stage began
    progress: float = 0.0  # through this stage, from 0 to 1
    validations: int = 0
    best_score: float = -1.0
    validations_since_gain: int = 0
    finished: bool = False

    @property
    def steps_in_stage(self) -> int:
        return self.step - self.stage_start

    def begin_stage(self, stage: int) -> None:
        self.stage, self.stage_start, self.progress = stage, self.step, 0.0

    def count_step(self, progress: float, seconds: float) -> None:
        self.step += 1
        self.progress, self.seconds = max(self.progress, progress), seconds

    def is_validation_due(self, total_validations: int) -> bool:
        """Whether the run has passed one of its evenly spaced validations without making it."""
        return int(self.progress * total_validations) > self.validations

    def count_validation(self, score: float | None, total_validations: int) -> bool:
        """Whether `score` is the best so far. With None, nothing was scored and the latest wins."""
        self.validations = int(self.progress * total_validations)
        has_gained = score is None or score > self.best_score
        self.validations_since_gain = 0 if has_gained else self.validations_since_gain + 1
        is_best = score is None or score >= self.best_score
        self.best_score = max(self.best_score, score or 0.0)
        return is_best

    def stop_early(self, total_validations: int) -> None:
        self.progress, self.validations = 1.0, total_validations

    def finish(self) -> None:
        self.finished = True
