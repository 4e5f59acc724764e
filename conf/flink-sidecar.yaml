# Counts the (redisKey, dataField) rows that a Flink job writes to Kafka. Aborted transactions are not counted.
name: flink-sidecar
source:
  connector: kafka
  topic: ${TOPIC:-hyperloglog-rows}
  properties.bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
schema:
  redisKey: STRING
  dataField: STRING
sink:
  connector: redis-hyperloglog
  host: ${REDIS_HOST:-localhost}
  port: ${REDIS_PORT:-6379}
  redis-key-field: redisKey
