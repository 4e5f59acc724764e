name: file
source:
  connector: filesystem
  path: ${FILE:-views.jsonl}
pipeline:
  - filter: status = 200
  - set:
      key: CONCAT('dau:', country, ':', DATE_FORMAT(ts, 'yyyy-MM-dd'))
sink:
  connector: blackhole
