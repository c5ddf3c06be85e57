# Required: kafka://host:port/topic, and a Redis URL with no password in it.
source: ""
store: ""
prefix: recsys

# Any other settings, as the text of a config file.
config: ""

# A Secret that you have made. Each key is given to the flag of its name with -file added:
# token, store-password, kafka-password, kafka-ca, kafka-cert, kafka-key.
# Without a token, only the probes and /metrics answer.
secret:
  name: ""
  keys: [token]

image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  tag: ""  # by default, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Whichever pod holds the lease learns. The others follow its checkpoints, and all of them answer.
replicas: 2

# The model takes up to half of the memory limit, unless max_memory is set.
resources:
  requests: {cpu: "1", memory: 4Gi}
  limits: {memory: 4Gi}

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8750"
nodeSelector: {}
tolerations: []
