apiVersion: v2
name: recsys-stream
description: A streaming recommender, as a leader and its standbys
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
