apiVersion: v2
name: throttletrace
description: A flight recorder that says which probe failures and restarts CPU throttling caused
type: application
version: 0.1.0
appVersion: 0.1.0
# For appArmorProfile.
kubeVersion: ">=1.30.0-0"
