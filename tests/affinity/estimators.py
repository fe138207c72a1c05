import daskcluster as dc
from tests.support import Case

UNKNOWN = {"check_classifiers_classes": "it uses -1 as a class, which here means unknown"}

CASES = [
    Case(dc.SpectralClustering(3, random_state=0)),
    Case(dc.LabelPropagation(random_state=0), expected_failures=UNKNOWN, supervised=True),
    Case(dc.LabelSpreading(random_state=0), expected_failures=UNKNOWN, supervised=True),
]
