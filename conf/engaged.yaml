# Users with at least three views in an hour, counted per day.
name: engaged
source:
  connector: kafka
  topic: page-views
  properties.bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
window: {size: 1h, time: ts, lateness: 30s, late: drop, idle-timeout: 1h}
pipeline:
  - countby: user_id
  - filter: value >= 3
sink:
  connector: redis-hyperloglog
  host: ${REDIS_HOST:-localhost}
  port: ${REDIS_PORT:-6379}
  counters:
    - name: engaged
      element: key
      every: [day]
      ttl: 90d
tests:
  - name: the three views must fall in one hour
    input:
      - {ts: "2026-03-01T14:00:00Z", user_id: u1}
      - {ts: "2026-03-01T14:10:00Z", user_id: u1}
      - {ts: "2026-03-01T14:20:00Z", user_id: u2}
      - {ts: "2026-03-01T14:30:00Z", user_id: u2}
      - {ts: "2026-03-01T14:59:59Z", user_id: u1}
      - {ts: "2026-03-01T15:00:00Z", user_id: u2}
    expect:
      engaged:2026-03-01: [u1]
