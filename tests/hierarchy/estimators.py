import daskcluster as dc
from tests.centroid.estimators import DRAWN_BY_ROW
from tests.support import Case

NUMBERED_BY_ROW = {
    "check_sample_weight_equivalence_on_dense_data": "it shuffles the rows, and clusters are numbered by their first"
}

CASES = [
    Case(dc.AgglomerativeClustering(3), expected_failures=NUMBERED_BY_ROW),
    Case(dc.AgglomerativeClustering(3, linkage="single"), expected_failures=NUMBERED_BY_ROW),
    Case(
        dc.AgglomerativeClustering(3, linkage="average", max_leaves=40),
        expected_failures=NUMBERED_BY_ROW,
    ),
    Case(dc.DivisiveClustering(3), expected_failures=NUMBERED_BY_ROW),
    Case(dc.BisectingKMeans(3, random_state=0), expected_failures=DRAWN_BY_ROW),
]
