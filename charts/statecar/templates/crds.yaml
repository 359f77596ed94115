{{- /* Templates, so that an upgrade upgrades them. files/crds links to crds/ at the top of the repository. */}}
{{- if not .Values.besideDapr }}
{{- if not (.Files.Glob "files/crds/*.yaml") }}
{{- fail "files/crds must be a symbolic link: clone the repository with git -c core.symlinks=true" }}
{{- end }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "statecar.labels" $ | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
