"""Drift detection. From the top down:

- `monitor` takes rows and fills blocks, and `block_monitor` checks each block with three
  detectors: `features`, `class_shares` and `loss`.
- `centroids` turns cells into SWAP-test `distances`, which are laid out as `channels`.
- `mean_tests` runs a `page_hinkley` test on each channel's mean. `inflation` corrects the standard
  errors for autocorrelation, and `trends` handles counters, dates and slow sensors.
- `paper` is the published detector, which the paper's recipe uses in place of `block_monitor`.
"""
