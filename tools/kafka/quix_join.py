"""The peer in benchmarks/late_labels.py: Quix Streams joins labels in its state store, for ARF.

It runs in an environment of its own, exactly once. Records are keyed by their event's id.
Arguments: bootstrap servers, application id, commit interval in seconds.
"""

import sys
import tempfile

from quixstreams import Application
from river.forest import ARFClassifier

bootstrap_servers, name, commit_interval = sys.argv[1:]
model = ARFClassifier(seed=0)


def join(record, state):
    if (features := record.get("features")) is None:
        if (features := state.get("features")) is not None:
            state.delete("features")
            model.learn_one(features, record["label"])
        return None
    probabilities = model.predict_proba_one(features)
    prediction = max(probabilities, key=probabilities.get, default=None)
    if record.get("label") is None:
        state.set("features", features)
    else:
        model.learn_one(features, record["label"])
    return {"id": record["id"], "prediction": prediction, "probabilities": probabilities}


with tempfile.TemporaryDirectory() as folder:
    app = Application(
        broker_address=bootstrap_servers,
        consumer_group=name,
        processing_guarantee="exactly-once",
        commit_interval=float(commit_interval),
        auto_offset_reset="earliest",
        # As in ketflow. The default stalls a consumer for a second whenever its queue has filled.
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        state_dir=folder,
        loglevel="WARNING",
    )
    answers = app.dataframe(app.topic(f"{name}-events")).apply(join, stateful=True)
    answers.filter(lambda answer: answer is not None).to_topic(app.topic(f"{name}-predictions"))
    app.run()
