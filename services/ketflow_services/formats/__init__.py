"""Avro, Protobuf, JSON Schema and Connect: each turns bytes into the values that JSON has."""
