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
  # Portico writes the other ports, and this one's targetPort. Nothing that it
  # changes is named here, so applying the Service again leaves its work alone.
  ports:
    - {name: placeholder, protocol: TCP, port: 9}
