"""Weka's ARFF files, dense and sparse."""
