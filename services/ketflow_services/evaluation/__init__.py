"""Test-then-train scores for ketflow and for baselines, on one stream under one protocol."""
