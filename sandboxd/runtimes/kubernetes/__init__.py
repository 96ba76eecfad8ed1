"""The runtime for Kubernetes. docs/reference/kubernetes.md describes how to set it up."""

from .pods import Options as Options
from .runtime import KubernetesRuntime as KubernetesRuntime
