apiVersion: v2
name: ketstream
description: Encodes rows of data into quantum state vectors, on GPUs
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
