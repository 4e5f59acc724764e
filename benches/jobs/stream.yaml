name: ${GROUP}
source:
  connector: redis-stream
  host: 127.0.0.1
  port: ${REDIS_PORT}
  database: 1
  stream: views
pipeline:
  - filter: status = 200
sink:
  connector: redis-hyperloglog
  host: 127.0.0.1
  port: ${REDIS_PORT}
  counters:
    - key: CONCAT('dau:', country, ':', DATE_FORMAT(ts, 'yyyy-MM-dd'))
      element: user_id
