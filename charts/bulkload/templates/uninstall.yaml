# Without an operator, its finalizers would hold up the deletion of BulkLoads and their namespaces for ever.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "bulkload.name" . }}-release
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    spec:
      restartPolicy: Never
      {{- include "bulkload.pod" . | nindent 6 }}
            - release
