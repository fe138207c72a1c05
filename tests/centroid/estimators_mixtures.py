import daskcluster as dc
from tests.centroid.estimators import DRAWN_BY_ROW
from tests.support import Case

CASES = [
    Case(dc.GaussianMixture(3, random_state=0), expected_failures=DRAWN_BY_ROW),
    Case(dc.KMedoids(3, random_state=0), expected_failures=DRAWN_BY_ROW),
    Case(dc.KMedians(3, random_state=0), expected_failures=DRAWN_BY_ROW),
]
