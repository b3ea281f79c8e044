# Generated from the types in crds/src by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bulkloadruns.bulkload.dev
spec:
  group: bulkload.dev
  names:
    kind: BulkLoadRun
    plural: bulkloadruns
    shortNames:
    - blr
    singular: bulkloadrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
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
    - jsonPath: .status.progress.rate
      name: Rate
      priority: 0
      type: string
    - jsonPath: .status.progress.timeLeft
      name: Left
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .spec.trigger
      name: Trigger
      priority: 1
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One execution of a BulkLoad.
        properties:
          spec:
            description: A snapshot of a BulkLoad, made by the operator. It never changes.
            properties:
              bulkLoad:
                description: The name of the BulkLoad.
                type: string
              number:
                description: The run's place among the BulkLoad's runs, from 1.
                format: int64
                maximum: 4294967295
                minimum: 0.0
                type: integer
              request:
                description: >-
                  A hash of the tokens that asked for the run. A receipt left under the same
                  tokens makes it unnecessary.
                type: string
              slot:
                description: The cron slot. A one-off has none.
                format: date-time
                nullable: true
                type: string
              snapshot:
                description: The BulkLoad's spec when the run was made.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              trigger:
                description: What started the run.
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
            - bulkLoad
            - number
            - snapshot
            - trigger
            type: object
            x-kubernetes-validations:
            - message: a run never changes; edit its BulkLoad
              rule: self == oldSelf
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              cancellation:
                description: How far its cancellation has come.
                enum:
                - Stopping
                - Tallying
                - null
                nullable: true
                type: string
              completionTime:
                description: When the run ended.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: "`Ready`, then `Reconciling` or `Stalled` while either holds."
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
              image:
                description: The worker image, pinned when the run starts.
                type: string
              loading:
                description: >-
                  Whether a pod of the load stage has run since the run started or was last
                  retried.
                type: boolean
              notes:
                description: The places of the first bad records, and nodes that need a repair.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              partiallyLoaded:
                description: Whether the run was retried after it may have touched a table.
                type: boolean
              pendingSince:
                description: Since when the current stage has had no running pod.
                format: date-time
                nullable: true
                type: string
              phase:
                description: Whether the run has ended, and how.
                enum:
                - Running
                - Succeeded
                - Failed
                - null
                nullable: true
                type: string
              plan:
                description: The execution's key in staging.
                nullable: true
                type: string
              plannedStages:
                description: The stages that its plan lists, in order.
                items:
                  type: string
                type: array
              progress:
                description: Where the run is.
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
              refreshed:
                description: >-
                  The snapshot with the `workers`, `load`, `expect` and credentials that the last
                  retry took from the BulkLoad.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rejects:
                description: >-
                  The folder in staging that holds the bad records, and the whole message of a
                  failure that quotes data.
                nullable: true
                type: string
              replacements:
                description: >-
                  How many Jobs were replaced, because their pods were lost with a node or turned
                  away by one.
                format: int64
                maximum: 4294967295
                minimum: 0.0
                type: integer
              retries:
                description: How many times the run was retried.
                format: int64
                maximum: 4294967295
                minimum: 0.0
                type: integer
              stages:
                description: The stages that the run has begun or sized, in order.
                items:
                  properties:
                    completionTime:
                      description: When its last task finished.
                      format: date-time
                      nullable: true
                      type: string
                    done:
                      description: How many of them have finished.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    doneBy:
                      description: The earlier stage whose pod went on to do this one, as in a small load.
                      nullable: true
                      type: string
                    name:
                      description: The stage.
                      type: string
                    startTime:
                      description: When it began.
                      format: date-time
                      nullable: true
                      type: string
                    tasks:
                      description: How many tasks it has.
                      format: int64
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                  required:
                  - done
                  - name
                  - tasks
                  type: object
                type: array
              startTime:
                description: When the run started, or was last retried.
                format: date-time
                nullable: true
                type: string
              transient:
                description: >-
                  Whether the fault that ended the run is temporary, so that it is retried by
                  itself.
                type: boolean
              versions:
                description: The versions that its `sync` tables have after it, the current one first.
                items:
                  format: date-time
                  type: string
                type: array
              windowTime:
                description: When the `load.window` that it waited for opens.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: BulkLoadRun
        type: object
    served: true
    storage: true
    subresources:
      status: {}
