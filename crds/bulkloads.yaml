# Generated from the types in crds/src by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bulkloads.bulkload.dev
spec:
  group: bulkload.dev
  names:
    kind: BulkLoad
    plural: bulkloads
    shortNames:
    - bl
    singular: bulkload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .status.progress.stage
      name: Stage
      priority: 0
      type: string
    - jsonPath: .status.progress.tasks
      name: Tasks
      priority: 0
      type: string
    - jsonPath: .status.progress.totals.written
      name: Rows
      priority: 0
      type: integer
    - jsonPath: .spec.schedule
      name: Schedule
      priority: 0
      type: string
    - jsonPath: .status.lastSuccessfulTime
      name: Last success
      priority: 0
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.nextScheduleTime
      name: Next
      priority: 1
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Loads files or tables, through SQL, into HBase and Cassandra tables.
        properties:
          spec:
            description: What to read, which tables to derive from it, and when.
            properties:
              activeDeadlineSeconds:
                description: "Fails a run that has not finished this many seconds after its start, its last retry or the opening of its `load.window`. Default: 86400, a day."
                format: int64
                maximum: 4294967295
                minimum: 1.0
                nullable: true
                type: integer
              backfill:
                description: Past slots of the schedule to load, oldest first.
                nullable: true
                properties:
                  from:
                    description: "The first slot to load: an RFC 3339 time, or a date in `timeZone`."
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a date such as 2026-01-31, or an RFC 3339 time
                      rule: self.matches('^[0-9]{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])([Tt ].+)?$')
                  rerunToken:
                    description: Change it to load the range again, finished slots included.
                    nullable: true
                    type: string
                  to:
                    description: "The last slot to load: an RFC 3339 time, or a date, which includes that whole day."
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a date such as 2026-01-31, or an RFC 3339 time
                      rule: self.matches('^[0-9]{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])([Tt ].+)?$')
                required:
                - from
                - to
                type: object
              badRecords:
                description: >-
                  How many bad records a run may leave out. By default one stops the run before
                  anything is loaded.
                properties:
                  max:
                    description: The most bad records in the whole run.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxPercent:
                    description: >-
                      The most bad records, as a percentage of the records that the run read. With
                      `max`, both must hold.
                    format: double
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: number
                type: object
              concurrencyPolicy:
                description: "What happens to a slot that comes while a run is in progress. Default: `Queue`."
                enum:
                - Queue
                - Allow
                - Forbid
                - Replace
                type: string
              dependsOn:
                description: >-
                  A slot waits until each of these BulkLoads has loaded its latest slot up to
                  that one.
                items:
                  properties:
                    name:
                      description: A BulkLoad in the same namespace.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
              failedJobsHistoryLimit:
                description: "How many failed runs to keep. Default: 3."
                format: int64
                maximum: 4294967295
                minimum: 0.0
                nullable: true
                type: integer
              rerunToken:
                description: "Change it to load again: the whole load if there is no schedule, otherwise the latest slot."
                maxLength: 256
                nullable: true
                type: string
              retry:
                description: How a run is retried after a temporary fault.
                properties:
                  limit:
                    description: "How many times a run is retried by itself, after pauses that grow from 15 seconds to an hour. Default: 3."
                    format: int64
                    maximum: 4294967295
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              rollbackTo:
                description: >-
                  Puts the `sync` tables back to this version, one of `status.versions`. Nothing
                  else is loaded while it is set.
                format: date-time
                nullable: true
                type: string
              s3:
                description: "How to reach S3. Default: AWS, with the pod's identity."
                nullable: true
                properties:
                  caSecret:
                    description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  credentialsSecret:
                    description: "A Secret in this namespace with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: the pod's identity."
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  endpoint:
                    description: "The URL of an S3-compatible store. Default: AWS."
                    maxLength: 2048
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be http:// or https:// and a host, with no path
                      rule: self.matches('^https?://[^/?#]+/?$')
                  kmsKeyId:
                    description: "The KMS key that encrypts what is written. Default: the bucket's own encryption."
                    nullable: true
                    type: string
                  region:
                    description: The bucket's region.
                    nullable: true
                    type: string
                  role:
                    description: A role to assume with those credentials.
                    nullable: true
                    properties:
                      arn:
                        description: The role's ARN.
                        type: string
                      endpoint:
                        description: "The URL of the token service. Default: AWS's."
                        nullable: true
                        type: string
                      externalId:
                        description: What the role's trust policy asks for as `sts:ExternalId`.
                        nullable: true
                        type: string
                    required:
                    - arn
                    type: object
                type: object
              schedule:
                description: >-
                  A cron line of five fields, or a name such as `@daily`. Each time that it names
                  is a slot. Without it the load runs once. With `@manual` it runs only the slots
                  that `kubectl bulkload run` asks for.
                maxLength: 256
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a cron line of five fields such as '0 2 * * *', or a name such as @daily
                  rule: >-
                    self.matches(r'(?i)^\s*(@(yearly|annually|monthly|weekly|daily|midnight|hourly|manual)|([*?]|(0*[1-5]?[0-9])(-(0*[1-5]?[0-9]))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?(,([*?]|(0*[1-5]?[0-9])(-(0*[1-5]?[0-9]))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?)*\s+([*?]|(0*(1?[0-9]|2[0-3]))(-(0*(1?[0-9]|2[0-3])))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?(,([*?]|(0*(1?[0-9]|2[0-3]))(-(0*(1?[0-9]|2[0-3])))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?)*\s+([*?]|(0*([1-9]|[12][0-9]|3[01])|L)(-(0*([1-9]|[12][0-9]|3[01])|L))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?W?(,([*?]|(0*([1-9]|[12][0-9]|3[01])|L)(-(0*([1-9]|[12][0-9]|3[01])|L))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?W?)*\s+([*?]|(0*([1-9]|1[0-2])|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0*([1-9]|1[0-2])|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?(,([*?]|(0*([1-9]|1[0-2])|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(-(0*([1-9]|1[0-2])|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?)*\s+[+]?([*?]|(0*[0-7]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0*[0-7]|SUN|MON|TUE|WED|THU|FRI|SAT))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?(#[1-5]|#?L)?(,([*?]|(0*[0-7]|SUN|MON|TUE|WED|THU|FRI|SAT)(-(0*[0-7]|SUN|MON|TUE|WED|THU|FRI|SAT))?|/0*[1-9][0-9]*)(/0*[1-9][0-9]*)?(#[1-5]|#?L)?)*)\s*$')
              sources:
                description: The input. Each source is a table that the SQL can select from.
                items:
                  oneOf:
                  - required:
                    - uri
                  - required:
                    - table
                  properties:
                    asOf:
                      description: "Reads a Delta Lake or Iceberg table as it was then: an RFC 3339 time, a date, or a template such as `{{ slot }}`."
                      nullable: true
                      type: string
                    cassandra:
                      description: The Cassandra cluster of a live table.
                      nullable: true
                      properties:
                        addressMap:
                          additionalProperties:
                            properties:
                              cqlPort:
                                description: "Its CQL port there. Default: the contact point's."
                                format: int64
                                maximum: 65535.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              host:
                                description: The name or address that leads to the node.
                                type: string
                              storagePort:
                                description: "Its storage port there. Default: as for other nodes."
                                format: int64
                                maximum: 65535.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                            required:
                            - host
                            type: object
                          description: Where to reach nodes behind NAT, by the IP address that each announces.
                          type: object
                        contactPoints:
                          description: Nodes to ask for the schema and the ring, as `host:port`.
                          items:
                            type: string
                          type: array
                        credentialsSecret:
                          description: A Secret in this namespace with the keys `username` and `password`.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        storagePort:
                          description: "The port on which the nodes take streams. Default: the port that each node announces."
                          format: int64
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        storageTls:
                          description: Replaces `tls` on the storage port.
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                        tls:
                          description: "TLS on the CQL port and, unless `storageTls` is given, on the storage port. Default: none."
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give contactPoints
                        rule: (has(self.contactPoints) && size(self.contactPoints) > 0)
                    columnNames:
                      description: "The columns' names in order, in place of a header's. Default without a header: `column1`, `column2` and so on."
                      items:
                        type: string
                      type: array
                    columns:
                      additionalProperties:
                        type: string
                      description: SQL types by column name. A text column stays text unless it is named here.
                      type: object
                    comment:
                      description: "The text that starts a line to skip, such as `#`. Default: none."
                      nullable: true
                      type: string
                    compression:
                      description: "The compression of CSV, TSV and JSON objects. Default: by their extension."
                      enum:
                      - none
                      - gzip
                      - zstd
                      - bzip2
                      - xz
                      - snappy
                      - lz4
                      - deflate
                      - null
                      nullable: true
                      type: string
                    dateFormat:
                      description: The strftime format of dates, such as `%d/%m/%Y`.
                      nullable: true
                      type: string
                    decimalSeparator:
                      description: "The character before a number's fraction. Default: a point."
                      nullable: true
                      type: string
                    delimiter:
                      description: "The text between fields. Default: a comma for CSV, a tab for TSV."
                      nullable: true
                      type: string
                    dialect:
                      description: >-
                        The tool that wrote the objects. It sets the defaults of the other fields, and
                        how values are spelled.
                      enum:
                      - cqlsh
                      - dsbulk
                      - postgres
                      - mysql
                      - hive
                      - null
                      nullable: true
                      type: string
                    encoding:
                      description: "The text encoding, such as `windows-1252`. Default: `utf-8`."
                      nullable: true
                      type: string
                    escape:
                      description: "The character that escapes a quote inside a quoted field. Default: the quote is doubled."
                      nullable: true
                      type: string
                    format:
                      description: "The format of the objects. Default: by their extension, or by a table's log."
                      enum:
                      - csv
                      - tsv
                      - json
                      - parquet
                      - avro
                      - delta
                      - iceberg
                      - null
                      nullable: true
                      type: string
                    growing:
                      description: "Takes the objects that are there in plan, and leaves out later ones. Default: a later one stops the run."
                      type: boolean
                    hbase:
                      description: The HBase cluster of a live table.
                      nullable: true
                      properties:
                        hdfs:
                          additionalProperties:
                            type: string
                          description: Hadoop's client settings for `loadFrom`, such as `dfs.ha.namenodes.NAME`.
                          type: object
                        kerberos:
                          description: "Logs in to HBase, and to the HDFS of `loadFrom`. Default: simple authentication."
                          nullable: true
                          properties:
                            credentialsSecret:
                              description: A Secret with the keys `keytab` and `krb5.conf`.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            principal:
                              description: Who logs in, such as `loader@EXAMPLE.COM`.
                              type: string
                            protection:
                              description: "Insists on this level of `hbase.rpc.protection`. Default: the strongest that the server offers."
                              enum:
                              - authentication
                              - integrity
                              - privacy
                              - null
                              nullable: true
                              type: string
                            servicePrincipal:
                              description: "The servers' principal, in which `_HOST` stands for each one's host. Default: `hbase/_HOST`, in the realm that `krb5.conf` gives the host."
                              nullable: true
                              type: string
                          required:
                          - credentialsSecret
                          - principal
                          type: object
                        loadFrom:
                          description: "A folder such as `hdfs://namenode:8020/tmp/bulkload` that the files pass through. Default: the RegionServers read staging."
                          nullable: true
                          type: string
                        masters:
                          description: The masters, as `host:port`. Give either these or `zookeeper`.
                          items:
                            type: string
                          type: array
                        tls:
                          description: "TLS for RPC, which HBase has from 2.6. Default: none."
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                        unlabelled:
                          description: >-
                            States that no cell of these tables has a visibility label, on a cluster that
                            has labels turned on.
                          type: boolean
                        zookeeper:
                          description: >-
                            The ZooKeeper servers, as `host:port`. A path after one of them is HBase's
                            parent znode, by default `/hbase`.
                          items:
                            type: string
                          type: array
                        zstdFraming:
                          description: "How the RegionServers' ZSTD codec frames a block: `hadoop` for Hadoop's native codec, which is HBase's default, or `hbase` for the codecs of the `hbase-compression` modules. Default: what the servers turn out to read, or `hbase` with `--no-load`."
                          enum:
                          - hadoop
                          - hbase
                          - null
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give either masters or zookeeper
                        rule: >-
                          (has(self.masters) && size(self.masters) > 0) != (has(self.zookeeper) &&
                          size(self.zookeeper) > 0)
                    hdfs:
                      additionalProperties:
                        type: string
                      description: Hadoop's client settings for `hdfs://` URIs, such as `dfs.ha.namenodes.NAME`.
                      type: object
                    header:
                      description: "Whether each object's first line names its columns. Default: true, or as the `dialect` writes."
                      nullable: true
                      type: boolean
                    iceberg:
                      description: The REST catalog of an Iceberg table.
                      nullable: true
                      properties:
                        caSecret:
                          description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        catalog:
                          description: Its URL, without `/v1`.
                          type: string
                        credentialsSecret:
                          description: >-
                            A Secret with a bearer `token`, or with an OAuth2 `credential` as `id:secret`
                            and perhaps its `scope`.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        warehouse:
                          description: The warehouse to ask for, if the catalog has several.
                          nullable: true
                          type: string
                      required:
                      - catalog
                      type: object
                    kerberos:
                      description: Logs in to HDFS.
                      nullable: true
                      properties:
                        credentialsSecret:
                          description: A Secret with the keys `keytab` and `krb5.conf`.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        principal:
                          description: Who logs in, such as `loader@EXAMPLE.COM`.
                          type: string
                      required:
                      - credentialsSecret
                      - principal
                      type: object
                    lookup:
                      description: Marks a small table that a `select` may join to. Every task holds it in memory.
                      type: boolean
                    minRecords:
                      description: "Stops the run if the source has fewer records. Default: 1, or 0 for a live table."
                      format: int64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    mysql:
                      description: The MySQL or MariaDB server of a live table.
                      nullable: true
                      properties:
                        credentialsSecret:
                          description: A Secret with the keys `username` and `password`.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        database:
                          description: The database that holds the table.
                          type: string
                        host:
                          description: The server, as `host` or `host:port`.
                          type: string
                        tls:
                          description: "Protects the connection. Default: it is plain."
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                      required:
                      - credentialsSecret
                      - database
                      - host
                      type: object
                    name:
                      description: The table name that the SQL uses for this source.
                      maxLength: 255
                      minLength: 1
                      type: string
                    nullValues:
                      description: Words that mean NULL, besides an empty field without quotes.
                      items:
                        type: string
                      type: array
                    partitionTimeZone:
                      description: >-
                        The IANA time zone in which a Delta Lake table's writer spelled timestamp
                        partitions that have no offset.
                      nullable: true
                      type: string
                    postgres:
                      description: The PostgreSQL server of a live table.
                      nullable: true
                      properties:
                        credentialsSecret:
                          description: A Secret with the keys `username` and `password`.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        database:
                          description: The database that holds the table.
                          type: string
                        host:
                          description: The server, as `host` or `host:port`.
                          type: string
                        tls:
                          description: "Protects the connection. Default: it is plain."
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                      required:
                      - credentialsSecret
                      - database
                      - host
                      type: object
                    quote:
                      description: "The character around a quoted field, or an empty text for none. Default: `\"`."
                      nullable: true
                      type: string
                    s3:
                      description: Replaces `spec.s3` for this source.
                      nullable: true
                      properties:
                        caSecret:
                          description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        credentialsSecret:
                          description: "A Secret in this namespace with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: the pod's identity."
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        endpoint:
                          description: "The URL of an S3-compatible store. Default: AWS."
                          maxLength: 2048
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be http:// or https:// and a host, with no path
                            rule: self.matches('^https?://[^/?#]+/?$')
                        kmsKeyId:
                          description: "The KMS key that encrypts what is written. Default: the bucket's own encryption."
                          nullable: true
                          type: string
                        region:
                          description: The bucket's region.
                          nullable: true
                          type: string
                        role:
                          description: A role to assume with those credentials.
                          nullable: true
                          properties:
                            arn:
                              description: The role's ARN.
                              type: string
                            endpoint:
                              description: "The URL of the token service. Default: AWS's."
                              nullable: true
                              type: string
                            externalId:
                              description: What the role's trust policy asks for as `sts:ExternalId`.
                              nullable: true
                              type: string
                          required:
                          - arn
                          type: object
                      type: object
                    scan:
                      description: How the live table is read.
                      properties:
                        consistency:
                          description: "For Cassandra. Default: `LOCAL_QUORUM`."
                          enum:
                          - ONE
                          - TWO
                          - THREE
                          - LOCAL_ONE
                          - LOCAL_QUORUM
                          - QUORUM
                          - EACH_QUORUM
                          - ALL
                          - null
                          nullable: true
                          type: string
                        datacenter:
                          description: "For Cassandra: the datacenter whose nodes are asked. Default: the first contact point's."
                          nullable: true
                          type: string
                        maxRowsPerSecond:
                          description: "The most rows that all workers together read in a second. Changing it starts no run. Default: no limit."
                          format: int64
                          minimum: 1.0
                          nullable: true
                          type: integer
                        timeRange:
                          description: "For HBase: reads only the cells with timestamps in this range."
                          nullable: true
                          properties:
                            from:
                              description: "The first moment: an RFC 3339 time, a date, or a template such as `{{ slot - 1d }}`."
                              nullable: true
                              type: string
                            to:
                              description: The first moment that is left out, in the same forms.
                              nullable: true
                              type: string
                          type: object
                      type: object
                    skipRows:
                      description: How many lines to skip at the top of each object, before the header.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    table:
                      description: "The table: `namespace:table` in HBase, `keyspace.table` in Cassandra, `namespace.table` in Iceberg, and otherwise `table` or `schema.table`."
                      nullable: true
                      type: string
                    thousandsSeparator:
                      description: "The character between groups of three digits. Default: none."
                      nullable: true
                      type: string
                    timeFormat:
                      description: The strftime format of times of day.
                      nullable: true
                      type: string
                    timestampFormat:
                      description: >-
                        The strftime format of timestamps, or `epochSeconds`, `epochMillis`,
                        `epochMicros` or `epochNanos`.
                      nullable: true
                      type: string
                    totalsRow:
                      description: "Whether a last record such as `Total,,12` is a totals row to skip. Default: it is a bad record."
                      nullable: true
                      type: boolean
                    uri:
                      description: >-
                        An object, a prefix or a glob in S3 or HDFS, or a list of them. `{{ slot - 1d |
                        %Y-%m-%d }}` stands for a time relative to the run's slot, and `{{ slot - 7d ..
                        slot | %Y-%m-%d }}` for each in a range. A source has this, or a `table` and its
                        database.
                      items:
                        maxLength: 2048
                        pattern: ^(s3://|hdfs://)[^/]+(/.*)?$
                        type: string
                      maxLength: 2048
                      minItems: 1
                      pattern: ^(s3://|hdfs://)[^/]+(/.*)?$
                      x-kubernetes-preserve-unknown-fields: true
                    version:
                      description: "The version of a Delta Lake table, or the id of an Iceberg snapshot. Default: the latest when the run is planned."
                      format: int64
                      nullable: true
                      type: integer
                    waitFor:
                      description: Holds the run until a marker object exists.
                      nullable: true
                      properties:
                        timeout:
                          description: "How long to wait before the run fails, such as `30m`. Default: `1h`."
                          minLength: 2
                          nullable: true
                          pattern: ^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$
                          type: string
                        uri:
                          description: The marker, such as `s3://logs/dt={{ slot | %Y-%m-%d }}/_SUCCESS`.
                          maxLength: 2048
                          pattern: ^(s3://|hdfs://)[^/]+(/.*)?$
                          type: string
                      required:
                      - uri
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      give either uri, or table with one of hbase, cassandra, postgres, mysql and
                      iceberg
                    rule: "[!has(self.table), has(self.hbase), has(self.cassandra), has(self.postgres), has(self.mysql), has(self.iceberg)].exists_one(it, it)"
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              staging:
                description: Where the stages keep their files. Required on Kubernetes.
                nullable: false
                properties:
                  s3:
                    description: Replaces `spec.s3` for staging.
                    nullable: true
                    properties:
                      caSecret:
                        description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                        maxLength: 253
                        nullable: true
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      credentialsSecret:
                        description: "A Secret in this namespace with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: the pod's identity."
                        maxLength: 253
                        nullable: true
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      endpoint:
                        description: "The URL of an S3-compatible store. Default: AWS."
                        maxLength: 2048
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be http:// or https:// and a host, with no path
                          rule: self.matches('^https?://[^/?#]+/?$')
                      kmsKeyId:
                        description: "The KMS key that encrypts what is written. Default: the bucket's own encryption."
                        nullable: true
                        type: string
                      region:
                        description: The bucket's region.
                        nullable: true
                        type: string
                      role:
                        description: A role to assume with those credentials.
                        nullable: true
                        properties:
                          arn:
                            description: The role's ARN.
                            type: string
                          endpoint:
                            description: "The URL of the token service. Default: AWS's."
                            nullable: true
                            type: string
                          externalId:
                            description: What the role's trust policy asks for as `sts:ExternalId`.
                            nullable: true
                            type: string
                        required:
                        - arn
                        type: object
                    type: object
                  uri:
                    description: >-
                      A prefix such as `s3://scratch/bulkload`. HBase's RegionServers must be able to
                      read it.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must look like s3://bucket/path
                      rule: self.matches('^s3://[^/]+(/.*)?$')
                required:
                - uri
                type: object
              startingDeadlineSeconds:
                description: "Drops a slot that could not start within this many seconds of its time. Default: no limit."
                format: int64
                maximum: 4294967295
                minimum: 0.0
                nullable: true
                type: integer
              successfulJobsHistoryLimit:
                description: "How many succeeded runs to keep. Default: 3."
                format: int64
                maximum: 4294967295
                minimum: 0.0
                nullable: true
                type: integer
              suspend:
                description: Starts no new run while true. A run in progress finishes.
                type: boolean
              targets:
                description: The databases to load, or the files to write.
                items:
                  properties:
                    cassandra:
                      description: A Cassandra cluster.
                      nullable: true
                      properties:
                        addressMap:
                          additionalProperties:
                            properties:
                              cqlPort:
                                description: "Its CQL port there. Default: the contact point's."
                                format: int64
                                maximum: 65535.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              host:
                                description: The name or address that leads to the node.
                                type: string
                              storagePort:
                                description: "Its storage port there. Default: as for other nodes."
                                format: int64
                                maximum: 65535.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                            required:
                            - host
                            type: object
                          description: Where to reach nodes behind NAT, by the IP address that each announces.
                          type: object
                        contactPoints:
                          description: Nodes to ask for the schema and the ring, as `host:port`.
                          items:
                            type: string
                          type: array
                        credentialsSecret:
                          description: A Secret in this namespace with the keys `username` and `password`.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        storagePort:
                          description: "The port on which the nodes take streams. Default: the port that each node announces."
                          format: int64
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        storageTls:
                          description: Replaces `tls` on the storage port.
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                        tls:
                          description: "TLS on the CQL port and, unless `storageTls` is given, on the storage port. Default: none."
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give contactPoints
                        rule: (has(self.contactPoints) && size(self.contactPoints) > 0)
                    files:
                      description: Plain files, with a folder for each table.
                      nullable: true
                      properties:
                        format:
                          description: "Default: `parquet`."
                          enum:
                          - parquet
                          - csv
                          type: string
                        s3:
                          description: Replaces `spec.s3` for these files.
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            credentialsSecret:
                              description: "A Secret in this namespace with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: the pod's identity."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            endpoint:
                              description: "The URL of an S3-compatible store. Default: AWS."
                              maxLength: 2048
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: must be http:// or https:// and a host, with no path
                                rule: self.matches('^https?://[^/?#]+/?$')
                            kmsKeyId:
                              description: "The KMS key that encrypts what is written. Default: the bucket's own encryption."
                              nullable: true
                              type: string
                            region:
                              description: The bucket's region.
                              nullable: true
                              type: string
                            role:
                              description: A role to assume with those credentials.
                              nullable: true
                              properties:
                                arn:
                                  description: The role's ARN.
                                  type: string
                                endpoint:
                                  description: "The URL of the token service. Default: AWS's."
                                  nullable: true
                                  type: string
                                externalId:
                                  description: What the role's trust policy asks for as `sts:ExternalId`.
                                  nullable: true
                                  type: string
                              required:
                              - arn
                              type: object
                          type: object
                        uri:
                          description: >-
                            A prefix, below which each table gets a folder of its name. It may hold `{{
                            slot | %Y-%m-%d }}`.
                          maxLength: 2048
                          type: string
                          x-kubernetes-validations:
                          - message: must look like s3://bucket/path
                            rule: self.matches('^s3://[^/]+(/.*)?$')
                      required:
                      - uri
                      type: object
                    hbase:
                      description: An HBase cluster. A target has this, `cassandra` or `files`.
                      nullable: true
                      properties:
                        hdfs:
                          additionalProperties:
                            type: string
                          description: Hadoop's client settings for `loadFrom`, such as `dfs.ha.namenodes.NAME`.
                          type: object
                        kerberos:
                          description: "Logs in to HBase, and to the HDFS of `loadFrom`. Default: simple authentication."
                          nullable: true
                          properties:
                            credentialsSecret:
                              description: A Secret with the keys `keytab` and `krb5.conf`.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            principal:
                              description: Who logs in, such as `loader@EXAMPLE.COM`.
                              type: string
                            protection:
                              description: "Insists on this level of `hbase.rpc.protection`. Default: the strongest that the server offers."
                              enum:
                              - authentication
                              - integrity
                              - privacy
                              - null
                              nullable: true
                              type: string
                            servicePrincipal:
                              description: "The servers' principal, in which `_HOST` stands for each one's host. Default: `hbase/_HOST`, in the realm that `krb5.conf` gives the host."
                              nullable: true
                              type: string
                          required:
                          - credentialsSecret
                          - principal
                          type: object
                        loadFrom:
                          description: "A folder such as `hdfs://namenode:8020/tmp/bulkload` that the files pass through. Default: the RegionServers read staging."
                          nullable: true
                          type: string
                        masters:
                          description: The masters, as `host:port`. Give either these or `zookeeper`.
                          items:
                            type: string
                          type: array
                        tls:
                          description: "TLS for RPC, which HBase has from 2.6. Default: none."
                          nullable: true
                          properties:
                            caSecret:
                              description: "A Secret whose `ca.crt` holds the authorities to trust. Default: the system's."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            certificateSecret:
                              description: A Secret with the client's `tls.crt` and `tls.key`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            enabled:
                              description: "With false, the connection is plain. Default: true."
                              nullable: true
                              type: boolean
                            serverName:
                              description: "The name that every server's certificate must have. Default: the server's own host or address."
                              nullable: true
                              type: string
                            verifyHostname:
                              description: "With false, any certificate from `caSecret`'s authorities will do. Default: true."
                              nullable: true
                              type: boolean
                          type: object
                        unlabelled:
                          description: >-
                            States that no cell of these tables has a visibility label, on a cluster that
                            has labels turned on.
                          type: boolean
                        zookeeper:
                          description: >-
                            The ZooKeeper servers, as `host:port`. A path after one of them is HBase's
                            parent znode, by default `/hbase`.
                          items:
                            type: string
                          type: array
                        zstdFraming:
                          description: "How the RegionServers' ZSTD codec frames a block: `hadoop` for Hadoop's native codec, which is HBase's default, or `hbase` for the codecs of the `hbase-compression` modules. Default: what the servers turn out to read, or `hbase` with `--no-load`."
                          enum:
                          - hadoop
                          - hbase
                          - null
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give either masters or zookeeper
                        rule: >-
                          (has(self.masters) && size(self.masters) > 0) != (has(self.zookeeper) &&
                          size(self.zookeeper) > 0)
                    load:
                      description: How the files are handed to the cluster. Changing it starts no run.
                      properties:
                        allowCdc:
                          description: >-
                            Loads Cassandra tables with `cdc = true`, although the rows may fill
                            `cdc_total_space` and so block writes.
                          type: boolean
                        allowOlderThanDeletes:
                          description: >-
                            Loads rows that are older than a `replace`, or than more deletes than the
                            table's ledger can list, although a deleted row could come back.
                          type: boolean
                        allowReplicated:
                          description: >-
                            Loads HBase families that have a `REPLICATION_SCOPE`. Peers get the rows only
                            from servers with `hbase.replication.bulkload.enabled`.
                          type: boolean
                        allowViews:
                          description: >-
                            Loads Cassandra tables that have materialized views, although a node that
                            crashes just afterwards loses rows.
                          type: boolean
                        blockingStoreFiles:
                          description: "The RegionServers' `hbase.hstore.blockingStoreFiles`, for tables that do not set their own. Default: 16."
                          format: int64
                          maximum: 4294967295
                          minimum: 1.0
                          nullable: true
                          type: integer
                        concurrency:
                          description: "The most load calls or streams that the whole run has under way. Default: one for each server from each pod."
                          format: int64
                          maximum: 4294967295
                          minimum: 1.0
                          nullable: true
                          type: integer
                        ignoreNodes:
                          description: >-
                            Addresses or host IDs of Cassandra nodes to leave out. They need a repair
                            afterwards.
                          items:
                            type: string
                          type: array
                        maxBytesPerNode:
                          description: >-
                            Stops the run before anything is loaded if one server would get more than this,
                            such as `200Gi`.
                          nullable: true
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        maxBytesPerSecond:
                          description: "The most bytes a second that the cluster gets from the whole run, each replica's copy counted, such as `200Mi`. Default: no limit but what each server's readers can bear."
                          nullable: true
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        maxRemoteBytesPerSecond:
                          description: "The same for each Cassandra datacenter but that of the first contact point. Default: `64Mi`."
                          nullable: true
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        patienceSeconds:
                          description: "How long to wait for a server that is restarting or failing. Default: 120."
                          format: int64
                          maximum: 4294967295
                          minimum: 0.0
                          nullable: true
                          type: integer
                        window:
                          description: "The time of day in which loading may begin. Only the load stage waits for it. Default: any time."
                          nullable: true
                          properties:
                            from:
                              description: When it opens, in `timeZone`, such as `"01:00"`.
                              maxLength: 5
                              pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                              type: string
                            to:
                              description: When it closes. A time before `from` is on the next day.
                              maxLength: 5
                              pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                              type: string
                          required:
                          - from
                          - to
                          type: object
                          x-kubernetes-validations:
                          - message: from and to must differ
                            rule: self.from != self.to
                      type: object
                    name:
                      description: The target's name in reports and errors.
                      maxLength: 255
                      minLength: 1
                      type: string
                    tables:
                      description: The tables to fill. They must exist, or have `create`.
                      items:
                        properties:
                          create:
                            description: >-
                              Makes the table from `families` or `ddl` if it is missing. A table that exists
                              is never altered.
                            type: boolean
                          ddl:
                            description: "For `create`, and `--no-load` without a Cassandra cluster: the table's `CREATE TABLE`, after any `CREATE TYPE`."
                            nullable: true
                            type: string
                          expect:
                            description: >-
                              SQL conditions that must hold before anything is loaded, on `rows` and
                              `previous_rows`, with `replace` also on `added` and `deleted`, and with `sync` also on
                              `changed`. Changing them starts no run.
                            items:
                              type: string
                            type: array
                          families:
                            additionalProperties:
                              properties:
                                blockSize:
                                  description: "The size of a data block, in bytes. Default: 65536."
                                  format: int64
                                  maximum: 4294967295
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                bloomFilter:
                                  description: "`NONE`, `ROW`, `ROWCOL` or `ROWPREFIX_FIXED_LENGTH`. Default: `ROW`."
                                  nullable: true
                                  type: string
                                bloomPrefixLength:
                                  description: How many bytes of a row key a `ROWPREFIX_FIXED_LENGTH` filter takes.
                                  format: int64
                                  maximum: 65535.0
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                compression:
                                  description: "`NONE`, `GZ`, `SNAPPY`, `LZ4` or `ZSTD`. Default: `NONE`."
                                  nullable: true
                                  type: string
                                dataBlockEncoding:
                                  description: "`NONE`, `FAST_DIFF` or `ROW_INDEX_V1`. Default: `NONE`."
                                  nullable: true
                                  type: string
                                versions:
                                  description: "How many versions of a column to write, newest `_timestamp` first. Default: all, or 1 with `create`."
                                  format: int64
                                  maximum: 4294967295
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                              type: object
                            description: "For `create`, and `--no-load` without an HBase cluster: the column families, by name."
                            type: object
                          keepVersions:
                            description: "How many versions of a `sync` table stay in staging, the current one included. Default: 2."
                            format: int64
                            maximum: 30.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          maxDeletedPercent:
                            description: "Stops a `replace`, a `sync` or a repair before it loads if it would delete more of the table's rows than this. Default: 10."
                            format: double
                            maximum: 100.0
                            minimum: 0.0
                            nullable: true
                            type: number
                          mode:
                            description: "`upsert` leaves the table's other rows; `replace` deletes what is older than the run; `sync` ends like `replace`, but sends only the rows that have changed, and keeps versions. Default: `upsert`."
                            enum:
                            - upsert
                            - replace
                            - sync
                            type: string
                          name:
                            description: "`namespace:table` in HBase, `keyspace.table` in Cassandra."
                            maxLength: 255
                            minLength: 1
                            type: string
                          nulls:
                            description: "What NULL does: `unset` leaves the stored value, `delete` removes it. Default: `unset`."
                            enum:
                            - unset
                            - delete
                            type: string
                          onDuplicate:
                            description: "What a repeated key does: with `last`, the last value in source order wins; `fail` stops the run. Default: `last`."
                            enum:
                            - last
                            - fail
                            type: string
                          select:
                            description: "The SQL that makes the table's rows. Default: the only source's columns, matched by name."
                            nullable: true
                            type: string
                          splits:
                            description: "For `create`, and `--no-load` without an HBase cluster: the row keys at which regions start. `\\xNN` is a byte. Default for `create`: chosen from the rows."
                            items:
                              type: string
                            type: array
                          writeTime:
                            description: "The write time of rows without `_timestamp`, in RFC 3339. Default: the slot, or a one-off run's start."
                            format: date-time
                            nullable: true
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - tables
                  type: object
                  x-kubernetes-validations:
                  - message: give either hbase or cassandra, or else files
                    rule: "has(self.files) ? !has(self.hbase) && !has(self.cassandra) : has(self.hbase) != has(self.cassandra)"
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              timeZone:
                description: "The IANA time zone of the schedule, of `{{ slot }}` and of the SQL. Default: `UTC`."
                maxLength: 256
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be an IANA time zone such as Europe/Berlin
                  rule: >-
                    self.matches('^[A-Z]') && self != 'Local' &&
                    timestamp('2026-01-01T00:00:00Z').getHours(self) >= 0
              verify:
                description: "How much to read back after loading. Default: `sample`."
                enum:
                - sample
                - full
                - none
                type: string
              workers:
                description: The pods that do the work. Changing them starts no run.
                properties:
                  affinity:
                    description: As in a pod's spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Jobs and their pods.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod's spec.
                    type: object
                  parallelism:
                    description: "The most tasks that run at once. Default: 8 on Kubernetes, and one for each core in `bulkload run`."
                    format: int64
                    maximum: 10000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  pendingDeadlineSeconds:
                    description: "Fails a run when a stage could start no pod for this many seconds. Default: 900."
                    format: int64
                    maximum: 4294967295
                    minimum: 1.0
                    nullable: true
                    type: integer
                  podTemplate:
                    description: "More of the pods: annotations, priority, topology spread, pull Secrets and variables."
                    properties:
                      metadata:
                        description: As in a pod.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: >-
                              Annotations for the pods. Those that are known to grant rights need the chart's
                              `workers.permit`.
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            description: Labels for the Jobs and their pods.
                            type: object
                        type: object
                      spec:
                        description: As in a pod, but only these fields.
                        properties:
                          affinity:
                            description: Replaces `workers.affinity`.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          containers:
                            description: The one container, `worker`.
                            items:
                              properties:
                                env:
                                  description: >-
                                    Variables, which replace the chart's of the same name. Those that steer
                                    credentials, trust or libraries need the chart's `workers.permit`.
                                  items:
                                    properties:
                                      name:
                                        description: Its name.
                                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                        type: string
                                      value:
                                        description: Its value.
                                        nullable: true
                                        type: string
                                      valueFrom:
                                        description: Where its value is.
                                        nullable: true
                                        properties:
                                          secretKeyRef:
                                            description: A key of a Secret that is among the chart's `workers.secrets`.
                                            properties:
                                              key:
                                                description: The key.
                                                type: string
                                              name:
                                                description: The Secret's name.
                                                type: string
                                            required:
                                            - key
                                            - name
                                            type: object
                                        required:
                                        - secretKeyRef
                                        type: object
                                    required:
                                    - name
                                    type: object
                                  type: array
                                name:
                                  description: Always `worker`.
                                  pattern: ^worker$
                                  type: string
                              required:
                              - name
                              type: object
                            maxItems: 1
                            type: array
                          imagePullSecrets:
                            description: Added to the chart's pull Secrets. They must be among its `workers.secrets`.
                            items:
                              properties:
                                name:
                                  description: The Secret's name.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          nodeSelector:
                            additionalProperties:
                              type: string
                            description: Added to `workers.nodeSelector`.
                            type: object
                          priorityClassName:
                            description: As in a pod's spec. A `system-` class needs the chart's `workers.permit`.
                            nullable: true
                            type: string
                          schedulerName:
                            description: As in a pod's spec.
                            nullable: true
                            type: string
                          tolerations:
                            description: Added to `workers.tolerations`.
                            items:
                              description: >-
                                The pod this Toleration is attached to tolerates any taint that matches the
                                triple <key,value,effect> using the matching operator <operator>.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          topologySpreadConstraints:
                            description: As in a pod's spec.
                            items:
                              description: >-
                                TopologySpreadConstraint specifies how to spread matching pods among the given
                                topology.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                        type: object
                    type: object
                  progressDeadlineSeconds:
                    description: "Replaces a pod whose worker has used no CPU time for this many seconds. Default: 600."
                    format: int64
                    maximum: 86400.0
                    minimum: 10.0
                    nullable: true
                    type: integer
                  resources:
                    description: "Each pod's CPU and memory. A worker spills to `scratch` to stay under its memory limit. Default: the chart's `workers.resources`."
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.  The serialization format is:  ``` <quantity>        ::= <signedNumber><suffix>  \t(Note that <suffix> may be empty, from the \"\" case in <decimalSI>.)  <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= \"+\" | \"-\" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei  \t(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)  <decimalSI>       ::= m | \"\" | k | M | G | T | P | E  \t(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)  <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ```  No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.  When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.  Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:  - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.  The sign will be omitted unless the number is negative.  Examples:  - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\"  Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.  Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)  This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: "What the pod may not exceed, such as `{memory: 2Gi}`."
                        type: object
                      requests:
                        additionalProperties:
                          description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.  The serialization format is:  ``` <quantity>        ::= <signedNumber><suffix>  \t(Note that <suffix> may be empty, from the \"\" case in <decimalSI>.)  <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= \"+\" | \"-\" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei  \t(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)  <decimalSI>       ::= m | \"\" | k | M | G | T | P | E  \t(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)  <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ```  No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.  When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.  Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:  - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.  The sign will be omitted unless the number is negative.  Examples:  - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\"  Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.  Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)  This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: "What the scheduler reserves, such as `{cpu: \"2\", memory: 2Gi}`."
                        type: object
                    type: object
                  scratch:
                    description: "The disk that a pod spills to. Default: an `emptyDir` of at most the chart's `workers.scratchSize`."
                    nullable: true
                    properties:
                      size:
                        description: The size of the disk, such as `100Gi`. An `emptyDir` reserves it on the node.
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      storageClassName:
                        description: Gives each pod a volume of this class instead of an `emptyDir`.
                        nullable: true
                        type: string
                    required:
                    - size
                    type: object
                  serviceAccountName:
                    description: "The pods' service account. It must be one of the chart's `workers.serviceAccounts`. Default: the namespace's `default` account."
                    nullable: true
                    type: string
                  taskSize:
                    description: "How many bytes of input, or of sorted rows, one task takes, such as `256Mi`. Default: what gives each core four tasks, from 16 MiB to 1 GiB. A stage never has more than about 2,000 tasks."
                    nullable: true
                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkKMGTPE]|[eE][-+]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  tolerations:
                    description: As in a pod's spec.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
            required:
            - sources
            - staging
            - targets
            type: object
            x-kubernetes-validations:
            - message: backfill needs a schedule
              rule: "!has(self.backfill) || has(self.schedule)"
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              active:
                description: The runs in progress.
                items:
                  properties:
                    automaticRetries:
                      description: How many of the latest retries in a row the operator made by itself.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    cancelled:
                      description: Whether it was asked to stop.
                      type: boolean
                    ignoresExpect:
                      description: Whether its last retry was told to pass `expect`.
                      type: boolean
                    name:
                      description: The BulkLoadRun's name.
                      type: string
                    number:
                      description: Its place among the BulkLoad's runs, from 1.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    request:
                      description: A hash of the tokens that asked for it.
                      type: string
                    retries:
                      description: How many times it was retried.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    revision:
                      description: A hash of the BulkLoad's spec at the run's start or last retry.
                      type: string
                    slot:
                      description: Its cron slot.
                      format: date-time
                      nullable: true
                      type: string
                    trigger:
                      description: What started it.
                      enum:
                      - Spec
                      - Schedule
                      - Backfill
                      - Rerun
                      - Diff
                      - Repair
                      - Rollback
                      type: string
                  required:
                  - name
                  - number
                  - trigger
                  type: object
                type: array
              check:
                description: The check of the spec, unless a run makes it.
                nullable: true
                properties:
                  message:
                    description: Its cause, for a person.
                    type: string
                  passed:
                    description: The last result.
                    nullable: true
                    type: boolean
                  reason:
                    description: Its cause, as one word.
                    type: string
                  repeats:
                    description: How many checks of it came before the latest.
                    format: int64
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  retryTime:
                    description: When a failed check is repeated.
                    format: date-time
                    nullable: true
                    type: string
                  revision:
                    description: A hash of the spec that is checked.
                    type: string
                  running:
                    description: Whether a check is due or under way.
                    type: boolean
                required:
                - message
                - reason
                - revision
                type: object
              conditions:
                description: "`Ready`, then `Reconciling` or `Stalled` while either holds, then `Checked` where a check was due."
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for a person.
                      type: string
                    observedGeneration:
                      description: The generation that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: "`True` or `False`, or `Unknown` for a check that has not ended."
                      type: string
                    type:
                      description: "`Ready`, `Reconciling`, `Stalled` or `Checked`."
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              dropped:
                description: "Slots that were not loaded: the latest 20 ranges. Each can be given to `backfill`."
                items:
                  properties:
                    from:
                      description: The first slot of the range.
                      format: date-time
                      type: string
                    reason:
                      description: Why they were not loaded.
                      enum:
                      - QueueFull
                      - StartingDeadline
                      - ConcurrencyPolicy
                      - Failed
                      - ScheduleChanged
                      - Waived
                      type: string
                    to:
                      description: The last slot of the range.
                      format: date-time
                      type: string
                  required:
                  - from
                  - reason
                  - to
                  type: object
                type: array
              failed:
                description: "Failed runs whose slot has not been loaded or waived since: the latest 20. Older ones move to `dropped`."
                items:
                  properties:
                    automaticRetries:
                      description: How many of the latest retries in a row the operator made by itself.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    cancelled:
                      description: Whether it was asked to stop.
                      type: boolean
                    ignoresExpect:
                      description: Whether its last retry was told to pass `expect`.
                      type: boolean
                    message:
                      description: Its cause.
                      type: string
                    name:
                      description: The BulkLoadRun's name.
                      type: string
                    number:
                      description: Its place among the BulkLoad's runs, from 1.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The kind of failure.
                      type: string
                    request:
                      description: A hash of the tokens that asked for it.
                      type: string
                    retries:
                      description: How many times it was retried.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    retryRequested:
                      description: Whether a retry waits for its turn.
                      type: boolean
                    retryTime:
                      description: When the operator retries it by itself.
                      format: date-time
                      nullable: true
                      type: string
                    revision:
                      description: A hash of the BulkLoad's spec at the run's start or last retry.
                      type: string
                    slot:
                      description: Its cron slot.
                      format: date-time
                      nullable: true
                      type: string
                    trigger:
                      description: What started it.
                      enum:
                      - Spec
                      - Schedule
                      - Backfill
                      - Rerun
                      - Diff
                      - Repair
                      - Rollback
                      type: string
                  required:
                  - message
                  - name
                  - number
                  - reason
                  - trigger
                  type: object
                type: array
              handled:
                description: The requests that the operator has acted on.
                nullable: true
                properties:
                  backfill:
                    description: A hash of `backfill`.
                    nullable: true
                    type: string
                  cancel:
                    description: The annotation `bulkload.dev/cancel`.
                    nullable: true
                    type: string
                  oneOff:
                    description: A hash of a one-off's data fields and `rerunToken`.
                    nullable: true
                    type: string
                  rerunToken:
                    description: A schedule's `rerunToken`.
                    nullable: true
                    type: string
                  retry:
                    description: The annotation `bulkload.dev/retry`.
                    nullable: true
                    type: string
                  rollbackTo:
                    description: The `rollbackTo` for which a run was started.
                    format: date-time
                    nullable: true
                    type: string
                  run:
                    description: The annotation `bulkload.dev/run`.
                    nullable: true
                    type: string
                  schedule:
                    description: A hash of `schedule` and `timeZone`.
                    nullable: true
                    type: string
                  waive:
                    description: The annotation `bulkload.dev/waive`.
                    nullable: true
                    type: string
                type: object
              history:
                description: The latest 30 runs that have ended, oldest first.
                items:
                  properties:
                    bytes:
                      description: The size of its store files.
                      format: int64
                      type: integer
                    completionTime:
                      description: When it ended.
                      format: date-time
                      type: string
                    name:
                      description: The BulkLoadRun's name.
                      type: string
                    number:
                      description: Its place among the BulkLoad's runs, from 1.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    reason:
                      description: "`Loaded`, `AlreadyLoaded`, `Overtaken`, `RolledBack`, for a diff `Same` or `Different`, or the kind of failure."
                      type: string
                    rejected:
                      description: Its bad records.
                      format: int64
                      type: integer
                    retries:
                      description: How many times it was retried.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    rows:
                      description: The distinct rows that its SELECTs gave.
                      format: int64
                      type: integer
                    seconds:
                      description: How long it took, from its creation and with its retries.
                      format: int64
                      type: integer
                    slot:
                      description: Its cron slot.
                      format: date-time
                      nullable: true
                      type: string
                    succeeded:
                      description: Whether its slot is done.
                      type: boolean
                    trigger:
                      description: What started it.
                      enum:
                      - Spec
                      - Schedule
                      - Backfill
                      - Rerun
                      - Diff
                      - Repair
                      - Rollback
                      type: string
                  required:
                  - bytes
                  - completionTime
                  - name
                  - number
                  - reason
                  - rejected
                  - retries
                  - rows
                  - seconds
                  - succeeded
                  - trigger
                  type: object
                type: array
              lastFinishedRun:
                description: The run that ended last.
                nullable: true
                type: string
              lastLoadedSlot:
                description: The latest slot that is done.
                format: date-time
                nullable: true
                type: string
              lastRun:
                description: The run that started last.
                nullable: true
                type: string
              lastScheduleTime:
                description: The latest slot that the schedule started.
                format: date-time
                nullable: true
                type: string
              lastSuccessfulTime:
                description: When a run last succeeded.
                format: date-time
                nullable: true
                type: string
              nextBackfillTime:
                description: The backfill's oldest slot that has not started.
                format: date-time
                nullable: true
                type: string
              nextScheduleTime:
                description: >-
                  The oldest slot that has not started. It lies in the past while slots are
                  queued.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: >-
                  The generation that this status describes; -1 until the operator has seen the
                  resource.
                format: int64
                type: integer
              progress:
                description: Where that run is.
                properties:
                  rate:
                    description: >-
                      The stage's speed so far. Once the run has succeeded, its input over its whole
                      time.
                    nullable: true
                    type: string
                  stage:
                    description: The current stage, or the one at which the run ended.
                    nullable: true
                    type: string
                  tasks:
                    description: The stage's finished tasks, such as `120/400`.
                    type: string
                  timeLeft:
                    description: How long the stage still needs at that speed.
                    nullable: true
                    type: string
                  totals:
                    description: The counts known so far, over all sources and tables.
                    nullable: true
                    properties:
                      added:
                        description: Rows that the tables lacked, where the run compared them.
                        format: int64
                        type: integer
                      changed:
                        description: Rows that they had with other values.
                        format: int64
                        type: integer
                      deleted:
                        description: Rows that they had and the SELECTs lack.
                        format: int64
                        type: integer
                      fileBytes:
                        default: 0
                        description: The size of the store files.
                        format: int64
                        type: integer
                      inputBytes:
                        default: 0
                        description: The size of the input objects.
                        format: int64
                        type: integer
                      mapped:
                        default: 0
                        description: "Rows that the SELECTs gave: `written` plus `merged`."
                        format: int64
                        type: integer
                      merged:
                        default: 0
                        description: Rows that went into another row with the same key.
                        format: int64
                        type: integer
                      read:
                        default: 0
                        description: Records read, the rejected ones included.
                        format: int64
                        type: integer
                      rejected:
                        default: 0
                        description: Bad records.
                        format: int64
                        type: integer
                      shuffledBytes:
                        default: 0
                        description: >-
                          The size of the sorted runs that the write stage reads, or during a round those
                          that it reads, before compression.
                        format: int64
                        type: integer
                      superseded:
                        default: 0
                        description: Cells of the run that a later write hides.
                        format: int64
                        type: integer
                      unchanged:
                        description: Rows that they had with the same values.
                        format: int64
                        type: integer
                      verified:
                        default: 0
                        description: Cells that were read back from the database.
                        format: int64
                        type: integer
                      written:
                        default: 0
                        description: >-
                          The distinct rows among those, which the store files hold unless they are
                          `unchanged`.
                        format: int64
                        type: integer
                    type: object
                  updateTime:
                    description: When a stage last began or a task last finished.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              requests:
                description: Runs that were asked for and have not started.
                items:
                  properties:
                    slot:
                      description: "The slot to load. Default: a one-off whole, or a schedule's latest slot."
                      format: date-time
                      nullable: true
                      type: string
                    token:
                      description: A hash of the token that asked for it.
                      type: string
                    trigger:
                      description: "`Diff` or `Repair`. Default: a load."
                      enum:
                      - Spec
                      - Schedule
                      - Backfill
                      - Rerun
                      - Diff
                      - Repair
                      - Rollback
                      - null
                      nullable: true
                      type: string
                  required:
                  - token
                  type: object
                type: array
              runCount:
                description: How many runs have started.
                format: int64
                maximum: 4294967295
                minimum: 0.0
                type: integer
              versions:
                description: The versions that `rollbackTo` can name. The `sync` tables hold the first.
                items:
                  format: date-time
                  type: string
                type: array
            type: object
        required:
        - spec
        title: BulkLoad
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 63 characters
          rule: size(self.metadata.name) <= 63
        - message: "spec.dependsOn: a BulkLoad can't depend on itself"
          rule: "!has(self.spec.dependsOn) || self.spec.dependsOn.all(it, it.name != self.metadata.name)"
    served: true
    storage: true
    subresources:
      status: {}
