import daskcluster as dc
from tests.support import Case

DRAWN_BY_ROW = {"check_sample_weight_equivalence_on_dense_data": "repeating rows changes the random draws"}

CASES = [
    Case(dc.KMeans(3, random_state=0), expected_failures=DRAWN_BY_ROW),
    Case(dc.MiniBatchKMeans(3, random_state=0), expected_failures=DRAWN_BY_ROW),
]
