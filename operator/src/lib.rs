//! The Kubernetes controller and the kubectl plugin.
