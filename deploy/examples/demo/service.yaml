# An ordinary NodePort Service. The annotation is all that Portico asks for.
apiVersion: v1
kind: Service
metadata:
  name: hello
  namespace: demo
  annotations:
    portico/expose: "true"
spec:
  type: NodePort
  ports:
    - name: http
      port: 80
      nodePort: 30080
