# Totals a live HBase table each night, and writes the result as CSV.
apiVersion: bulkload.dev/v1alpha1
kind: BulkLoad
metadata:
  name: sales-by-day
spec:
  schedule: "0 3 * * *"
  staging:
    uri: s3://scratch/bulkload
  sources:
    - name: orders
      hbase: {masters: ["hbase-master:16000"]}
      table: shop:orders
      columns: {"o:placed": timestamp, "o:cents": bigint}
      scan: {maxRowsPerSecond: 2000000}
  targets:
    - name: reports
      files:
        uri: s3://scratch/reports/{{ slot | %Y-%m-%d }}
        format: csv
      tables:
        - name: sales_by_day
          select: |
            SELECT "o:placed"::date AS day, count(*) AS orders, sum("o:cents") AS cents
            FROM orders
            GROUP BY 1
