# Fills the three tables of schema.cql from one file. As it stands it is for `bulkload run`; for Kubernetes, put
# the file in S3 and add `staging`.
apiVersion: bulkload.dev/v1alpha1
kind: BulkLoad
metadata:
  name: user-groups
spec:
  sources:
    - name: memberships
      uri: memberships.csv
      columns: {user_id: bigint, changed_at: timestamp}
  targets:
    - name: social
      cassandra:
        contactPoints: ["localhost:9042"]
      tables:
        - name: social.users
          select: |
            SELECT user_id, max(handle) AS handle, max(country) AS country, array_agg(group_id) AS groups
            FROM memberships
            GROUP BY user_id
        # A member's later line replaces the earlier one.
        - name: social.group_members
          select: |
            SELECT group_id, user_id, to_json(named_struct('handle', handle, 'role', role)) AS member
            FROM memberships
        # The seed keeps two changes of the same moment apart, and gives each the same id on every run.
        - name: social.group_timeline
          select: |
            SELECT group_id, timeuuid(changed_at, user_id) AS event_id, user_id, role
            FROM memberships
