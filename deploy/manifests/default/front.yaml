# Generated from deploy/chart by `make update`.
apiVersion: v1
kind: Service
metadata:
  name: "portico"
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
    app.kubernetes.io/component: proxy
  # The other ports are Portico's. This entry is as Portico writes it and never
  # changes, so applying the Service again leaves them alone.
  ports:
    - {name: placeholder, protocol: TCP, port: 9, targetPort: 9}
