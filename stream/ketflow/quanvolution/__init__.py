"""Quanvolutional image features."""
