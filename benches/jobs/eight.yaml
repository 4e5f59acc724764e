name: ${GROUP}
source:
  connector: kafka
  topic: ${TOPIC:-views}
  properties.bootstrap.servers: ${BROKERS:-localhost:9092}
pipeline:
  - filter: status = 200
sink:
  connector: redis-hyperloglog
  host: 127.0.0.1
  port: ${REDIS_PORT}
  counters:
    - key: CONCAT('dau:', country, ':', DATE_FORMAT(ts, 'yyyy-MM-dd'))
      element: user_id
    - key: CONCAT('day:', DATE_FORMAT(ts, 'yyyy-MM-dd'))
      element: user_id
    - key: CONCAT('hour:', DATE_FORMAT(ts, 'yyyy-MM-dd-HH'))
      element: user_id
    - key: CONCAT('month:', country, ':', DATE_FORMAT(ts, 'yyyy-MM'))
      element: user_id
    - key: CONCAT('browser:', agent.browser, ':', DATE_FORMAT(ts, 'yyyy-MM-dd'))
      element: user_id
    - key: CONCAT('pages:', country, ':', DATE_FORMAT(ts, 'yyyy-MM-dd'))
      element: path
    - key: CONCAT('heavy:', DATE_FORMAT(ts, 'yyyy-MM-dd'))
      element: user_id
      where: bytes > 30000
    - key: "'everyone'"
      element: user_id
