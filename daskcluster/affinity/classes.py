"""The classes in `y`, and the codes that stand for them: a class's position, or -1 for none."""

from functools import partial
from typing import NamedTuple

import numpy as np

from daskcluster.engine.blocks import MISSING, NOISE, Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, join, pick
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.labels import ranks_within

_EXAMPLES = 10
_MOST_CLASSES = 10_000


class Census(NamedTuple):
    classes: np.ndarray
    examples: Sample
    """A few random rows of every class, however rare."""


def take_census(rows: Rows, draws: Draws) -> Census:
    """In one pass."""
    examples = rows.reduce("find-classes", _block_examples, partial(_merge_examples, draws), draws)
    if not len(examples):
        raise ValueError("y has no label: it is -1 for every row that takes part")
    classes = np.unique(examples.extras["y"])
    if classes.dtype.kind in "OT":
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "biuf":
        classes = classes.astype(np.int32 if np.abs(classes.astype(float)).max() < 2**31 else np.int64)
    return Census(classes, examples)


def _known(y: np.ndarray) -> np.ndarray:
    """The positions of the rows that have a label. An earlier result's -2 is none, nor is NaN."""
    if y.ndim > 1:
        raise ValueError(f"y must have one label for each row, not {y.shape[1]}")
    if y.dtype.kind == "O":
        return np.flatnonzero([_is_label(label) for label in y])
    if y.dtype.kind in "TU":
        return np.flatnonzero((y != str(NOISE)) & (y != ""))
    return np.flatnonzero((y != NOISE) & (y != MISSING) & (y == y))


def _is_label(label: object) -> bool:
    if isinstance(label, str):
        return label not in (str(NOISE), "")
    return isinstance(label, int | float | np.number) and label == label and label not in (NOISE, MISSING)


def _block_examples(block: Block, draws: Draws) -> Sample:
    known = _known(block.extras["y"])
    labels = block.extras["y"][known]
    if labels.dtype.kind == "f" and (odd := labels[(labels != np.round(labels)) | np.isinf(labels)]).size:
        raise ValueError(f"Unknown label type: continuous. y must hold classes, but it has {odd[0]:g}")
    return pick(block, known[_luckiest(labels, draws.uniform(block.indices[known]))])


def _merge_examples(draws: Draws, a: Sample, b: Sample) -> Sample:
    both = join([a, b])
    return both[_luckiest(both.extras["y"], draws.uniform(both.indices))]


def _luckiest(labels: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """The positions, ascending, of the lowest draws in each class."""
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"y has more than {_MOST_CLASSES:,} distinct values, which is too many for classes")
    order = np.lexsort((luck, codes))
    return np.sort(order[ranks_within(codes[order]) < _EXAMPLES])


def codes_of(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A label that is not among `classes` gets the code after their last."""
    codes, known = np.full(len(y), NOISE, np.int32), _known(y)
    labels = np.array(y[known].tolist()) if y.dtype.kind in "OT" else y[known]
    if len(known):
        places = np.minimum(classes.searchsorted(labels), len(classes) - 1)
        codes[known] = np.where(classes[places] == labels, places, len(classes))
    return codes


def names_of(classes: np.ndarray) -> np.ndarray:
    """What each code stands for, with -2 and -1 standing for themselves."""
    return np.array([*classes.tolist(), MISSING, NOISE], classes.dtype if classes.dtype.kind == "i" else object)
