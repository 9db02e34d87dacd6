"""Each rule of the default recipe's training, on a stream that is learned worse without it."""

import numpy as np
import pytest

from ketflow import HybridQuantumClassifier
from tests.support.learning import blobs, noise


def trained(rows, labels, n_rows, **parameters):
    model = HybridQuantumClassifier(**parameters)
    model.learn_many(rows[:n_rows], labels[:n_rows])
    return model


def accuracy_after(n_rows, rows, labels, n_seeds=4, **parameters):
    """On the rest of the stream, of models that have learned its first `n_rows`."""
    models = (trained(rows, labels, n_rows, seed=seed, **parameters) for seed in range(n_seeds))
    return np.mean([model.predict_many(rows[n_rows:]) == labels[n_rows:] for model in models])


def log_loss_after(n_rows, rows, labels, n_seeds=4, **parameters):
    models = (trained(rows, labels, n_rows, seed=seed, **parameters) for seed in range(n_seeds))
    shares = np.array([model.predict_proba_many(rows[n_rows:])[True] for model in models])
    return -np.log(np.where(labels[n_rows:], shares, 1 - shares)).mean()


def coin_flips(chances):
    return np.random.default_rng(1).random(len(chances)) < chances


def test_jitter_keeps_a_young_model_from_memorising_noisy_labels():
    rows = noise(1600, n_features=8)
    labels = coin_flips(np.where(rows["x0"] > 0, 0.8, 0.2))
    assert log_loss_after(600, rows, labels, epochs=4) < 0.72


def test_jitter_falls_with_age_so_that_fine_detail_is_learned():
    rows = noise(7000, n_features=1)
    assert accuracy_after(6000, rows, np.sin(8 * rows["x0"]) > 0, n_seeds=2) > 0.83


def test_weight_decay_keeps_the_readout_small_where_classes_separate():
    rows, labels = blobs(6000)
    model = trained(rows, labels, 6000, epochs=4)
    assert np.abs(model._loop.state.learner.network.readout[0, :-1]).mean() < 1


def test_wide_rows_get_a_lower_rate_and_a_stronger_penalty():
    rows = noise(2200, n_features=1000)
    assert log_loss_after(1600, rows, rows["x0"] + rows["x1"] > 0, n_seeds=2) < 0.14


def test_a_falling_learning_rate_ends_each_training_near_the_optimum():
    rows = noise(3000)
    labels = coin_flips(1 / (1 + np.exp(-2 * rows["x0"])))
    shares = [trained(rows, labels, 2000, seed=s).predict_proba_many(rows)[True] for s in range(6)]
    assert np.std(shares, axis=0).mean() < 0.0315


def test_small_blocks_train_at_a_lower_rate():
    rows = noise(1600)
    labels = coin_flips(1 / (1 + np.exp(-2 * rows["x0"])))
    assert log_loss_after(600, rows, labels, block_size=4, n_seeds=3) < 0.503


def test_a_young_model_makes_more_passes():
    rows = noise(1400, n_features=8)
    assert accuracy_after(400, rows, rows["x0"] * rows["x1"] > 0, n_seeds=16) > 0.935


def test_a_model_with_many_classes_makes_more_passes():
    assert accuracy_after(600, *blobs(1600, n_classes=100, n_features=12), n_seeds=3) > 0.953


def test_ramps_find_a_narrow_band():
    rows = noise(3000, n_features=8)
    labels = (rows["x0"].abs() < 0.4) ^ (rows["x1"] > 0.8)
    assert accuracy_after(1000, rows, labels) > 0.92


def test_the_first_block_is_served_before_it_is_full():
    assert accuracy_after(32, *blobs(300), n_seeds=1) > 0.9


def test_weights_fitted_to_the_first_few_rows_are_dropped():
    rows = noise(500, n_features=12)
    assert accuracy_after(32, rows, rows["x0"] > 0, n_seeds=16) > 0.79


def test_the_encoder_is_refitted_often_while_the_model_is_young():
    codes = np.random.default_rng(0).integers(40, size=1200)
    rows = [{"shop": f"s{code}"} for code in codes]
    assert accuracy_after(800, rows, codes % 2, n_seeds=1, block_size=16) > 0.95


def test_the_encoder_is_refitted_at_intervals_later_on():
    rows, labels = blobs(5400)
    rows["rare"] = np.where(rows.index > 3200, rows.index % 30 == 0, False)
    model = trained(rows, labels, 5400, false_alarm_rate=1e-9)
    assert (model.n_drifts_detected(), "rare" in model.feature_names) == (0, True)


