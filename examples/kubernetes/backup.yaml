# Backs up the counter's state every night, and keeps two weeks of files. See docs/backups.md.
# kubectl apply -f examples/kubernetes/backup.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: counter-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: counter-backup
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          annotations:
            statecar.io/enabled: "true"
            statecar.io/app-id: counter
            statecar.io/command-container: backup
            # For a store that needs the full image, add this, and put -full after the image's tag below:
            # statecar.io/sidecar-image: full
        spec:
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            fsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              image: statecar.local/statecar:dev # the sidecar's image
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {cpu: "1", memory: 1Gi}
              command:
                - sh
                - -ec
                - |
                  statecar export cluster:statestore "/backups/counter-$(date -u +%Y%m%dT%H%M%SZ).jsonl" \
                    --app-id counter --max-rate 5000
                  find /backups -maxdepth 1 -name 'counter-*.jsonl*' -mtime +14 -delete
              volumeMounts:
                - {name: backups, mountPath: /backups}
                - {name: snapshot, mountPath: /tmp}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: counter-backups}
            - name: snapshot
              emptyDir: {}
