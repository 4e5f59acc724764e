image: shop:1.0.0

pfpipe:
  mode: sidecar
  job: |
    name: shop
    source: {connector: redis-stream, host: redis, stream: page-views}
    sink:
      connector: redis-hyperloglog
      host: redis
      counters: [{name: visitors, element: user_id, every: [day, month]}]