def test_small_blocks_fit_the_encoder_on_enough_rows_to_see_rare_values():
    rows, labels = blobs(600)
    flags = {f"flag{at}": (rows.index % 50 == at) & (rows.index > 300) for at in range(10)}
    model = trained(rows.assign(**flags), labels, 600, block_size=4)
    assert set(flags) <= set(model.feature_names)


def test_the_encoder_takes_a_new_column_in_its_first_block():
    rows, labels = blobs(2000)
    model = trained(rows, labels, 1800)
    model.learn_many(rows[1800:].assign(new=np.arange(200)), labels[1800:])
    assert "new" in model.feature_names


def test_the_encoder_is_refitted_after_a_drift():
    rows = noise(3000)
    labels = np.where(rows.index < 2000, rows["x1"] > 0, rows["x0"] > 0)
    rows.loc[:1999, "x0"] = 0.0
    assert accuracy_after(2400, rows, labels, n_seeds=1) > 0.9


def test_the_rows_of_a_block_before_its_drift_are_left_out():
    rows = noise(3000)
    labels = (rows["x0"] > 0) ^ (rows.index >= 2120)
    assert accuracy_after(2200, rows, labels) > 0.9


def test_classes_that_swap_labels_are_renamed_at_once():
    rows, labels = blobs(3000, n_classes=10, n_features=12, spread=1.0)
    labels[2140:] = (labels[2140:] + 1) % 10
    assert accuracy_after(2200, rows, labels, n_seeds=2) > 0.9


def test_old_rows_that_disagree_with_the_new_concept_are_not_replayed():
    rows = noise(3000)
    labels = np.where(rows.index < 2000, rows["x0"], rows["x1"]) > 0
    assert accuracy_after(2600, rows, labels, n_seeds=2) > 0.95


def test_old_rows_that_partly_agree_are_replayed_little():
    rows = noise(4000)
    labels = np.where(rows.index < 2000, rows["x0"], rows["x0"] + 2 * rows["x1"]) > 0
    assert accuracy_after(2600, rows, labels) > 0.91


def test_a_class_that_is_away_during_a_drift_is_still_replayed():
    rows, labels = blobs(9000, n_classes=3, spread=1.2)
    kept = (labels < 2) | (rows.index < 1500)
    rows["rule"] = noise(9000, seed=1)["x0"]
    drifted = np.where((rows.index >= 1800) & (labels < 2), rows["rule"] > 0, labels)
    model = trained(rows[kept], drifted[kept], 6000)
    assert (model.predict_many(rows[labels == 2]) == 2).mean() > 0.75


def test_the_block_after_an_alarm_adapts_again():
    """The alarm's own block holds too few rows of each class to judge the memory by."""
    rows, labels = blobs(3600, n_classes=30, n_features=12, spread=1.0)
    labels[2160:] = (labels[2160:] + 1) % 30
    assert accuracy_after(2800, rows, labels, n_seeds=2) > 0.7


@pytest.mark.parametrize("n_concepts", [2, 3])
def test_an_earlier_network_serves_a_concept_that_returns(n_concepts):
    n_rows = 1600 * n_concepts + 200
    rows = noise(n_rows + 1000, n_features=12)
    concepts = [rows[f"x{at}"] * rows[f"x{at + 1}"] > 0 for at in range(0, 2 * n_concepts, 2)]
    labels = np.choose(np.arange(len(rows)) // 1600 % n_concepts, concepts)
    assert accuracy_after(n_rows, rows, labels, n_seeds=2) > 0.955


def test_replayed_rows_keep_the_last_label_from_misleading_about_other_rows():
    rows, labels = noise(4000), np.arange(4000) // 150 % 2 == 0
    rows["x0"] += labels
    order = np.concatenate([np.arange(3000), np.random.default_rng(0).permutation(3000)])
    assert log_loss_after(3000, rows.iloc[order], labels[order], n_seeds=2) < 0.785


def test_a_training_after_a_drift_makes_more_passes():
    rows = noise(3200, n_features=8)
    labels = np.where(rows.index < 2000, rows["x0"], rows["x1"] * rows["x2"]) > 0
    assert accuracy_after(2200, rows, labels, n_seeds=6) > 0.64


def test_a_young_model_takes_smaller_batches_and_so_more_steps():
    rows = noise(1600, n_features=8)
    assert accuracy_after(600, rows, rows["x0"] * rows["x1"] * rows["x2"] > 0, n_seeds=12) > 0.89
