# docker compose -f docker/compose.yaml up --build
# The dashboard is then at http://localhost:8080, POST /predict at http://localhost:8081, and
# Prometheus at http://localhost:9090.
# With `--profile grafana`, Grafana is at http://localhost:3000.
name: streamsel

x-streamsel: &streamsel
  image: streamsel:local
  pull_policy: never
  environment:
    STREAMSEL_BOOTSTRAP_SERVERS: kafka:9092
    STREAMSEL_TOPIC: news
  init: true
  restart: unless-stopped
  # Only the selector and the predictor serve /healthz.
  healthcheck: {disable: true}
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  # Generated headlines whose topics shift, with their labels on a second topic. At their end it
  # restarts, which is one more shift.
  producer:
    <<: *streamsel
    command: [sh, -c, "streamsel demo --emit | streamsel produce - --label-topic $$STREAMSEL_TOPIC.labels --partitions 4 --rate 200"]

  # It exits, and is restarted, until the producer has created the topic.
  selector:
    <<: *streamsel
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [sh, -c, "exec streamsel consume --label-topic $$STREAMSEL_TOPIC.labels --classifier -k 300 --log-format json"]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["state:/state"]
    healthcheck: {disable: false}
    stop_grace_period: 1m

  predictor:
    <<: *streamsel
    command: [streamsel, predict, --log-format, json]
    ports: ["127.0.0.1:8081:8080"]
    healthcheck: {disable: false}

  router:
    <<: *streamsel
    command: [sh, -c, "exec python consumers/router.py $$STREAMSEL_BOOTSTRAP_SERVERS $$STREAMSEL_TOPIC"]

  alerter:
    <<: *streamsel
    command: [sh, -c, "exec python consumers/drift_alerter.py $$STREAMSEL_BOOTSTRAP_SERVERS $$STREAMSEL_TOPIC"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [grafana]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./grafana:/etc/grafana/provisioning:ro"]

volumes:
  kafka:
  state:
