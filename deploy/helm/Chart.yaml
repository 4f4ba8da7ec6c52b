apiVersion: v2
name: ketstream
description: Encodes rows of data into quantum state vectors, on GPUs
# Helm can read no other file, so a test holds this equal to the Python package's version.
version: &version 0.2.0
appVersion: *version
kubeVersion: ">=1.27.0-0"
