apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      # Longer than timeouts.drain_delay, shutdown and exit together.
      terminationGracePeriodSeconds: 60
      containers:
        - name: shop
          image: registry.example.com/shop:1.0.0
          command: [refork, serve]
          args:
            - --listen=0.0.0.0:8080
            - --metrics-listen=0.0.0.0:9394
            # With no CPU limit, auto would count all of the node's CPUs.
            - --workers=8
            - --log-format=json
            # After TERM, requests are served while the balancer learns that the pod is leaving.
            - --set=timeouts.drain_delay=10s
            # The ingress controller's X-Forwarded-* headers count.
            - --set=proxy.trusted=private
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9394}
          # The monitor answers both itself: while the app boots, and while every worker is busy.
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 10
          resources:
            requests: {cpu: "4", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: http}
