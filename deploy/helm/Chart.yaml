apiVersion: v2
name: ketstream
description: Runs quantum machine learning models on GPUs, as a shared gRPC service
# Helm can read no other file, so a test holds this equal to the Python package's version.
version: &version 0.2.0
appVersion: *version
kubeVersion: ">=1.27.0-0"
