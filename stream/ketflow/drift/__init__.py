"""Drift detection. From the top down:

- `monitor` takes rows and fills blocks, and `block_monitor` checks each block with three
  detectors: `features`, `class_shares` and `loss`.
- `watched` takes the cells of the columns that are tested. `centroids` turns them into SWAP-test
  `distances`, which are laid out as `channels`.
- `mean_tests` runs a `page_hinkley` test on each channel's mean. `inflation` corrects the standard
  errors for autocorrelation, and `calm` finds where that correction is out of date.
- `vocabulary` tests for new values and for `surges` of one value, from `value_counts`.
- `trends` handles counters, dates and slow sensors, by their `steps`, `ranges` and the `calendar`.
- `paper` is the published detector, which the paper's recipe uses in place of `block_monitor`.
"""
