apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: components.dapr.io
spec:
  group: dapr.io
  scope: Namespaced
  names: {kind: Component, listKind: ComponentList, plural: components, singular: component}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Serving, type: integer, jsonPath: .status.serving}
        - {name: Sidecars, type: integer, jsonPath: .status.sidecars}
        - {name: Move, type: string, jsonPath: .status.move}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: A state store for the apps of one namespace. Statecar leaves other types alone.
          type: object
          # Here and below: a pruned `scope` would give the store to every app. The operator refuses it instead.
          x-kubernetes-preserve-unknown-fields: true
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            scopes:
              description: The app ids that may use this store. Empty means every app in the namespace.
              type: array
              items: {type: string}
            auth:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [secretStore]
              properties:
                secretStore:
                  description: Where secretKeyRef looks. For state stores only `kubernetes`, the default.
                  type: string
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [type]
              properties:
                type:
                  description: The kind of database, such as state.redis.
                  type: string
                version:
                  description: The layout of the stored data. The default is v1.
                  type: string
                initTimeout:
                  description: How long a sidecar waits for the store to open. The default is 5s.
                  type: string
                ignoreErrors:
                  description: Has no effect, as a store that fails never stops a sidecar.
                  type: boolean
                metadata:
                  description: The store's settings.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [name]
                    properties:
                      name: {type: string}
                      value:
                        x-kubernetes-preserve-unknown-fields: true
                      envRef:
                        description: A variable of the sidecar's environment that holds the value.
                        type: string
                      secretKeyRef:
                        description: A Secret in this namespace that holds the value.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name]
                        properties:
                          name: {type: string}
                          key:
                            description: The default is the Secret's name.
                            type: string
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                sidecars:
                  description: Connected sidecars whose app is in scope.
                  type: integer
                serving:
                  description: Of those, how many serve this generation with the current Secrets.
                  type: integer
                move:
                  description: The move of the app that has furthest to go, in a few words.
                  type: string
                moves:
                  description: While the Component has moveTo, the move of each app that has a sidecar running.
                  type: array
                  items:
                    type: object
                    required: [app, phase, target]
                    properties:
                      app: {type: string}
                      phase: {type: string, enum: [Copying, Verifying, Ready, Moved, Blocked]}
                      target: {type: string}
                      keysDone: {type: integer}
                      keysTotal: {type: integer}
                      secondsLeft: {type: integer}
                      reason: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
