# A whole stack on one machine, with no logins: every port is on loopback. See docs/reference/deployment.md.
name: redraft

services:
  worker:
    build: &image
      context: .
      args: {EXTRAS: "${EXTRAS:-}"}
    command: [worker, "${APP:-trips.py}"]
    env_file:
      - path: .env
        required: false
    environment:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      REDRAFT_MODEL:
      REDRAFT_ARCHIVE:
      # These win over .env, whose addresses are for commands run on the host.
      REDRAFT_BROKER: kafka:29092
      REDRAFT_REDIS_URL: redis://valkey:6379/0
      REDRAFT_HTTP_HOST: 0.0.0.0
      REDRAFT_HTTP_PORT: 6066
      REDRAFT_DRAIN_SECONDS: 70
    # A worker exits within 15 s of the drain's end.
    stop_grace_period: 90s
    volumes:
      - ${APP_DIR:-./examples}:/app:ro
    # Docker picks each replica's port: `docker compose port worker 6066`.
    ports: ["127.0.0.1::6066"]
    # For a model server on this machine. Docker Desktop has the name already; Linux does not.
    extra_hosts: ["host.docker.internal:host-gateway"]
    deploy:
      replicas: 2
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:6066/readyz")
      interval: 10s
      timeout: 5s
      start_period: 60s
    depends_on:
      kafka: {condition: service_healthy}
      valkey: {condition: service_healthy}

  # docker compose --profile review up, with REDRAFT_REVIEW_USERS in .env
  review:
    profiles: [review]
    build: *image
    command: [review, serve, "${APP:-trips.py}"]
    env_file:
      - path: .env
        required: false
    environment:
      REDRAFT_REVIEW_USERS:
      REDRAFT_ARCHIVE:
      REDRAFT_BROKER: kafka:29092
      REDRAFT_HTTP_HOST: 0.0.0.0
      REDRAFT_HTTP_PORT: 6067
    volumes:
      - ${APP_DIR:-./examples}:/app:ro
    ports: ["127.0.0.1:6067:6067"]
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      worker: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.2.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,STACK://:29092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:29093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # A topic made on first use would have one partition, and dead letters that expire.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:29092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  valkey:
    image: valkey/valkey:9.0-alpine
    # Without the append-only file, a restart would forget the day's spend.
    command: [valkey-server, --appendonly, "yes"]
    volumes: ["valkey:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s

  # docker compose --profile archive up, with these two in .env:
  # EXTRAS=archive and REDRAFT_ARCHIVE=postgresql://redraft@archive/redraft
  archive:
    profiles: [archive]
    image: postgres:17
    environment:
      POSTGRES_USER: redraft
      # It has no port on this machine, so only the stack's own containers can reach it.
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes: ["archive:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, redraft]
      interval: 5s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./helm/redraft/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      # Anyone may look, and there is no admin with a well-known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/redraft.json
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./helm/redraft/files/dashboard.json:/etc/grafana/dashboards/redraft.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  kafka:
  valkey:
  archive:
  prometheus:
