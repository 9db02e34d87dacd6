"""What the fork server of command.py loads once, and each command would load for itself."""

import gc

import qiskit  # noqa: F401
import river.forest
import river.linear_model  # noqa: F401

import ketflow_services.cli.main
import ketflow_services.files.delimited
import ketflow_services.kafka.clients.confluent.cluster
import ketflow_services.kafka.clients.kafka_python.cluster
import ketflow_services.serve.service  # noqa: F401
from ketflow_services.cli.compilation import load_kernels_quietly

load_kernels_quietly()
gc.freeze()
