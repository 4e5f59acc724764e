name: visitors
source:
  connector: kafka
  topic: page-views
  properties.bootstrap.servers: ${KAFKA_BROKERS:-kafka:9092}
sink:
  connector: redis-hyperloglog
  host: ${REDIS_HOST:-redis}
  port: ${REDIS_PORT:-6379}
  password: ${REDIS_PASSWORD:-}
  counters:
    - name: visitors
      element: user_id
      by: [country]
      every: [day, week, month]
      ttl: 400d
