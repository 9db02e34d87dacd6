# docker compose -f docker/compose.yaml up --build
#   live page  http://127.0.0.1:9464    Grafana  http://127.0.0.1:3000
#   Prometheus http://127.0.0.1:9090    Kafka    127.0.0.1:9092
# A local trial: nothing here asks for a password, so every port is published on loopback only.
name: ketflow

x-ketflow: &ketflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    KETFLOW_BOOTSTRAP_SERVERS: kafka:19092
    KETFLOW_CLIENT: confluent
    KETFLOW_HTTP_HOST: 0.0.0.0 # within the container
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_BYTES: 1073741824 # the feed never ends
      KAFKA_LOG_SEGMENT_BYTES: 134217728
    healthcheck:
      test: [CMD, nc, -z, localhost, "19092"]
      interval: 2s
      retries: 60

  ketflow:
    <<: *ketflow
    command: [serve, --state-dir, /data/state]
    volumes: ["state:/data"] # without it, each start rebuilds the waiting events from Kafka
    restart: unless-stopped
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 30s # to commit and write a last snapshot
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 5s
      start_period: 60s

  feed:
    <<: *ketflow
    entrypoint: [/bin/sh, -c]
    # A drift every 70 seconds, slow enough for its dip in accuracy to span several scrapes.
    command: ["ketflow demo --emit --endless --rate 100 --passes 3 | ketflow send -"]
    init: true # a shell as process 1 would ignore the signal to stop
    restart: unless-stopped
    depends_on:
      ketflow: {condition: service_healthy}

  # IMAGES=/path/to/images docker compose -f docker/compose.yaml --profile sidecar up sidecar
  sidecar:
    <<: *ketflow
    profiles: [sidecar]
    command: [quanvolve, /images, --out, /data/features.parquet, --http-port, "9464"]
    volumes: ["${IMAGES:-./images}:/images:ro", "features:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ../deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ketflow.json
    depends_on: [prometheus]

volumes:
  kafka:
  state:
  prometheus:
  features:
