"""The runtime for Kubernetes. docs/kubernetes.md describes how to set it up."""

from .pods import Options
from .runtime import KubernetesRuntime

__all__ = ["KubernetesRuntime", "Options"]
