apiVersion: v2
name: redraft
description: Workers that turn documents on Kafka into validated records
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
