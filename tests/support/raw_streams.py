"""Seeded streams with text, times, codes and a rare class."""

import numpy as np
import pandas as pd


def tickets(n_rows, seed=0):
    """Two topics, each with its own words among shared ones, and an order number."""
    rng = np.random.default_rng(seed)
    topics = [["Refund", "charged", "invoice", "payment"], ["crash", "FREEZES", "login", "error"]]
    labels = rng.integers(2, size=n_rows)
    texts = [
        " ".join([*(f"w{at}" for at in rng.zipf(1.5, 6)), *rng.choice(topics[label], 2), f"#{row}"])
        for row, label in enumerate(labels)
    ]
    return pd.DataFrame({"text": texts}), labels


def card_payments(n_rows, seed=0, shift=-7.5):
    """About 1% are fraud, by the hour, the shop's code and the amount. Cards say nothing."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(30 * 86_400, size=n_rows))
    shops, amounts = rng.integers(40, size=n_rows), rng.lognormal(3, 1, n_rows).round(2)
    odds = shift + 3 * (seconds // 3600 % 24 < 4) + 3 * (shops % 8 == 0) + np.log(amounts / 20)
    chances = 1 / (1 + np.exp(-odds))
    rows = {
        "at": (np.datetime64("2026-03-01T00:00:00") + seconds).astype(str),
        "shop": 5000 + 37 * shops,
        "amount": amounts,
        "card": [f"c{card}" for card in rng.integers(n_rows // 4, size=n_rows)],
    }
    return pd.DataFrame(rows), rng.random(n_rows) < chances, chances


def chances_a_block_late(model, rows, labels, size=200):
    """Each row's probability of True, from before its chunk was learned."""
    found = []
    for at in range(0, len(labels), size):
        outcome = model.predict_outcome(rows[at : at + size])
        found.append(outcome.probabilities @ np.array(outcome.classes, float))
        model.learn_many(rows[at : at + size], labels[at : at + size])
    return np.concatenate(found)
