"""Decide from their names which labels or directories hold good images, and which defects."""

import re
from collections.abc import Collection

from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import match_class_names, normalize_class_name
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError

GOOD, ANOMALOUS = "good", "anomalous"

_GOOD_WORDS = r"goods?|ok|okay|normals?|nominal|pass|passed|intact|healthy|flawless|undamaged"
_DEFECT_WORDS = (
    r"bad|ng|nok|ko|fail|failed|rejects?|rejected|abnormal|anomal\w*|def|defect\w*|fault\w*"
    r"|damage\w*|broken|crack\w*|scratch\w*"
)
_NEGATION = r"(no|non|not|without) ?"
_GOOD_NAME = re.compile(rf"\b({_GOOD_WORDS}|\w*free|{_NEGATION}({_DEFECT_WORDS}))\b")
_NEGATED_GOOD_NAME = re.compile(rf"\b{_NEGATION}({_GOOD_WORDS})\b")
_DEFECT_NAME = re.compile(rf"\b({_DEFECT_WORDS})\b")


def match_verdict(name: str) -> str | None:
    """Return GOOD or ANOMALOUS if `name` states one, as `OK_front` and `not-good` do."""
    words = " ".join(re.findall(r"[^\W\d_]+", normalize_class_name(name)))
    if _NEGATED_GOOD_NAME.search(words):
        return ANOMALOUS
    if _GOOD_NAME.search(words):
        return GOOD
    return ANOMALOUS if _DEFECT_NAME.search(words) else None


def lists_only_good(data: DataConfig) -> bool:
    return {match_verdict(name) for name in data.classes or ()} == {GOOD}


def resolve_verdicts(labels: Collection[str], data: DataConfig) -> dict[str, str]:
    """Map each label to GOOD or ANOMALOUS. Beside a good label, any other is a kind of defect.

    Raises:
        DataRejectedError: Several labels could be the good one.
    """
    names = match_class_names(labels, (), data.class_map)
    stated = {label: match_verdict(name) for label, name in names.items()}
    has_good = GOOD in stated.values()
    unknown = sorted({names[label] for label, verdict in stated.items() if not verdict})
    if len(unknown) > 1 and not (has_good or lists_only_good(data)):
        raise DataRejectedError(
            f"It is unclear which of {format_name_list(unknown, 6)} hold good images. Map those "
            f"to `{GOOD}` in data.class_map. If all do, set `data.classes: [{GOOD}]`."
        )
    default = ANOMALOUS if has_good else GOOD
    return {label: verdict or default for label, verdict in stated.items()}
