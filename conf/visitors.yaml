# Daily visitors, and daily buyers by country, from JSON page views such as
# {"ts": "2026-03-01T14:30:00Z", "user_id": "u42", "country": "DE", "event": "purchase", "status": 200}
name: visitors
source:
  connector: kafka
  topic: page-views
  properties.bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
  format: json
pipeline:
  - filter: status = 200
  - set:
      day: DATE_FORMAT(ts, 'yyyy-MM-dd')
sink:
  connector: redis-hyperloglog
  host: ${REDIS_HOST:-localhost}
  port: ${REDIS_PORT:-6379}
  counters:
    - key: CONCAT('dau:', day)
      element: user_id
      ttl: 90d
    - key: CONCAT('buyers:', country, ':', day)
      element: user_id
      where: event = 'purchase'
