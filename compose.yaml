# docker compose up --build, then open http://localhost:8080 with the token "demo".
x-pfpipe: &pfpipe
  build: .
  read_only: true
  volumes: ["./conf:/conf:ro"]
  environment: {KAFKA_BROKERS: "kafka:9092", REDIS_HOST: redis, PFPIPE_TOKEN: demo}
  depends_on: [kafka, redis]

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_NUM_PARTITIONS: 4
  redis:
    image: redis:8
  generator:
    image: apache/kafka:4.4.0
    depends_on: [kafka]
    restart: on-failure
    volumes: ["./examples/page-views:/page-views:ro"]
    entrypoint:
      - bash
      - -c
      - bash /page-views | /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:9092 --topic page-views
  pfpipe:
    <<: *pfpipe
    command: [run, /conf/site.yaml, --set=source.scan.topic-partition-discovery.interval=2s]
    stop_grace_period: 30s
  serve:
    <<: *pfpipe
    command: [serve, /conf/site.yaml, --listen=0.0.0.0:8080]
    ports: ["127.0.0.1:8080:8080"]
