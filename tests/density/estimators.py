import daskcluster as dc
from tests.support import Case

CASES = [
    Case(dc.DBSCAN(2.0), for_checks=dc.DBSCAN()),
    Case(dc.DensityPeaks(3)),
]
