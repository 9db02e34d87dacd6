"""The sidecar against Apache Kafka."""

import subprocess
from contextlib import closing

import numpy as np
import pytest
from confluent_kafka import TopicPartition

from ketflow import Quanvolution
from ketflow.errors import InputError
from ketflow_services.quanvolution.sidecar import KAFKA
from tests.support.command import KETFLOW
from tests.support.images import bars, run_sidecar, write_folder
from tests.support.service import Application
from tools.kafka.harness import wait_until


@pytest.fixture
def app(broker, application_id, tmp_path):
    with Application(broker, application_id, "kafka-python", tmp_path) as application:
        yield application


def send(app, images, **settings):
    where = {name: getattr(app.settings, name) for name in ("bootstrap_servers", "application_id")}
    return run_sidecar(images, KAFKA, **where, **settings)[0]


def events(app):
    return app.topics.read_json(app.names.events)


def test_a_killed_job_resumes_sends_nothing_twice_and_the_service_learns(app, tmp_path):
    images, labels = bars(800)
    np.savez(tmp_path / "in.npz", images=images, labels=labels)
    arguments = ["quanvolve", tmp_path / "in.npz", "--out", "kafka", "--pool", "2"]
    app.create_topics()
    command, first = [*KETFLOW, *arguments, *app.flags], TopicPartition(app.names.events, 0)
    with (
        closing(app.topics.consumer(first.topic)) as watcher,
        subprocess.Popen([*command, "--chunk-images", "1"]) as job,
    ):
        # Reading the events would chase the topic's end until the job was over.
        wait_until(lambda: watcher.get_watermark_offsets(first)[1] > 10, "the first events")
        job.kill()
    resumed = app.command(*arguments)
    assert resumed.returncode == 0
    assert "(0 done earlier)" not in resumed.stderr
    assert "(800 done earlier)" not in resumed.stderr

    sent, layer = events(app), Quanvolution(pool=2, flatten=True).fit(images)
    assert [event["id"] for event in sent] == [f"in.npz:{index}" for index in range(800)]
    assert list(sent[0]["features"]) == layer.get_feature_names_out().tolist()
    features = np.array([list(event["features"].values()) for event in sent], np.float32)
    np.testing.assert_array_equal(features, layer.transform(images))

    app.serve()
    predicted = [each["prediction"] for each in app.predictions(at_least=800)]
    assert np.mean(predicted[600:] == labels[600:]) > 0.9


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_a_folder_that_has_changed_sends_only_what_is_new(app, tmp_path, client):
    images, _ = bars(4)
    folder = write_folder(tmp_path / "in", images[:2], ["b", "b"])
    send(app, folder, client=client)
    write_folder(folder, images[[0, 2, 3]], ["b", "b", "/".join(["a" * 126] * 2)])
    progress = send(app, folder, client=client, shuffle=True)
    assert (progress.resumed, progress.made) == (1, 2)
    ids = [event["id"] for event in events(app)]
    assert (ids.count("in/b/000.png"), ids.count("in/b/001.png"), len(ids)) == (1, 2, 4)
    assert max(map(len, ids)) <= 256


def test_a_topic_takes_another_bank_only_by_force(app, tmp_path):
    np.save(tmp_path / "in.npy", bars(3)[0])
    send(app, tmp_path / "in.npy")
    for other in ({"seed": 1}, {"size": "8"}):
        with pytest.raises(InputError, match="has been fed by bank"):
            send(app, tmp_path / "in.npy", **other)
    send(app, tmp_path / "in.npy", seed=1, force=True)
    assert send(app, tmp_path / "in.npy", seed=1).resumed == 3
    first, *_, last = sent = events(app)
    assert len(sent) == 6
    assert not first["features"].keys() & last["features"].keys()


def test_rows_too_wide_for_the_classifier_are_refused(app, tmp_path):
    np.save(tmp_path / "in.npy", bars(1)[0])
    with pytest.raises(InputError, match="lower --pool"):
        send(app, tmp_path / "in.npy", pool=40)
