# The whole stack on one machine, with every port on loopback. Run ./make-secrets.sh first.
name: recsys-stream

services:
  recsys:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    image: recsys-stream:0.1.0
    environment:
      RECSYS_SOURCE: kafka://kafka:19092/events
      RECSYS_STORE: redis://redis:6379
      RECSYS_STORE_PASSWORD_FILE: /run/secrets/store-password
      RECSYS_TOKEN_FILE: /run/secrets/token
    secrets: [store-password, token]
    ports: ["127.0.0.1:8750:8750"]
    volumes: ["kernels:/var/cache/recsys-stream"]
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 2g
    stop_grace_period: 60s
    restart: unless-stopped
    depends_on:
      topic: {condition: service_completed_successfully}
      redis: {condition: service_started}

  kafka:
    image: apache/kafka:4.2.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s
    restart: unless-stopped

  topic:
    image: apache/kafka:4.2.0
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic events --partitions 3
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:7.4
    # The password goes in on standard input, which keeps it out of the process list.
    command:
      - sh
      - -c
      - |
        exec docker-entrypoint.sh redis-server - <<END
        requirepass $$(cat /run/secrets/store-password)
        appendonly yes
        maxmemory-policy noeviction
        END
    secrets: [store-password]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
    secrets: [grafana-password]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/recsys-stream.yaml:ro
      - ../grafana:/etc/grafana/dashboards:ro
    restart: unless-stopped

secrets:
  token: {file: secrets/token}
  store-password: {file: secrets/store-password}
  grafana-password: {file: secrets/grafana-password}

volumes:
  kafka:
  kernels:
  prometheus:
  redis:
