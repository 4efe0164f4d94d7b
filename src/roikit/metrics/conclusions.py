"""An evaluation's conclusions, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from roikit.metrics.error_analysis import ADVICE, ERROR_KINDS, Outcome
from roikit.metrics.evaluation import Evaluation
from roikit.metrics.tables import counted, with_interval

_WEAKEST = 3
_CLEAR_GAIN = 0.01  # in F1, for which another threshold is worth advising
_SURE_SUSPICION = 0.5


def conclusions(subject: str, scores: Evaluation, mistakes: Sequence[Outcome]) -> Iterator[str]:
    """`subject` says which images were scored, as in "the test split of pets"."""
    size = f"{counted(scores.images, 'image')} with {counted(scores.objects, 'object')}"
    ap50 = with_interval(scores.ap50, scores.intervals["ap50"])
    yield f"On {subject}, which has {size}, AP50 is {ap50}. Brackets hold 95% intervals."

    ranked = sorted(
        (one.ap50, name) for name, one in scores.classes.items() if one.ap50 is not None
    )
    if len(ranked) > 1:
        weakest = [
            f"{name} ({ap:.2f}, from {counted(scores.classes[name].objects, 'object')})"
            for ap, name in ranked[: min(_WEAKEST, len(ranked) - 1)]
        ]
        yield f"The lowest AP50 is that of {', then '.join(weakest)}."

    if scores.min_score is None:
        yield "No detection is right, so no threshold can be advised."
    elif scores.f1 - scores.f1_at_threshold > _CLEAR_GAIN:
        gain = (
            f"which raises F1 from {scores.f1_at_threshold:.2f} to {scores.f1:.2f} on these images"
        )
        yield f"Use a threshold of {scores.min_score:.2f}, {gain}."
    else:
        yield (
            f"Keep {scores.threshold_text}: it finds {scores.recall:.0%} of the objects, "
            f"and {scores.precision or 0:.0%} of its detections are right."
        )

    for kind, count in Counter(mistake.kind for mistake in mistakes).most_common(1):
        share = f"{count:,} of {counted(len(mistakes), 'mistake')}"
        yield f"The commonest kind is “{kind}”, with {share}: {ERROR_KINDS[kind]}. {ADVICE[kind]}"
    if sure := sum(error.suspicion >= _SURE_SUSPICION for error in scores.label_errors):
        yield f"The labels deserve a second look in {counted(sure, 'place')}; see the label review."
