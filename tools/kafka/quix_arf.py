"""The peer in benchmarks/kafka_speed.py: River's ARF in Quix Streams, exactly once.

It runs in an environment of its own, and does the job of `ketflow serve` on the same events.
Arguments: bootstrap servers, application id, commit interval in seconds.
"""

import sys
import tempfile

from quixstreams import Application
from river.forest import ARFClassifier

bootstrap_servers, name, commit_interval = sys.argv[1:]
model = ARFClassifier(seed=0)


def answer(event):
    probabilities = model.predict_proba_one(event["features"])
    prediction = max(probabilities, key=probabilities.get, default=None)
    if event.get("label") is not None:
        model.learn_one(event["features"], event["label"])
    return {"id": event["id"], "prediction": prediction, "probabilities": probabilities}


with tempfile.TemporaryDirectory() as state:
    app = Application(
        broker_address=bootstrap_servers,
        consumer_group=name,
        processing_guarantee="exactly-once",
        commit_interval=float(commit_interval),
        auto_offset_reset="earliest",
        # As in ketflow. The default stalls a consumer for a second whenever its queue has filled.
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        state_dir=state,
        loglevel="WARNING",
    )
    events = app.dataframe(app.topic(f"{name}-events"))
    events.apply(answer).to_topic(app.topic(f"{name}-predictions"))
    app.run()
