"""An encoder and a learner that are kept together, saved, and taught new classes.

`estimator` has the public `Classifier`, which follows scikit-learn's conventions. It wraps a
`model.Model`, which the commands use directly.
"""

from stream_store._util.errors import require_baselines

require_baselines("scipy", "sklearn")
