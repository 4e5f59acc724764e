SET 'pipeline.name' = '${GROUP}';

CREATE TABLE views (ts TIMESTAMP_LTZ(3), user_id STRING, country STRING, status INT) WITH (
  'connector' = 'kafka',
  'topic' = '${TOPIC:-views}',
  'properties.bootstrap.servers' = '${BROKERS:-localhost:9092}'
);

CREATE TABLE dau (redisKey STRING, user_id STRING) WITH (
  'connector' = 'redis-hyperloglog', 'host' = '127.0.0.1', 'port' = '${REDIS_PORT}', 'redis-key-field' = 'redisKey'
);

INSERT INTO dau
SELECT CONCAT('dau:', country, ':', DATE_FORMAT(ts, 'yyyy-MM-dd')), user_id FROM views WHERE status = 200;
