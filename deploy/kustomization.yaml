# See docs/reference/kubernetes.md. An overlay of yours names the daemon's image, and adds the secret `sandboxd`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - sandboxes.yaml
  - daemon.yaml
